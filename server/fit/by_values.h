// Finds a minimum and its curvature where the Hessian cannot be believed, as at a kink.
//
// BFGS with a weak line search converges on a kink, since it learns an ever larger curvature across
// it. Then a direction's length is found from the values, as that which raises them by half a unit.
// The gradients at its ends give its correlations with the other directions, and all are turned
// until they have none. Any lower point that is met on the way, or beyond a ripple, starts it
// again. An error is no less than half the distance at which the values have risen by two units for
// good.

#pragma once

#include "server/fit/minimise.h"

namespace gradwire::fit {

// `start` must be valid. The likelihood must have no step that matters.
Task<Ending> MinimiseByValues(Probe& probe, const Box& box, Vector start, double unit);

// How far parameter `k` alone moves for a rise of half a unit. Infinite if it changes nothing.
Task<double> ErrorAlongAxis(Probe& probe, const Box& box, const Local& centre, uint32_t k,
                            double unit);

}  // namespace gradwire::fit
