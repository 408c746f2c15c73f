// Moves work forward in a loop's body, to where its operands are still in registers.

#pragma once

#include "server/compiler/graph.h"

namespace gradwire::compiler {

// Keeps the order of `body`, except that an operation runs as soon as it can if that leaves no more
// values alive. Sums over the same columns then advance side by side, and hide each other's
// latency.
Graph ListSchedule(const Graph& body);

}  // namespace gradwire::compiler
