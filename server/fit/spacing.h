// Tells a column of a grid, a mesh or a quadrature rule from a column of a random sample.
//
// Neighbouring gaps of a rule are alike. Those of a random sample are independent even when it is
// sorted, so only 40% of them are within the factor of 2.3 that counts as alike here. A random
// sample that has been rounded has even gaps, but then its values occur a Poisson number of times,
// where those of a mesh occur a number of times that changes smoothly.

#pragma once

#include <cstddef>

#include "absl/functional/function_ref.h"

namespace gradwire::fit {

enum class Spacing {
  kEven,
  kUneven,
  kFewValues,  // Up to three that repeat, as a category has in either kind of dataset.
};

// It may hold all the values in memory at once.
Spacing SpacingOf(size_t count, absl::FunctionRef<double(size_t)> value_at);

}  // namespace gradwire::fit
