#include "gradwire/profile.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <optional>

#include "absl/strings/str_cat.h"
#include "client/cpp/outcomes.h"
#include "client/cpp/solutions.h"
#include "gradwire/ir/text.h"
#include "gradwire/status_macros.h"

namespace gradwire {
namespace {

using Bounds = std::pair<double, double>;

constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();
constexpr double kInfinity = std::numeric_limits<double>::infinity();

// The profiled parameter.
struct Held {
  static absl::StatusOr<Held> Of(const FitResult& result, const std::string& name) {
    const ParameterList& parameters = result.likelihood.parameters();
    GW_ASSIGN_OR_RETURN(const size_t position, parameters.Find(name));
    const size_t k = std::ranges::find(parameters.names(), name) - parameters.names().begin();
    Held held{parameters.all()[position].settings.options, k};
    held.fit = held.settings.fixed ? Estimate{result.fixed.at(name), kNaN}
                                   : Estimate{result.values[k], result.errors[k]};
    held.point.set_parameter(position);
    if (held.fit.error > 0) {
      const auto row = result.spread.covariance.begin() + k * result.values.size();
      held.point.mutable_covariance()->Add(row, row + result.values.size());
    }
    return held;
  }

  ParameterOptions settings;
  size_t k;  // Among the free parameters, if it is one.
  Estimate fit;
  v1::ProfilePoint point;  // With no value.
};

// The first of the lowest points, if it is clearly below the fit.
std::optional<size_t> LowestBelowTheFit(const Scan& scan) {
  std::optional<size_t> lowest;
  double least = -internal::kAsLow * scan.fit.spread.unit * scan.scale;
  for (size_t k = 0; k < scan.delta.size(); ++k) {
    if (scan.delta[k] < least) least = scan.delta[lowest.emplace(k)];
  }
  return lowest;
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

}  // namespace

absl::StatusOr<Bounds> Scan::Interval(double sigmas) const {
  if (!calibrated) {
    return absl::InvalidArgumentError("the profile is not calibrated, so it gives no interval");
  }
  if (!(sigmas > 0 && std::isfinite(sigmas))) {
    return absl::InvalidArgumentError("sigmas must be positive but is " + ir::ShortestText(sigmas));
  }
  if (values.empty() || values.size() != delta.size() || values.size() != points.size()) {
    return absl::InvalidArgumentError(
        "a scan needs at least one value, and a delta and a point for each");
  }
  GW_ASSIGN_OR_RETURN(const Held held, Held::Of(fit, name));
  double centre = held.fit.value;
  if (held.settings.periodic) {  // In the period that was scanned.
    const double period = held.settings.upper - held.settings.lower;
    centre += period * std::nearbyint(((values.front() + values.back()) / 2 - centre) / period);
  }
  const std::optional<size_t> lowest = LowestBelowTheFit(*this);
  if (lowest) centre = values[*lowest];
  Point start = lowest ? points[*lowest] : fit.values;
  if (!held.settings.fixed) start[held.k] = centre;
  const double spacing = (values.back() - values.front()) / values.size();

  GW_ASSIGN_OR_RETURN(auto study, internal::Study::Of(fit.likelihood, fit.fixed, fit.errors_asked));
  v1::ProfileInterval& task = *study.AddTask(start).mutable_interval();
  (*task.mutable_centre() = held.point).set_value(centre);
  task.set_rise(sigmas * sigmas / 2 / scale);
  task.set_step(sigmas * (held.fit.error > 0 ? held.fit.error : spacing > 0 ? spacing : 1));
  internal::Fitter fitter(*internal::Access::Of(fit.likelihood).cluster, nullptr);
  GW_RETURN_IF_ERROR(fitter.Run({&study, 1}));
  GW_ASSIGN_OR_RETURN(const FitResult found, internal::ResultOf(study, 0));
  GW_RETURN_IF_ERROR(found.failure);
  if (!held.settings.fixed && found.converged() &&
      internal::Rise(lower_minimum.value_or(fit), found) < -internal::kAsLow) {
    return absl::FailedPreconditionError(
        absl::StrCat("there is a lower minimum beyond the scan, where ", ir::Quoted(name), " is ",
                     ir::ShortestText(found.values[held.k]), "; fit from there"));
  }
  const v1::Range& ends = (*study.outcomes.front())->interval();
  return Bounds(ends.low(), ends.high());
}

absl::StatusOr<Scan> Profile(const FitResult& result, const std::string& name,
                             const ProfileOptions& options) {
  GW_ASSIGN_OR_RETURN(const Held held, Held::Of(result, name));
  if (result.error_method == ErrorMethod::kNone) {
    return absl::InvalidArgumentError(absl::StrCat("a profile needs a fit with errors, but this ",
                                                   ToString(result.status), " one has none"));
  }
  GW_ASSIGN_OR_RETURN(auto study,
                      internal::Study::Of(result.likelihood, result.fixed, result.errors_asked));
  const ParameterOptions& settings = held.settings;
  Scan scan{.fit = result, .name = name};
  const Bounds bounds =
      settings.periodic ? Bounds(-kInfinity, kInfinity) : Bounds(settings.lower, settings.upper);
  GW_ASSIGN_OR_RETURN(scan.values, Grid(name, held.fit, bounds, options));
  for (const double value : scan.values) {
    (*study.AddTask(result.values).mutable_profile() = held.point).set_value(value);
  }
  internal::Fitter fitter(*internal::Access::Of(result.likelihood).cluster, options.on_progress);
  GW_RETURN_IF_ERROR(fitter.Run({&study, 1}));

  const double error = held.fit.error;
  const bool weighted = result.error_method == ErrorMethod::kSandwich;
  scan.calibrated = !weighted || error > 0;
  if (!settings.fixed && held.k < result.spread.profile_scales.size()) {
    scan.scale = result.spread.profile_scales[held.k];
  }
  for (size_t task = 0; task < scan.values.size(); ++task) {
    GW_ASSIGN_OR_RETURN(const FitResult refit, internal::ResultOf(study, task));
    GW_RETURN_IF_ERROR(refit.failure);
    scan.delta.push_back(refit.converged() ? scan.scale * (refit.objective - result.objective)
                                           : kNaN);
    internal::FollowPhases(result, scan.points.emplace_back(refit.values));
    if (!settings.fixed) scan.points.back()[held.k] = scan.values[task];
  }
  if (!scan.calibrated) {
    scan.notes.emplace_back("with weights, a rise of 0.5 is not one standard deviation");
  }
  if (const std::optional<size_t> lowest = LowestBelowTheFit(scan); lowest && !settings.fixed) {
    GW_ASSIGN_OR_RETURN(
        scan.lower_minimum,
        Fit(result.likelihood,
            {.start = scan.points[*lowest], .fixed = result.fixed, .errors = result.errors_asked}));
    scan.notes.emplace_back("the scan went below the fit, and intervals are about lower_minimum");
  }
  return scan;
}

}  // namespace gradwire
