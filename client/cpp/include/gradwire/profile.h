// The likelihood along one parameter, with the others at their best.

#pragma once

#include <cstdint>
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
  // Where `delta` first rises by sigmas^2 / 2 on either side of its minimum. An end is the
  // parameter's bound if the scan gets there first, and NaN if it reaches neither.
  absl::StatusOr<std::pair<double, double>> Interval(double sigmas = 1) const;

  std::vector<double> values;  // Of the parameter, rising.
  std::vector<double> delta;   // `scale` times the rise above the fit. NaN where none converged.
  std::vector<Point> points;   // The free parameters at each value.
  // 1 without weights. With them, what makes a rise of 0.5 the sandwich's error.
  double scale = 1;
  bool calibrated = true;  // Whether a rise of 0.5 is one standard deviation.
  std::vector<std::string> notes;

  double fitted = 0;  // The fit's value of the parameter, where `delta` is 0.
  bool was_free = true;
  std::pair<double, double> bounds;  // Infinite for a periodic parameter.
};

// Fits again at each value of the parameter `name`, free or fixed. It compiles nothing. `result`
// must have errors.
absl::StatusOr<Scan> Profile(const FitResult& result, const std::string& name,
                             const ProfileOptions& options = {});

}  // namespace gradwire
