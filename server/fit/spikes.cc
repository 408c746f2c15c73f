#include "server/fit/spikes.h"

#include <algorithm>
#include <cmath>

namespace gradwire::fit {
namespace {

constexpr double kScoreRatio = 100;  // Of the sums of squared scores, and of their means.
constexpr double kCurvatureShare = 0.9;
// A parameter that cancels out of I has derivatives of pure rounding, whose ratios mean nothing.
constexpr double kLeastSharpness = 1e-12;

}  // namespace

std::optional<Vector> StepOutOfSpike(const Sum& all, const Sum& negative, size_t point,
                                     std::span<const double> hessian) {
  if (negative.totals.weight_sum == 0) return std::nullopt;
  const size_t side = all.side();
  const auto moments = all.totals.moments[point], their_moments = negative.totals.moments[point];
  const double their_squares = their_moments[0], other_squares = moments[0] - their_squares;

  double sharpest = 0, sharpest_flagged = 0;
  size_t flagged = 0;
  for (size_t k = 0; k < side; ++k) {
    const size_t diagonal = k * side + k;
    const double theirs = their_moments[1 + side + diagonal];
    const double others = std::max(moments[1 + side + diagonal] - theirs, 0.0);
    const bool steep = theirs > kScoreRatio * others * std::max(1.0, their_squares / other_squares);

    const double their_curvature = -negative.totals.hessians[point][diagonal];
    const double other_curvature = -all.totals.hessians[point][diagonal] - their_curvature;
    const bool narrow = their_curvature > kCurvatureShare * std::abs(hessian[diagonal]) &&
                        their_curvature > 2 * std::abs(other_curvature);

    const double sharpness =
        std::max(theirs / their_squares, their_curvature / std::sqrt(their_squares));
    sharpest = std::max(sharpest, sharpness);
    if ((steep || narrow) && sharpness > sharpest_flagged) {
      sharpest_flagged = sharpness;
      flagged = k;
    }
  }
  if (!(sharpest_flagged > kLeastSharpness * sharpest)) return std::nullopt;
  Vector beside(all.points[point].begin(), all.points[point].end());
  beside[flagged] += 1 / std::sqrt(sharpest_flagged);
  return beside;
}

}  // namespace gradwire::fit
