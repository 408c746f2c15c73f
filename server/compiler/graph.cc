#include "server/compiler/graph.h"

namespace gradwire::compiler {

size_t WorkWords(const Node& routine) {
  return routine.operands.size() + (routine.opcode == Opcode::kFactor ? routine.literal : 0);
}

std::vector<uint32_t> CountUses(const Graph& graph, std::span<const NodeId> outputs) {
  std::vector<uint32_t> uses(graph.size());
  for (const NodeId output : outputs) ++uses[output];
  for (NodeId id = graph.size(); id-- > 0;) {
    if (uses[id] == 0) continue;
    for (const NodeId operand : graph[id].operands) ++uses[operand];
  }
  return uses;
}

}  // namespace gradwire::compiler
