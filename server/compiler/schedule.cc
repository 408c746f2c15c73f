#include "server/compiler/schedule.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "server/compiler/checkpoint.h"

namespace gradwire::compiler {

Graph Schedule(const Graph& graph, std::span<const NodeId> outputs, Boundary boundary,
               std::span<const uint32_t> priorities) {
  constexpr NodeId kUnplaced = std::numeric_limits<NodeId>::max();
  Graph part;
  std::vector<NodeId> placed(graph.size(), kUnplaced);
  struct Visit {
    NodeId id;
    bool operands_placed;
  };
  std::vector<Visit> stack;
  for (const NodeId output : outputs) {
    stack.push_back({output, false});
    while (!stack.empty()) {
      Checkpoint();
      const auto [id, operands_placed] = stack.back();
      stack.pop_back();
      if (placed[id] != kUnplaced) continue;
      if (operands_placed) {
        Node node = graph[id];
        for (NodeId& operand : node.operands) operand = placed[operand];
        placed[id] = part.Append(std::move(node));
      } else if (std::optional<Node> leaf = boundary(id)) {
        placed[id] = part.Append(*std::move(leaf));
      } else {
        // Of equals the oldest operand goes first. In a long sum written term by term that is the
        // sum so far, so that each term is added as soon as it is made.
        stack.push_back({id, true});
        Operands operands = graph[id].operands;
        std::ranges::sort(operands, std::greater(), [&](NodeId operand) {
          return std::pair(priorities.empty() ? 0 : -int64_t{priorities[operand]}, operand);
        });
        for (const NodeId operand : operands) stack.push_back({operand, false});
      }
    }
    part.outputs.push_back(placed[output]);
  }
  return part;
}

}  // namespace gradwire::compiler
