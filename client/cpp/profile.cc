#include "gradwire/profile.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <optional>

#include "absl/strings/str_cat.h"
#include "client/cpp/outcomes.h"
#include "gradwire/ir/text.h"
#include "gradwire/status_macros.h"

namespace gradwire {
namespace {

using Bounds = std::pair<double, double>;

constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();
constexpr double kInfinity = std::numeric_limits<double>::infinity();
// A fall that is more than the fits' own tolerance.
constexpr double kBelow = 1e-3;
// Closer than this to the fit, as a share of the scan's reach, a value stands for the fit.
constexpr double kAtTheFit = 1e-6;

bool GoesBelowTheFit(const std::vector<double>& delta) {
  return std::ranges::any_of(delta, [](double rise) { return rise < -kBelow; });
}

absl::StatusOr<std::vector<double>> Grid(const std::string& name, const Estimate& fit,
                                         const Bounds& bounds, const ProfileOptions& options) {
  const auto [low, high] = bounds;
  std::vector<double> grid = options.values;
  for (const double value : grid) {
    if (std::isfinite(value) && low <= value && value <= high) continue;
    return absl::InvalidArgumentError(
        absl::StrCat("a profile's values must be finite and within [", ir::ShortestText(low), ", ",
                     ir::ShortestText(high), "], but one is ", ir::ShortestText(value)));
  }
  if (!grid.empty()) {
    std::ranges::sort(grid);
    grid.erase(std::unique(grid.begin(), grid.end()), grid.end());
    return grid;
  }
  if (options.count < 3 || !(options.width > 0 && std::isfinite(options.width))) {
    return absl::InvalidArgumentError("a profile needs at least 3 values, and a positive width");
  }
  if (std::isnan(fit.error)) {
    return absl::InvalidArgumentError(ir::Quoted(name) +
                                      " has no error to set the range, so list the values");
  }
  const double reach = options.width * fit.error;
  const double first = std::max(low, fit.value - reach), last = std::min(high, fit.value + reach);
  const double step = (last - first) / (options.count - 1);
  for (uint32_t k = 0; k + 1 < options.count; ++k) grid.push_back(k * step + first);
  grid.push_back(last);
  return grid;
}

// A scan's points, and any that were worked out between them.
struct Curve {
  void Insert(size_t place, double value, double rise) {
    values.insert(values.begin() + place, value);
    delta.insert(delta.begin() + place, rise);
  }

  // The first of the lowest. Absent if every rise is NaN.
  std::optional<size_t> Lowest() const {
    std::optional<size_t> lowest;
    for (size_t k = 0; k < delta.size(); ++k) {
      if (!std::isnan(delta[k]) && (!lowest || delta[k] < delta[*lowest])) lowest = k;
    }
    return lowest;
  }

