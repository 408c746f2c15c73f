// Orders a summing loop so that long sums over the same terms advance side by side.
//
// Schedule finishes one sum before it starts the next, so a value's terms are all kept for the sums
// in its derivatives, and those of a real part for the imaginary one.

#pragma once

#include "server/compiler/graph.h"

namespace gradwire::compiler {

// The first outputs of `body` are the `parts` of the value. Each long sum takes each term as soon
// as it can. Those of the derivatives, and long disjunctions of guards, are regrouped for that. The
// value's keep their order, since it may be what saves their digits.
Graph Interleave(const Graph& body, size_t parts);

// The most values that a loop keeps at once, its running totals included.
size_t MostAlive(const Graph& body);

}  // namespace gradwire::compiler
