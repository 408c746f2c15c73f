#include "server/compiler/collapse.h"

#include <utility>

#include "server/compiler/linear_forms.h"

namespace gradwire::compiler {
namespace {

// A rewrite must earn the second run that it costs at an invalid point.
bool Repays(int64_t cost, int64_t before) { return cost < before - before / 50; }

}  // namespace

int64_t LoopCost(const Simplifier& graph, std::span<const NodeId> roots, Costs costs, int passes) {
  const Storage storage = ChooseStorage(graph.graph(), roots, costs);
  return storage.supply_cost + passes * storage.mixed_cost;
}

std::vector<NodeId> CollapseLinearForms(Simplifier& graph, std::span<const NodeId> roots,
                                        Costs costs) {
  std::vector<NodeId> best(roots.begin(), roots.end());
  int64_t least = LoopCost(graph, roots, costs);
  for (const Reach reach : {Reach::kProducts, Reach::kSums, Reach::kScaledSums}) {
    LinearForms forms(graph, roots, reach);
    std::vector<NodeId> values;
    for (const NodeId root : roots) values.push_back(forms.Value(root));
    if (const int64_t cost = LoopCost(graph, values, costs); Repays(cost, least)) {
      least = cost;
      best = std::move(values);
    }
    if (reach == Reach::kSums && !forms.met_scaled_sum()) break;
  }
  return best;
}

std::vector<NodeId> LiftFactorsFromSums(Simplifier& graph, std::span<const NodeId> roots,
                                        Costs costs) {
  const std::vector<uint32_t> uses = CountUses(graph.graph(), roots);
  std::vector<NodeId> addends;
  for (NodeId id = 0; id < uses.size(); ++id) {
    if (uses[id] > 0 && graph[id].opcode == Opcode::kSum) addends.push_back(graph[id].operands[0]);
  }

  LinearForms forms(graph, addends, Reach::kProducts);
  std::vector<NodeId> moved(uses.size());
  std::vector<NodeId> shortened;
  for (NodeId id = 0; id < uses.size(); ++id) {
    moved[id] = id;
    if (uses[id] == 0 || (graph[id].dependence & kOnSums) == 0 || IsLeaf(graph[id].opcode))
      continue;
    Node node = graph[id];
    if (node.opcode == Opcode::kSum) {
      const SeparatedProduct term = forms.AsProduct(node.operands[0]);
      shortened.push_back(graph.Mul(term.event, term.mixed));
      // A new node even if nothing was lifted, so that the sums keep their order.
      const NodeId total = graph.Make(Opcode::kSum, {shortened.back()}, node.literal + 1);
      moved[id] = graph.Mul(TermMath(graph).Coefficient(term), total);
    } else {
      for (NodeId& operand : node.operands) operand = moved[operand];
      moved[id] = graph.Make(node.opcode, std::move(node.operands), node.literal);
    }
  }

  std::vector<NodeId> lifted(roots.begin(), roots.end());
  if (Repays(LoopCost(graph, shortened, costs, 1), LoopCost(graph, addends, costs, 1))) {
    for (NodeId& root : lifted) root = moved[root];
  }
  return lifted;
}

}  // namespace gradwire::compiler
