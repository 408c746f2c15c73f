// Cuts a part out of a graph, in the order that it should run.

#pragma once

#include <optional>
#include <span>

#include "absl/functional/function_ref.h"
#include "server/compiler/graph.h"

namespace gradwire::compiler {

// Gives the leaf that stands for a node which another part computes, or nothing to keep the node.
using Boundary = absl::FunctionRef<std::optional<Node>(NodeId)>;

inline std::optional<Node> NoBoundary(NodeId /*id*/) { return std::nullopt; }

// Returns what `outputs` need, as far as the boundary. It finishes one output before it starts the
// next and computes each value just before its first use, which keeps few values alive at once.
// If there are `priorities`, by node, an operand with a higher one goes first.
Graph Schedule(const Graph& graph, std::span<const NodeId> outputs, Boundary boundary,
               std::span<const uint32_t> priorities = {});

}  // namespace gradwire::compiler
