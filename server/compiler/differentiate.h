// Reverse-mode derivatives.
//
// A branch that is not taken must add nothing, even if its derivatives are NaN, and zero times NaN
// is NaN. So each adjoint travels with a guard: the condition under which it counts at all.
// Adjoints under one guard are simply added. A select is needed only where two guards meet, and at
// the end. A zero that is a true adjoint gets no such shelter, so sqrt(a)^2 at 0 is reported, not
// guessed.
//
// In a sum, the sweep stops at each parameter-only value that the event loop read. Its adjoint is
// summed over events, and the sweep goes on once, after the loop. The guard there is whether any
// event's guard held.

#pragma once

#include <vector>

#include "absl/container/flat_hash_map.h"
#include "server/compiler/adjoint_rules.h"

namespace gradwire::compiler {

struct Adjoint {
  NodeId value;
  NodeId guard;
};

// What a real value passes straight to the free parameters' leaves, in place of what its rule
// would.
struct Shortcut {
  std::vector<Share> partials;  // For an adjoint of 1.
  bool at_once = false;         // For each share that it is owed, and not for their sum.
};
using Shortcuts = absl::flat_hash_map<NodeId, Shortcut>;

// The derivative of `root` for each free parameter, times `seed`. If `summed`, summed over events.
std::vector<NodeId> Differentiate(Simplifier& graph, NodeId root, Adjoint seed, bool summed,
                                  size_t free_count, const Shortcuts& shortcuts = {},
                                  Rule rule = PassBack);

// What a sweep found at a kHold.
struct HeldAdjoint {
  NodeId each;  // One event's, and zero where its guard fails.
  // What went on to the operand, which for a uniform is a total. Its value is a hold of its own.
  Adjoint passed;
};
using HeldAdjoints = absl::flat_hash_map<NodeId, HeldAdjoint>;

// The gradient of the sum of `root` over events, where that has holds in it. Notes each one that it
// reaches in `held`.
std::vector<NodeId> DifferentiateHeld(Simplifier& graph, NodeId root, size_t free_count,
                                      HeldAdjoints& held);

// What `root` passes back to the free parameters, for an adjoint of 1 and one event. A sweep
// over what another has swept may make no new node, so the nodes that it visits are added to
// `visits`, which is held to the limit on nodes.
std::vector<Share> GradientOf(Simplifier& graph, NodeId root, const Shortcuts& shortcuts,
                              size_t& visits);

}  // namespace gradwire::compiler
