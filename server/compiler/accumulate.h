// Folds the additions to a loop's running totals into its last multiplications.

#pragma once

#include "server/compiler/graph.h"

namespace gradwire::compiler {

// Output k of a summing loop's `body` is what an event adds. Output k of the result is the new
// total, made from the old one, which is the leaf kTotal k and is read once.
Graph FoldIntoTotals(const Graph& body);

}  // namespace gradwire::compiler
