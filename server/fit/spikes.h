// Tells a minimum that negative weights have made from one that the data have.
//
// An event of weight w < 0 adds |w| ln I to the objective, which falls without limit as I goes to 0
// there. On the way down, that event's score outweighs all the others together. If I has a floor,
// the well has a bottom, where the score is small but the event supplies nearly all the curvature.
// In a sound fit neither happens: the negative events mirror a background that the positive ones
// contain, so their scores are no larger, and they take curvature away. Both tests are ratios,
// taken for each parameter, so no unit or normalisation matters.

#pragma once

#include <optional>
#include <span>

#include "server/fit/sums.h"

namespace gradwire::fit {

// If `point` is a spike: the kernel's arguments a step away, about as far as the spike is wide.
// `all` is the sum of w ln I with Hessians and moments, `negative` is the same over the events with
// w < 0, and `hessian` is that of the whole part.
std::optional<Vector> StepOutOfSpike(const Sum& all, const Sum& negative, size_t point,
                                     std::span<const double> hessian);

}  // namespace gradwire::fit
