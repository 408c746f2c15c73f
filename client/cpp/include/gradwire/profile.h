// The likelihood along one parameter, with the others at their best.

#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "gradwire/fit.h"

namespace gradwire {

struct ProfileOptions {
  // So many values, evenly spaced up to `width` errors from the fit and within the bounds.
  uint32_t count = 21;
  double width = 3;
  // The values themselves, in place of those. A parameter that has no error needs them.
  std::vector<double> values;
  OnProgress on_progress;
};

struct Scan {
  // Where the profile has risen by sigmas^2 / 2 on either side of its lowest minimum. The ends are
  // found by more fits, beyond the scan if need be. One is the parameter's bound if the profile
  // gets there first, infinite if it never rises enough, and NaN if those fits fail. It fails if
  // they find a minimum below both `fit` and `lower_minimum`.
  absl::StatusOr<std::pair<double, double>> Interval(double sigmas = 1) const;

  FitResult fit;  // That was profiled.
  std::string name;
  std::vector<double> values;  // Of the parameter, rising.
  std::vector<double> delta;   // `scale` times the rise above the fit. NaN where none converged.
  std::vector<Point> points;   // The free parameters at each value.
  double scale = 1;  // What makes a rise of 0.5 one error, under weights or a simulation's noise.
  bool calibrated = true;  // Whether a rise of 0.5 is one standard deviation.
  // A fit from the scan's lowest point, if that is below `fit`.
  std::optional<FitResult> lower_minimum;
  std::vector<std::string> notes;
};

// Fits again at each value of the parameter `name`, free or fixed. It compiles nothing. `result`
// must have errors.
absl::StatusOr<Scan> Profile(const FitResult& result, const std::string& name,
                             const ProfileOptions& options = {});

}  // namespace gradwire
