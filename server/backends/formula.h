// A kernel that reads no column, such as a constraint. It is run once a point, so it is interpreted
// on the host under every backend, and costs no compile.

#pragma once

#include "server/backends/backend.h"

namespace gradwire::backends {

// The program has only Sum, which takes no events and gives what one event's result would be.
Draft DraftFormula(const ir::Kernel& kernel, Yield yield);

}  // namespace gradwire::backends
