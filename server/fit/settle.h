// Finds a minimum that the likelihood's values bear out. They have the last word over derivatives.

#pragma once

#include "server/fit/minimise.h"

namespace gradwire::fit {

enum class Purpose { kValues, kErrors };

// As Minimise. For kErrors, the Hessian of a verdict has been checked too.
Task<Ending> Settle(Probe& probe, const Box& box, Vector start, Purpose purpose);

// Settles for values with some parameter held. That can make a start invalid, as no signal does
// beside a background that had fitted to 0. It then starts again with the others off their bounds.
Task<Ending> SettleHeld(Probe& probe, const Box& box, Vector start);

}  // namespace gradwire::fit
