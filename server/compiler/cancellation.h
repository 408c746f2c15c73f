// Keeps a factorised sum from losing digits unnoticed.

#pragma once

#include <span>

#include "server/compiler/simplifier.h"

namespace gradwire::compiler {

// `result` is laid out as use.h says, with `parts` numbers to a value, and `magnitude` is that of
// factorise.h. Returns the first number, made NaN wherever any of them has cancelled too far.
//
// A derivative is held to the value as well as to itself, since symmetry makes many of them zero.
// It needs its own test because a coefficient of zero hides its terms from the value's.
NodeId GuardCancellation(Simplifier& graph, std::span<const NodeId> result, size_t parts,
                         size_t free_count, NodeId magnitude);

}  // namespace gradwire::compiler
