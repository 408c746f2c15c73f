// Hessians from differences of the gradient, for a sum that has no exact ones.
//
// A parameter's value says little of its scale: a mass of 3.0969 may have a width of 1e-4, and a
// lifetime may be 1e-12. So each step is shortened until the curvature that it gives has settled.

#pragma once

#include "server/fit/sums.h"

namespace gradwire::fit {

// `sum` has been taken with gradients. Gives its totals Hessians too, or a refusal.
absl::Status AddHessiansFromDifferences(Sums& sums, Sum& sum);

}  // namespace gradwire::fit
