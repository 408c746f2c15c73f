// Folds the additions to a loop's running totals into its last multiplications.

#pragma once

#include "server/compiler/graph.h"

namespace gradwire::compiler {

// For k under `sums`, output k of a summing loop's `body` is what an event adds, and output k of
// the result is the new total. That is made from the old one, which is the leaf kTotal k and is
// read once. Any later outputs stay as they are.
Graph FoldIntoTotals(const Graph& body, size_t sums);

}  // namespace gradwire::compiler
