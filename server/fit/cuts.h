// Finds where a density may have a peak, a kink or a step, however narrow.
//
// A formula changes suddenly only where some difference in it passes through 0, as x - mean does
// in a Gaussian. The differences themselves are smooth, so a coarse grid finds their zeros.

#pragma once

#include <vector>

#include "server/fit/places.h"

namespace gradwire::fit {

// For each observable. The zeros of differences that have few come first, since those of a table's
// many edges are the least likely to be peaks. The other columns are held at one place.
absl::StatusOr<std::vector<Vector>> FindCuts(Sums& sums, const Sum& density, const Space& space);

}  // namespace gradwire::fit
