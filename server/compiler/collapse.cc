#include "server/compiler/collapse.h"

#include <utility>

#include "server/compiler/linear_forms.h"

namespace gradwire::compiler {
namespace {

// With a gradient, which is what fits ask for, the mixed part runs forward and twice over backward.
int64_t LoopCost(const Simplifier& graph, std::span<const NodeId> roots, Costs costs) {
  const Storage storage = ChooseStorage(graph.graph(), roots, costs);
  return storage.supply_cost + 2 * storage.mixed_cost;
}

}  // namespace

std::vector<NodeId> CollapseLinearForms(Simplifier& graph, std::span<const NodeId> roots,
                                        Costs costs) {
  std::vector<NodeId> best(roots.begin(), roots.end());
  // A rewrite must earn the second run that it costs at an invalid point.
  int64_t least = LoopCost(graph, roots, costs) * 19 / 20;
  for (const Reach reach : {Reach::kProducts, Reach::kSums, Reach::kScaledSums}) {
    LinearForms forms(graph, roots, reach, /*guarded=*/false);
    std::vector<NodeId> values;
    for (const NodeId root : roots) values.push_back(forms.Value(root));
    if (const int64_t cost = LoopCost(graph, values, costs); cost < least) {
      least = cost;
      best = std::move(values);
    }
    if (reach == Reach::kSums && !forms.met_scaled_sum()) break;
  }
  return best;
}

}  // namespace gradwire::compiler
