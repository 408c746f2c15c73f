// Rewrites what a summing loop computes through its linear forms, if that makes the loop cheaper.

#pragma once

#include <span>
#include <vector>

#include "server/compiler/simplifier.h"
#include "server/compiler/storage.h"

namespace gradwire::compiler {

// What an event costs a loop that computes `roots`. With a gradient, which is what fits ask for,
// the mixed values are run through about twice.
int64_t LoopCost(const Simplifier& graph, std::span<const NodeId> roots, Costs costs,
                 int passes = 2);

// Returns a value for each of `roots`: itself, or one to be trusted as linear_forms.h says.
std::vector<NodeId> CollapseLinearForms(Simplifier& graph, std::span<const NodeId> roots,
                                        Costs costs);

// The same for values made of sums over events: a factor that reads only parameters multiplies the
// total, not each event. Derivatives are full of them.
std::vector<NodeId> LiftFactorsFromSums(Simplifier& graph, std::span<const NodeId> roots,
                                        Costs costs);

}  // namespace gradwire::compiler
