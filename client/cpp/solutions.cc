#include "client/cpp/solutions.h"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <numbers>
#include <numeric>
#include <utility>

#include "client/cpp/outcomes.h"

namespace gradwire {
namespace {

using Vector = std::vector<double>;

constexpr double kAsNear = 0.3;  // In errors.
constexpr double kSameAngle =
    0.01;                           // In radians, for a parameter that is not known to be periodic.
constexpr double kRounding = 1e-6;  // Of a flat direction.

double Dot(const Vector& a, const Vector& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

// An orthonormal basis, which grows.
struct Span {
  Vector Without(Vector vector) const {
    for (const Vector& axis : axes) {
      const double along = Dot(vector, axis);
      for (size_t k = 0; k < vector.size(); ++k) vector[k] -= along * axis[k];
    }
    return vector;
  }

  // Does nothing if less than `least` of the vector's length is new.
  void Add(const Vector& vector, double least = kRounding) {
    Vector rest = Without(vector);
    const double length = std::sqrt(Dot(rest, rest));
    if (!(length > least * std::sqrt(Dot(vector, vector)))) return;
    for (double& entry : rest) entry /= length;
    axes.push_back(std::move(rest));
  }

  std::vector<Vector> axes;
};

std::vector<Vector> RowsOf(const Vector& matrix, size_t side) {
  std::vector<Vector> rows;
  for (auto row = matrix.begin(); row != matrix.end(); row += side)
    rows.emplace_back(row, row + side);
  return rows;
}

// About one error of each parameter, leaving out the flat directions.
Vector ReachOf(const FitResult& fit) {
  Vector reach = fit.spread.hessian_variances;
  reach.resize(fit.values.size());
  for (double& entry : reach) entry = std::sqrt(entry);
  for (const Vector& step : RowsOf(fit.spread.steps_off_bounds, reach.size())) {
    for (size_t k = 0; k < reach.size(); ++k) reach[k] += std::abs(step[k]);
  }
  return reach;
}

// Its flat directions, less any overall scale. A symmetry may curve, so the way between two fits
// lies among the flat directions of both. But a scale is straight, and the scales of any two points
// would span the way between them.
std::vector<Vector> TurnsOf(const FitResult& fit) {
  constexpr double kNearly = 1e3 * kRounding;
  const std::vector<std::string>& names = fit.likelihood.parameters().names();
  std::vector<Vector> flat = RowsOf(fit.spread.flat_directions, names.size());
  Vector outward = fit.values;
  for (size_t k = 0; k < names.size(); ++k) {
    if (std::ranges::count(fit.undetermined, names[k]) == 0) outward[k] = 0;
  }
  Span span;
  span.Add(outward);
  if (span.axes.empty()) return flat;
  for (const Vector& direction : flat) span.Add(direction, kNearly);
  if (span.axes.size() > flat.size()) return flat;
  return {span.axes.begin() + 1, span.axes.end()};
}

// Takes out of `offsets` what the flat directions explain.
void Slide(std::vector<Vector> flat, Vector units, Vector& offsets) {
  for (size_t k = 0; k < units.size(); ++k) {
    double most = 0;
    for (const Vector& direction : flat) most = std::max(most, std::abs(direction[k]));
    if (units[k] == 0) units[k] = most > 0 ? most : 1;
    for (Vector& direction : flat) direction[k] /= units[k];
    offsets[k] /= units[k];
  }
  Span span;
  for (const Vector& direction : flat) span.Add(direction);
  const Vector rest = span.Without(offsets);
  for (size_t k = 0; k < units.size(); ++k) {
    offsets[k] = units[k] * std::max(std::abs(rest[k]) - kRounding * std::abs(offsets[k]), 0.0);
  }
}

bool IsAt(const FitResult& minimum, const FitResult& fit) {
  Vector offsets = fit.values, reach = ReachOf(minimum);
  internal::FollowPhases(minimum, offsets);
  for (size_t k = 0; k < offsets.size(); ++k) {
    offsets[k] -= minimum.values[k];
    const double turned = std::remainder(offsets[k], 2 * std::numbers::pi);
    if (std::abs(turned) < kSameAngle) offsets[k] = turned;
  }
  if (!minimum.undetermined.empty() && !fit.undetermined.empty()) {
    std::ranges::transform(reach, ReachOf(fit), reach.begin(), std::ranges::max);
    std::vector<Vector> flat = RowsOf(minimum.spread.flat_directions, offsets.size());
    std::ranges::copy(TurnsOf(fit), std::back_inserter(flat));
    Slide(std::move(flat), reach, offsets);
  }
  return std::ranges::equal(offsets, reach, [](double offset, double error) {
    return std::abs(offset) <= kAsNear * error;
  });
}

}  // namespace

std::vector<std::vector<size_t>> internal::GroupSolutions(const std::vector<FitResult>& results) {
  std::vector<size_t> order;
  for (size_t k = 0; k < results.size(); ++k) {
    if (results[k].converged()) order.push_back(k);
  }
  std::ranges::sort(order, {}, [&](size_t k) { return std::pair(results[k].objective, k); });
  std::vector<std::vector<size_t>> groups;
  for (const size_t k : order) {
    const auto home = std::ranges::find_if(groups, [&](const std::vector<size_t>& group) {
      const FitResult& first = results[group.front()];
      return Rise(first, results[k]) <= kAsLow && IsAt(first, results[k]);
    });
    (home == groups.end() ? groups.emplace_back() : *home).push_back(k);
  }
  return groups;
}

std::vector<const FitResult*> FitSet::solutions() const {
  std::vector<const FitResult*> lowest;
  for (const auto& group : internal::GroupSolutions(results)) lowest.push_back(&results[group[0]]);
  return lowest;
}

}  // namespace gradwire