  std::vector<double> values, delta;
};

// The scan with a point at its minimum, which may lie between two of its values. It is empty if the
// minimum lies beyond them.
Curve WithMinimum(const Scan& scan) {
  Curve curve{scan.values, scan.delta};
  const auto distance = [&](double value) { return std::abs(value - scan.fitted); };
  const auto [nearest, furthest] = std::ranges::minmax(scan.values, {}, distance);
  if (distance(nearest) > kAtTheFit * distance(furthest)) {
    curve.Insert(std::ranges::lower_bound(scan.values, scan.fitted) - scan.values.begin(),
                 scan.fitted, 0);
  }
  const std::optional<size_t> lowest = curve.Lowest();
  if (!lowest || (scan.was_free && !GoesBelowTheFit(curve.delta))) return curve;
  const size_t k = *lowest;
  const double value = curve.values[k], rise = curve.delta[k];
  if (value == scan.bounds.first || value == scan.bounds.second) return curve;
  if (k == 0 || k + 1 == curve.values.size() ||
      std::isnan(curve.delta[k - 1] + curve.delta[k + 1])) {
    return {};
  }
  // The parabola through the lowest point and its neighbours.
  const double left = curve.values[k - 1] - value, right = curve.values[k + 1] - value;
  const double left_slope = (curve.delta[k - 1] - rise) / left;
  const double right_slope = (curve.delta[k + 1] - rise) / right;
  const double curvature = (right_slope - left_slope) / (right - left);
  if (!(curvature > 0)) return curve;
  const double shift = (right - right_slope / curvature) / 2;
  curve.Insert(shift > 0 ? k + 1 : k, value + shift, rise - curvature * (shift * shift));
  return curve;
}

}  // namespace

absl::StatusOr<Bounds> Scan::Interval(double sigmas) const {
  if (!calibrated) {
    return absl::InvalidArgumentError("the profile is not calibrated, so it gives no interval");
  }
  if (!(sigmas > 0 && std::isfinite(sigmas))) {
    return absl::InvalidArgumentError("sigmas must be positive but is " + ir::ShortestText(sigmas));
  }
  if (values.empty() || values.size() != delta.size()) {
    return absl::InvalidArgumentError("a scan needs at least one value, and a delta for each");
  }
  const Curve curve = WithMinimum(*this);
  const std::optional<size_t> lowest = curve.Lowest();
  if (!lowest) return Bounds(kNaN, kNaN);
  // The root of a parabola is straight, which makes interpolating exact for one.
  const auto height = [&](size_t k) {
    return std::sqrt(2 * (curve.delta[k] - curve.delta[*lowest]));
  };
  const auto crossing = [&](size_t end, double bound) {
    for (size_t inner = *lowest; inner != end;) {
      const size_t k = inner < end ? inner + 1 : inner - 1;
      if (!(height(k) < sigmas)) {
        const double share = (sigmas - height(inner)) / (height(k) - height(inner));
        return curve.values[inner] + share * (curve.values[k] - curve.values[inner]);
      }
      inner = k;
    }
    return curve.values[end] == bound ? bound : kNaN;
  };
  return Bounds(crossing(0, bounds.first), crossing(curve.values.size() - 1, bounds.second));
}

absl::StatusOr<Scan> Profile(const FitResult& result, const std::string& name,
                             const ProfileOptions& options) {
  const ParameterList& parameters = result.likelihood.parameters();
  GW_ASSIGN_OR_RETURN(const size_t position, parameters.Find(name));
  if (result.error_method == ErrorMethod::kNone) {
    return absl::InvalidArgumentError(absl::StrCat("a profile needs a fit with errors, but this ",
                                                   ToString(result.status), " one has none"));
  }
  GW_ASSIGN_OR_RETURN(auto study, internal::Study::Of(result.likelihood, result.fixed));
  const ParameterOptions& settings = parameters.all()[position].settings.options;
  const size_t side = result.values.size();
  const size_t k = std::ranges::find(parameters.names(), name) - parameters.names().begin();
  const Estimate fit = settings.fixed ? Estimate{study.fixed.at(name), kNaN}
                                      : Estimate{result.values[k], result.errors[k]};
  Scan scan{.fitted = fit.value, .was_free = !settings.fixed};
  scan.bounds =
      settings.periodic ? Bounds(-kInfinity, kInfinity) : Bounds(settings.lower, settings.upper);
  GW_ASSIGN_OR_RETURN(scan.values, Grid(name, fit, scan.bounds, options));

  for (const double value : scan.values) {
    v1::ProfilePoint& point = *study.AddTask(result.values).mutable_profile();
    point.set_parameter(position);
    point.set_value(value);
    if (fit.error > 0) {
      const auto row = result.spread.covariance.begin() + k * side;
      point.mutable_covariance()->Add(row, row + side);
    }
  }
  internal::Fitter fitter(*internal::Access::Of(result.likelihood).cluster, options.on_progress);
  GW_RETURN_IF_ERROR(fitter.Run({&study, 1}));

  if (result.error_method == ErrorMethod::kSandwich) {
    scan.calibrated = fit.error > 0;
    if (scan.calibrated) scan.scale = result.spread.hessian_variances[k] / (fit.error * fit.error);
  }
  for (size_t task = 0; task < scan.values.size(); ++task) {
    GW_ASSIGN_OR_RETURN(const FitResult held, internal::ResultOf(study, task));
    GW_RETURN_IF_ERROR(held.failure);
    scan.delta.push_back(held.converged() ? scan.scale * (held.objective - result.objective)
                                          : kNaN);
    internal::FollowPhases(result, scan.points.emplace_back(held.values));
    if (scan.was_free) scan.points.back()[k] = scan.values[task];
  }
  if (settings.periodic) {  // Into the period that was scanned.
    const double period = settings.upper - settings.lower;
    const double middle = (scan.values.front() + scan.values.back()) / 2;
    scan.fitted += period * std::nearbyint((middle - scan.fitted) / period);
  }
  if (!scan.calibrated) {
    scan.notes.emplace_back("with weights, a rise of 0.5 is not one standard deviation");
  }
  if (scan.was_free && GoesBelowTheFit(scan.delta)) {
    scan.notes.emplace_back("the scan went below the fit, which is not the lowest minimum");
  }
  return scan;
}

}  // namespace gradwire
