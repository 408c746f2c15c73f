// How many events a simulation is worth, once they are weighted by the fitted intensity.

#pragma once

#include "server/fit/likelihood_sums.h"

namespace gradwire::fit {

// Gives each of the query's points the sizes of every part's normalisations: its simulation, and
// the integrals that its kernel reads.
absl::Status FindEffectiveSizes(Sums& sums, const LikelihoodSums& taken);

}  // namespace gradwire::fit
