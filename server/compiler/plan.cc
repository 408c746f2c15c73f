#include "server/compiler/plan.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "gradwire/ir/sha256.h"
#include "server/compiler/schedule.h"

namespace gradwire::compiler {
namespace {

using enum Opcode;

Loop MakeLoop(const Graph& graph, std::span<const NodeId> outputs, Boundary stored = NoBoundary) {
  std::vector<NodeId> uniforms;
  Graph body = Schedule(graph, outputs, [&](NodeId id) -> std::optional<Node> {
    if (graph[id].per_event() || graph[id].opcode == kConstant) return stored(id);
    if (graph[id].opcode == kScatter) return std::nullopt;
    if (graph[id].opcode == kTable) {
      const Operands& entries = graph[id].operands;
      const TableSlice slice{static_cast<uint32_t>(uniforms.size()),
                             static_cast<uint32_t>(entries.size())};
      uniforms.insert(uniforms.end(), entries.begin(), entries.end());
      return Node{kUniformTable, Type::kTuple, {}, slice.literal()};
    }
    uniforms.push_back(id);
    return Node{kUniform, graph[id].type, {}, uniforms.size() - 1};
  });
  return {Schedule(graph, uniforms, NoBoundary), std::move(body)};
}

// Cuts out what a row of the Hessian needs of its direction. Appends the rest to `once`.
Graph MakeRow(const Graph& graph, std::span<const NodeId> row, size_t free_count,
              std::vector<NodeId>& once) {
  std::vector<bool> directed(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    directed[id] = graph[id].opcode == kFree && graph[id].literal >= free_count;
    for (const NodeId operand : graph[id].operands)
      directed[id] = directed[id] || directed[operand];
  }
  const size_t first = once.size();
  return Schedule(graph, row, [&](NodeId id) -> std::optional<Node> {
    const Node& node = graph[id];
    if (!directed[id] && node.opcode != kConstant) {
      once.push_back(id);
      return Node{kUniform, node.type, {}, once.size() - 1 - first};
    }
    if (node.opcode != kFree) return std::nullopt;
    return Node{kFree, Type::kReal, {}, node.literal - free_count};
  });
}

}  // namespace

Plan MakePlan(const Graph& graph, Shape shape, Costs costs) {
  Plan plan;
  if (!shape.is_sum) {
    plan.per_event = MakeLoop(graph, graph.outputs);
    return plan;
  }

  plan.loop_blocks = std::move(shape.loop_blocks);
  plan.loop_columns = shape.loop_columns;
  const std::span columns = std::span(graph.outputs).last(plan.loop_columns);
  std::vector<NodeId> result(graph.outputs.begin(), graph.outputs.end() - std::ssize(columns));
  if (shape.row_parts > 0) {
    plan.whole_hessian = true;
    plan.head_parts = result.size() - shape.row_parts;
    const std::vector<NodeId> row(result.end() - shape.row_parts, result.end());
    result.resize(plan.head_parts);
    plan.per_row = MakeRow(graph, row, shape.free_count, result);
    plan.per_row_tape = HostTape(plan.per_row);
  }

  // The sums go in the order that the reverse sweep made them, which is the best one to run.
  const std::vector<uint32_t> uses = CountUses(graph);
  std::vector<NodeId> addends;
  std::vector<uint64_t> places(graph.size());
  const size_t block_words = Words(plan.loop_blocks);
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (uses[id] == 0 || graph[id].opcode != kSum) continue;
    places[id] = block_words + addends.size();
    addends.push_back(graph[id].operands[0]);
  }
  const size_t first_bin = block_words + addends.size();
  addends.insert(addends.end(), columns.begin(), columns.end());
  std::vector<NodeId> outputs = addends;
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (uses[id] == 0 || graph[id].opcode != kScatter) continue;
    places[id] = std::exchange(plan.bin_count, plan.bin_count + graph[id].table().size);
    outputs.push_back(id);
    addends.insert(addends.end(), graph[id].operands.begin(), graph[id].operands.end());
    ++plan.scatter_count;
  }
  plan.after_sum = Schedule(graph, result, [&](NodeId id) -> std::optional<Node> {
    const Node& node = graph[id];
    if (node.opcode == kResult && graph[node.operands[0]].opcode == kScatter) {
      return Node{kTotal, Type::kReal, {}, first_bin + places[node.operands[0]] + node.literal};
    }
    if (node.opcode != kSum) return std::nullopt;
    return Node{kTotal, Type::kReal, {}, places[id]};
  });
  plan.after_sum_tape = HostTape(plan.after_sum);

  // In the graph's order, not the loop's, so that a value and its derivatives can share them.
  const std::vector<NodeId> stored = ChooseStorage(graph, addends, costs).stored;
  plan.per_event = MakeLoop(graph, outputs, [&](NodeId id) -> std::optional<Node> {
    const auto found = std::ranges::lower_bound(stored, id);
    if (found == stored.end() || *found != id) return std::nullopt;
    return Node{kStored, graph[id].type, {}, static_cast<uint64_t>(found - stored.begin())};
  });
  for (size_t k = outputs.size() - plan.scatter_count; k < outputs.size(); ++k) {
    Node& scatter = plan.per_event.body.nodes[plan.per_event.body.outputs[k]];
    scatter.literal =
        TableSlice{static_cast<uint32_t>(places[outputs[k]]), scatter.table().size}.literal();
  }
  plan.per_dataset = MakeLoop(graph, stored);
  return plan;
}

size_t Plan::SizeInBytes() const {
  return tables.size() * sizeof(double) + per_dataset.uniforms_tape.SizeInBytes() +
         per_event.uniforms_tape.SizeInBytes() + after_sum_tape.SizeInBytes() +
         per_row_tape.SizeInBytes() +
         sizeof(Node) *
             (per_dataset.uniforms.size() + per_dataset.body.size() + per_event.uniforms.size() +
              per_event.body.size() + after_sum.size() + per_row.size());
}

std::vector<double> Uniforms(const Plan& plan, const Loop& loop, std::span<const double> fixed,
                             std::span<const double> free) {
  return loop.uniforms_tape.Run({plan.tables, fixed, free});
}

std::string StorageKey(const Plan& plan) {
  ir::Sha256 hash;
  const auto add = [&](std::span<const NodeId> ids) {
    hash.Word(ids.size()).Bytes(ids.data(), ids.size_bytes());
  };
  for (const Graph* graph : {&plan.per_dataset.uniforms, &plan.per_dataset.body}) {
    hash.Word(graph->size());
    for (const Node& node : graph->nodes) {
      hash.Word(static_cast<uint64_t>(node.opcode)).Word(node.literal);
      add(node.operands);
    }
    add(graph->outputs);
  }
  return hash.Hex();
}

}  // namespace gradwire::compiler
