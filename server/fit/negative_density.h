// Looks for a density below 0 on the simulation, or in its observables' ranges. The data alone
// cannot show one, and a fit gains by it, since it lowers the normalisation for nothing.

#pragma once

#include <string>

#include "server/fit/likelihood_sums.h"

namespace gradwire::fit {

// Describes the first that it finds, or gives nothing. `point` is a row of the sums' totals.
absl::StatusOr<std::string> FindNegativeDensity(Sums& sums, const LikelihoodSums& taken,
                                                size_t point);

}  // namespace gradwire::fit
