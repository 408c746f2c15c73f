// Looks for a density below 0 on the simulation, or in its observables' ranges. The data alone
// cannot show one, and a fit gains by it, since it lowers the normalisation for nothing.

#pragma once

#include <set>
#include <span>
#include <string>
#include <tuple>

#include "server/fit/likelihood_sums.h"

namespace gradwire::fit {

// The sums, the part and the point of each density that is known not to be negative in its ranges.
using Cleared = std::set<std::tuple<const LikelihoodSums*, size_t, size_t>>;

// Looks at the ranges of all the audits in one pass, where each would otherwise wait for a device
// on its own. On the host it clears none.
absl::StatusOr<Cleared> ClearTogether(Sums& sums, std::span<const LikelihoodSums> all);

// Describes the first that it finds, or gives nothing. `point` is a row of the sums' totals.
absl::StatusOr<std::string> FindNegativeDensity(Sums& sums, const LikelihoodSums& taken,
                                                size_t point, const Cleared& cleared);

}  // namespace gradwire::fit
