// Marks the values of an event's term in which its second derivatives are taken.
//
// These variables are the uniforms, which are the parameter-only values that the loop reads, and
// the forms, which are per-event values that gather many of them, as an amplitude does. Each is
// wrapped in a kHold. A tangent can then start or stop there, whatever other value is equal to it.

#pragma once

#include <span>
#include <vector>

#include "server/compiler/simplifier.h"

namespace gradwire::compiler {

// Which values become forms. In each case, only those that something reads nonlinearly.
enum class Forms {
  kNone,
  // Those that gather many variables: in log |A|^2, the two parts of A.
  kFlat,
  // Also those that gather many uniforms through a few forms: in log |A|^2, |A|^2 as well.
  kNested,
};

struct HeldTerm {
  NodeId root;
  // Holds. A form comes after all that it reads.
  std::vector<NodeId> uniforms, forms;
};

// `root` is a real, per-event value.
HeldTerm HoldVariables(Simplifier& graph, NodeId root, Forms forms);

// The same values, with each hold replaced by what it holds.
std::vector<NodeId> DropHolds(Simplifier& graph, std::span<const NodeId> values);

}  // namespace gradwire::compiler
