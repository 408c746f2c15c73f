// Chooses which event-only values a summing loop reads as stored columns, and which it recomputes.

#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "server/compiler/graph.h"

namespace gradwire::compiler {

// In units of one addition.
struct Costs {
  int column = 5;           // Of reading one word an event from memory.
  bool loop_blocks = true;  // Whether the backend's summing loop can fill blocks.
};

struct Storage {
  std::vector<NodeId> stored;  // In rising order.
  int64_t supply_cost = 0;     // An event's, for what the loop reads and recomputes.
  int64_t mixed_cost = 0;      // An event's, for the rest.
};

// The cheapest choice for a loop that computes `outputs`. The graph may have compounds.
Storage ChooseStorage(const Graph& graph, std::span<const NodeId> outputs, Costs costs);

}  // namespace gradwire::compiler
