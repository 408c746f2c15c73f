#include "server/compiler/holds.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "server/compiler/checkpoint.h"

namespace gradwire::compiler {
namespace {

using enum Opcode;

// A form costs the chain rule through it, which a value of fewer variables does not repay.
constexpr size_t kLeastFormWidth = 4;

// The holds that a value reads, in rising order. No more than kLeastFormWidth are listed.
using Support = absl::InlinedVector<NodeId, 2 * kLeastFormWidth>;

void Include(Support& support, const Support& more) {
  Support both;
  std::ranges::set_union(support, more, std::back_inserter(both));
  both.resize(std::min(both.size(), kLeastFormWidth));
  support = std::move(both);
}

bool IsLinear(const Graph& graph, const Node& node) {
  if (IsAdditive(node.opcode) || node.opcode == kSelect || node.opcode == kResult) return true;
  if (node.opcode != kMul && node.opcode != kDiv) return false;
  return !graph[node.operands[1]].has_derivative() ||
         (node.opcode == kMul && !graph[node.operands[0]].has_derivative());
}

// The node on other operands, with the care that it had.
NodeId Remake(Simplifier& graph, NodeId id, std::span<const NodeId> moved) {
  Node node = graph[id];
  for (NodeId& operand : node.operands) operand = moved[operand];
  if (node.operands == graph[id].operands) return id;
  graph.set_care(node.exact ? Care::kExact : Care::kRelaxed);
  const NodeId made = graph.Make(node.opcode, std::move(node.operands), node.literal);
  graph.set_care(Care::kRelaxed);
  return made;
}

}  // namespace

HeldTerm HoldVariables(Simplifier& graph, NodeId root, Forms forms) {
  const size_t size = root + 1;
  std::vector<bool> reached(size), read_nonlinearly(size);
  reached[root] = graph[root].has_derivative();
  for (NodeId id = size; id-- > 0;) {
    if (!reached[id] || !graph[id].per_event()) continue;
    const bool nonlinear = !IsLinear(graph.graph(), graph[id]);
    for (const NodeId operand : graph[id].operands) {
      reached[operand] = graph[operand].has_derivative();
      if (nonlinear) read_nonlinearly[operand] = true;
    }
  }

  HeldTerm term;
  std::vector<NodeId> moved(size);
  std::vector<Support> variables(size), uniforms(size);
  for (NodeId id = 0; id < size; ++id) {
    Checkpoint();
    moved[id] = id;
    if (!reached[id]) continue;
    if (!graph[id].per_event()) {
      moved[id] = term.uniforms.emplace_back(graph.Hold(id));
      variables[id] = uniforms[id] = {moved[id]};
      continue;
    }
    for (const NodeId operand : graph[id].operands) {
      Include(variables[id], variables[operand]);
      Include(uniforms[id], uniforms[operand]);
    }
    moved[id] = Remake(graph, id, moved);
    const size_t width = (forms == Forms::kNested ? uniforms : variables)[id].size();
    if (forms != Forms::kNone && read_nonlinearly[id] && graph[id].type == Type::kReal &&
        variables[id].size() > 1 && width >= kLeastFormWidth) {
      moved[id] = term.forms.emplace_back(graph.Hold(moved[id]));
      variables[id] = {moved[id]};
    }
  }
  term.root = moved[root];
  return term;
}

std::vector<NodeId> DropHolds(Simplifier& graph, std::span<const NodeId> values) {
  const std::vector<uint32_t> uses = CountUses(graph.graph(), values);
  std::vector<NodeId> moved(uses.size());
  for (NodeId id = 0; id < uses.size(); ++id) {
    if (uses[id] == 0) continue;
    moved[id] = graph[id].opcode == kHold ? moved[graph[id].operands[0]] : Remake(graph, id, moved);
  }
  std::vector<NodeId> dropped;
  dropped.reserve(values.size());
  for (const NodeId value : values) dropped.push_back(moved[value]);
  return dropped;
}

}  // namespace gradwire::compiler
