// The same likelihood, for a point at which its densities leave the range of a double.
//
// Its kernels are rewritten as wide_kernel.h says. Each integral and each normalisation is divided
// by exp(c), for an offset c near the logarithm of its largest term, and whatever reads it is given
// c too. The offsets are more fixed parameters, so the chain rule does not change.

#pragma once

#include <memory>

#include "server/fit/objective.h"

namespace gradwire::fit {

// Whether the rewrite would change anything.
bool CanWiden(const Likelihood& likelihood);

// For one point.
struct WideObjective {
  Likelihood likelihood;
  Objective objective;
};

// The likelihood must be one that can be widened. This takes a few sums for each offset.
absl::StatusOr<std::unique_ptr<WideObjective>> Widen(Sums& sums, const Objective& objective,
                                                     const Vector& point);

}  // namespace gradwire::fit
