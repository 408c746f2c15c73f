#include "client/cpp/solutions.h"

#include <algorithm>
#include <cmath>

#include "client/cpp/outcomes.h"

namespace gradwire {
namespace {

constexpr double kAsNear = 0.3;  // In errors.

bool IsAt(const FitResult& minimum, Point point) {
  internal::FollowPhases(minimum, point);
  const std::vector<std::string>& names = minimum.likelihood.parameters().names();
  const Spread& spread = minimum.spread;
  for (size_t k = 0; k < point.size(); ++k) {
    double reach = spread.hessian_variances.empty() ? 0 : std::sqrt(spread.hessian_variances[k]);
    for (size_t place = k; place < spread.steps_off_bounds.size(); place += point.size()) {
      reach += std::abs(spread.steps_off_bounds[place]);
    }
    if (std::abs(point[k] - minimum.values[k]) <= kAsNear * reach) continue;
    if (std::ranges::count(minimum.undetermined, names[k]) == 0) return false;
  }
  return true;
}

}  // namespace

std::vector<std::vector<size_t>> internal::GroupSolutions(const std::vector<FitResult>& results) {
  std::vector<size_t> order;
  for (size_t k = 0; k < results.size(); ++k) {
    if (results[k].converged()) order.push_back(k);
  }
  std::ranges::stable_sort(order, {}, [&](size_t k) { return results[k].objective; });
  std::vector<std::vector<size_t>> groups;
  for (const size_t k : order) {
    const auto home = std::ranges::find_if(groups, [&](const std::vector<size_t>& group) {
      const FitResult& first = results[group.front()];
      return Rise(first, results[k]) <= kAsLow && IsAt(first, results[k].values);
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
