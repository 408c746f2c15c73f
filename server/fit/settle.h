// Finds a minimum that the likelihood's values bear out. They have the last word over derivatives.

#pragma once

#include "server/fit/minimise.h"

namespace gradwire::fit {

enum class Purpose { kValues, kErrors };

// As Minimise. For kErrors, the Hessian of a verdict has been checked too.
Task<Ending> Settle(Probe& probe, const Box& box, Vector start, Purpose purpose);

}  // namespace gradwire::fit
