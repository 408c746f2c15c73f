// The derivative of each operation, as a rule that passes an adjoint back to its operands.

#pragma once

#include <span>
#include <vector>

#include "server/compiler/simplifier.h"

namespace gradwire::compiler {

// What one operand is owed.
struct Share {
  NodeId operand;
  NodeId adjoint;
  NodeId condition;  // Where this is false the operand is owed nothing, and `adjoint` may be NaN.
};

// `adjoints` has one entry, or one for each result of a tuple. Shares for operands that no free
// parameter reaches are harmless: nothing will read them. Share k is operand k's, except
// for a select, an entry, a solve, and a product of a value with itself, which has one share.
std::vector<Share> PassBack(Simplifier& graph, NodeId id, std::span<const NodeId> adjoints);

// The same, but with every derivative taken by its magnitude, and that of abs as 1 even at 0. From
// adjoints that are not negative, a sweep then bounds a derivative's terms, and none can cancel.
std::vector<Share> PassBackMagnitudes(Simplifier& graph, NodeId id,
                                      std::span<const NodeId> adjoints);

using Rule = decltype(&PassBack);

// How many results a compound, a kGramTimes or a kScatter has.
size_t ResultCount(const Node& tuple);

}  // namespace gradwire::compiler
