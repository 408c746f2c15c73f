#include "server/compiler/long_sums.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "server/compiler/checkpoint.h"

namespace gradwire::compiler {
namespace {

constexpr size_t kLeastTerms = 12;
// Each has a running total, in a register.
constexpr size_t kMostParameters = 16;
// A lifted value with so few readers gets no running total. Mirrored nodes of a quadrature share
// one, and the first of each pair would have to wait for the second.
constexpr uint32_t kFewUses = 4;

// Leaves, in rising order. Past kMostParameters, only one more is listed.
using Parameters = absl::InlinedVector<NodeId, 4>;

Parameters Union(const Parameters& a, const Parameters& b) {
  Parameters both;
  std::ranges::set_union(a, b, std::back_inserter(both));
  both.resize(std::min(both.size(), kMostParameters + 1));
  return both;
}

std::vector<Parameters> ParametersByNode(const Graph& graph, std::span<const uint32_t> uses) {
  std::vector<Parameters> parameters(uses.size());
  for (NodeId id = 0; id < uses.size(); ++id) {
    Checkpoint();
    if (uses[id] == 0) continue;
    if (graph[id].opcode == Opcode::kFree) parameters[id] = {id};
    for (const NodeId operand : graph[id].operands) {
      parameters[id] = Union(parameters[id], parameters[operand]);
    }
  }
  return parameters;
}

// A coefficient times a column does not count: the plain sweep keeps nothing of it, and is faster.
std::vector<size_t> TermsByNode(const Graph& graph, std::span<const uint32_t> uses) {
  std::vector<size_t> terms(uses.size());
  for (NodeId id = 0; id < uses.size(); ++id) {
    const Node& node = graph[id];
    if (uses[id] == 0 || !node.mixed()) continue;
    if (!IsAdditive(node.opcode)) {
      const auto mixed = [&](NodeId operand) { return graph[operand].mixed(); };
      terms[id] = std::ranges::any_of(node.operands, mixed) ? 1 : 0;
      continue;
    }
    for (const NodeId operand : node.operands) {
      terms[id] += uses[operand] == 1 ? terms[operand] : std::min<size_t>(terms[operand], 1);
    }
  }
  return terms;
}

// Of the parameter-only values that the terms read. Their derivatives stay out of the event loop.
Shortcuts LiftedShortcuts(Simplifier& graph, std::span<const NodeId> sums) {
  const std::vector<uint32_t> uses = CountUses(graph.graph(), sums);
  std::vector<bool> read(uses.size());
  for (NodeId id = 0; id < uses.size(); ++id) {
    if (uses[id] == 0 || !graph[id].per_event()) continue;
    for (const NodeId operand : graph[id].operands) read[operand] = true;
  }
  Shortcuts lifted;
  size_t visits = 0;
  for (NodeId id = 0; id < uses.size(); ++id) {
    const Node& node = graph[id];
    if (node.per_event() || IsLeaf(node.opcode) || node.type != Type::kReal) continue;
    // One that many others read gets its own too, so that it is swept only once.
    if (!read[id] && uses[id] <= kFewUses) continue;
    std::vector<Share> partials = GradientOf(graph, id, lifted, visits);
    lifted[id] = {std::move(partials), /*at_once=*/uses[id] <= kFewUses};
  }
  // Conditions are applied once a point too. The map's order would differ from run to run.
  for (NodeId id = 0; id < uses.size(); ++id) {
    if (!read[id] || !lifted.contains(id)) continue;
    for (Share& derivative : lifted[id].partials) {
      derivative.adjoint = graph.Select(derivative.condition, derivative.adjoint, graph.Real(0));
      derivative.condition = graph.Bool(true);
    }
  }
  return lifted;
}

}  // namespace

std::vector<NodeId> FindLongSums(const Graph& graph, std::span<const NodeId> roots) {
  const std::vector<uint32_t> uses = CountUses(graph, roots);
  const std::vector<size_t> terms = TermsByNode(graph, uses);
  if (std::ranges::none_of(terms, [](size_t count) { return count >= kLeastTerms; })) return {};
  const std::vector<Parameters> parameters = ParametersByNode(graph, uses);

  std::vector<NodeId> sums;
  std::vector<bool> reached(graph.size());
  for (const NodeId root : roots) reached[root] = true;
  for (NodeId id = graph.size(); id-- > 0;) {
    if (!reached[id]) continue;
    if (terms[id] >= kLeastTerms &&
        parameters[id].size() <= std::min(kMostParameters, terms[id] / 2)) {
      sums.push_back(id);
      continue;
    }
    for (const NodeId operand : graph[id].operands) reached[operand] = true;
  }
  return sums;
}

Shortcuts ShortcutsOf(Simplifier& graph, std::span<const NodeId> sums) {
  const Shortcuts lifted = LiftedShortcuts(graph, sums);
  Shortcuts shortcuts;
  size_t visits = 0;
  for (const NodeId sum : sums) shortcuts[sum].partials = GradientOf(graph, sum, lifted, visits);
  return shortcuts;
}

}  // namespace gradwire::compiler
