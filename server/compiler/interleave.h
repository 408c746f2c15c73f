// Orders a summing loop so that long sums over the same terms advance side by side.
//
// Schedule finishes one sum before it starts the next, so a value's terms are all kept for the sums
// in its derivatives, and those of a real part for the imaginary one.

#pragma once

#include "server/compiler/graph.h"

namespace gradwire::compiler {

// `body` is as Schedule left it, with the value as its first output. Each long sum is regrouped to
// take its terms in the order that they can be had, and takes each at once. So does a long
// disjunction of guards.
Graph Interleave(const Graph& body);

// The most values that a loop keeps at once, its running totals included.
size_t MostAlive(const Graph& body);

}  // namespace gradwire::compiler
