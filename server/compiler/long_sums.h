// Differentiates a long sum in few parameters, such as a convolution, a term at a time.
//
// A reverse sweep reaches a sum's terms only once all have been computed, so it keeps something of
// each, and a term that scales a parameter in its own way gets a total over events of its own. Here
// the sum's derivatives in the parameters are found first, with an adjoint of 1. They need nothing
// that comes after the sum, so interleave.h can add them up beside it.
//
// Where the plain sweep is finite these may not be, so a plan that uses them counts as rewritten.

#pragma once

#include <span>
#include <vector>

#include "server/compiler/differentiate.h"

namespace gradwire::compiler {

// The outermost such sums under `roots`, in the event loop.
std::vector<NodeId> FindLongSums(const Graph& graph, std::span<const NodeId> roots);

// From each of `sums` straight to the free parameters.
Shortcuts ShortcutsOf(Simplifier& graph, std::span<const NodeId> sums);

}  // namespace gradwire::compiler
