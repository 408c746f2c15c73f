#include "server/fit/differences.h"

#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

#include "gradwire/status_macros.h"

namespace gradwire::fit {
namespace {

constexpr double kFirstStep = 1e-6;  // Relative to the parameter, or to kLeastSize.
constexpr double kLeastSize = 0.01;
// Together they reach 1e-18 of the parameter, which is past its last digit.
constexpr double kShrink = 32;
constexpr int kRungs = 9;
// Relative changes in the curvature from one length of step to the next.
constexpr double kSettled = 1e-7, kTolerable = 1e-3;

// One row of one point's Hessian, which has a step of its own.
struct Row {
  size_t point, parameter;
  double step;
  Vector longer;  // From the step before this one.
  double least_change = kTolerable;
};

// What each row's step gives.
absl::StatusOr<Matrix> Differences(Sums& sums, const Sum& centre, std::span<Row* const> rows) {
  Sum beside{.kernel = centre.kernel,
             .made = centre.made,
             .dataset = centre.dataset,
             .reduction = centre.reduction,
             .order = 1,
             .weighting = centre.weighting,
             .bootstrap = centre.bootstrap,
             .points = Matrix(2 * rows.size(), centre.side()),
             .fixed = centre.fixed};
  for (size_t k = 0; k < beside.points.rows; ++k) {
    const Row& row = *rows[k / 2];
    std::ranges::copy(centre.points[row.point], beside.points[k].begin());
    beside.points[k][row.parameter] += k % 2 == 0 ? row.step : -row.step;
  }
  GW_RETURN_IF_ERROR(sums.TakeOne(beside));

  Matrix differences(rows.size(), centre.side());
  const Matrix& gradients = beside.totals.gradients;
  for (size_t k = 0; k < rows.size(); ++k) {
    const size_t moved = rows[k]->parameter;
    const double length = beside.points[2 * k][moved] - beside.points[2 * k + 1][moved];
    for (size_t j = 0; j < centre.side(); ++j) {
      differences[k][j] = (gradients[2 * k][j] - gradients[2 * k + 1][j]) / length;
    }
  }
  return differences;
}

// Keeps the row's best estimate in `kept`, and returns whether a shorter step may do better.
bool Compare(Row& row, std::span<const double> shorter, std::span<double> kept) {
  bool going = true;
  if (row.longer.empty()) {
    std::ranges::copy(shorter, kept.begin());
  } else {
    // Two zeros give NaN, and rightly prove nothing: both steps may have missed a peak.
    const double change = std::abs(row.longer[row.parameter] / shorter[row.parameter] - 1);
    const bool better = change < row.least_change;
    if (better || !AllFinite(kept)) std::ranges::copy(row.longer, kept.begin());
    if (better) row.least_change = change;
    // Once the changes grow again, they are rounding.
    going = better ? change > kSettled : row.least_change == kTolerable;
  }
  row.longer.assign(shorter.begin(), shorter.end());
  row.step /= kShrink;
  return going;
}

}  // namespace

absl::Status AddHessiansFromDifferences(Sums& sums, Sum& sum) {
  const size_t side = sum.side();
  Matrix& hessians = sum.totals.hessians = Matrix(sum.points.rows, side * side);
  std::vector<Row> rows;
  for (size_t k = 0; k < sum.points.entries.size(); ++k) {
    const double size = std::max(std::abs(sum.points.entries[k]), kLeastSize);
    rows.push_back({k / side, k % side, kFirstStep * size});
  }
  std::vector<Row*> pending;
  pending.reserve(rows.size());
  for (Row& row : rows) pending.push_back(&row);

  for (int rung = 0; rung < kRungs && !pending.empty(); ++rung) {
    const absl::StatusOr<Matrix> found = Differences(sums, sum, pending);
    if (!found.ok()) {
      if (!IsRefusal(found.status())) return found.status();
      sum.totals.refusal = found.status();
      return absl::OkStatus();
    }
    std::vector<Row*> going;
    for (size_t k = 0; k < pending.size(); ++k) {
      Row& row = *pending[k];
      const std::span<double> kept = hessians[row.point].subspan(row.parameter * side, side);
      if (Compare(row, (*found)[k], kept)) going.push_back(&row);
    }
    pending = std::move(going);
  }

  // Where only one of two rows has settled, it gives their common element.
  for (const Row& row : rows) {
    if (row.least_change < kTolerable) continue;
    for (size_t other = 0; other < side; ++other) {
      if (rows[row.point * side + other].least_change == kTolerable) continue;
      const std::span<double> hessian = hessians[row.point];
      hessian[row.parameter * side + other] = hessian[other * side + row.parameter];
    }
  }
  return absl::OkStatus();
}

}  // namespace gradwire::fit
