#include "server/compiler/differentiate.h"

#include <map>
#include <optional>
#include <utility>

#include "absl/container/flat_hash_map.h"

namespace gradwire::compiler {
namespace {

class Sweep {
 public:
  Sweep(Simplifier& graph, bool summed, Rule rule)
      : g_(graph), summed_(summed), rule_(rule), owed_(graph.size()) {}

  std::vector<NodeId> Run(NodeId root, Adjoint seed, size_t free_count) {
    std::vector<NodeId> derivatives(free_count, g_.Real(0));
    Owe(root, seed, /*from_event=*/true);
    for (NodeId id = root + 1; id-- > 0;) {
      if (g_[id].type == Type::kTuple) {
        VisitTuple(id);
        continue;
      }
      const std::optional<Adjoint> adjoint = Collect(id);
      if (!adjoint) continue;
      if (g_[id].opcode == Opcode::kFree) {
        const NodeId derivative = Masked(*adjoint);
        derivatives[g_[id].literal] = derivative;
      } else if (g_[id].opcode == Opcode::kResult) {
        results_[g_[id].operands[0]].emplace_back(g_[id].literal, *adjoint);
      } else {
        Distribute(id, {&adjoint->value, 1}, adjoint->guard);
      }
    }
    return derivatives;
  }

 private:
  // Sums of adjoints, by guard.
  using Debts = std::map<NodeId, NodeId>;
  struct Owed {
    Debts direct;
    Debts over_events;  // To be summed first.
  };

  void Add(Debts& debts, Adjoint adjoint) {
    const auto [debt, is_new] = debts.emplace(adjoint.guard, adjoint.value);
    if (!is_new) debt->second = g_.Add(debt->second, adjoint.value);
  }

  void Owe(NodeId id, Adjoint adjoint, bool from_event) {
    const bool active = g_[id].type == Type::kReal && (g_[id].dependence & kOnFree) != 0;
    if (!active || g_.Is(adjoint.value, 0) || adjoint.guard == g_.Bool(false)) return;
    const bool leaves_loop = summed_ && from_event && !g_[id].per_event();
    Add(leaves_loop ? owed_[id].over_events : owed_[id].direct, adjoint);
  }

  NodeId Masked(Adjoint adjoint) { return g_.Select(adjoint.guard, adjoint.value, g_.Real(0)); }

  // The adjoint's value wherever `guard` holds, which it does wherever the adjoint's own does.
  NodeId Under(NodeId guard, Adjoint adjoint) {
    return adjoint.guard == guard ? adjoint.value : Masked(adjoint);
  }

  Adjoint Merge(const Debts& debts) {
    Adjoint merged{g_.Real(0), g_.Bool(false)};
    for (const auto& [guard, value] : debts) merged.guard = g_.Or(merged.guard, guard);
    for (const auto& [guard, value] : debts) {
      merged.value = g_.Add(merged.value, Under(merged.guard, {value, guard}));
    }
    return merged;
  }

  std::optional<Adjoint> Collect(NodeId id) {
    Owed owed = std::move(owed_[id]);
    if (!owed.over_events.empty()) {
      const Adjoint each = Merge(owed.over_events);
      const NodeId total = g_.Call(Opcode::kSum, Masked(each));
      const NodeId count = g_.Call(Opcode::kSum, Masked({g_.Real(1), each.guard}));
      Add(owed.direct, {total, g_.Less(g_.Real(0), count)});
    }
    if (owed.direct.empty()) return std::nullopt;
    return Merge(owed.direct);
  }

  void VisitTuple(NodeId id) {
    const auto found = results_.find(id);
    if (found == results_.end()) return;
    NodeId guard = g_.Bool(false);
    for (const auto& [index, adjoint] : found->second) guard = g_.Or(guard, adjoint.guard);
    const NodeId zero = g_.Real(0);
    std::vector<NodeId> adjoints(ResultCount(g_[id]), zero);
    for (const auto& [index, adjoint] : found->second) adjoints[index] = Under(guard, adjoint);
    Distribute(id, adjoints, guard);
  }

  void Distribute(NodeId id, std::span<const NodeId> adjoints, NodeId guard) {
    for (const Share& share : rule_(g_, id, adjoints)) {
      const Adjoint adjoint{share.adjoint, g_.And(guard, share.condition)};
      Owe(share.operand, adjoint, g_[id].per_event());
    }
  }

  Simplifier& g_;
  const bool summed_;
  const Rule rule_;
  std::vector<Owed> owed_;                                                        // By node.
  absl::flat_hash_map<NodeId, std::vector<std::pair<size_t, Adjoint>>> results_;  // By tuple.
};

}  // namespace

std::vector<NodeId> Differentiate(Simplifier& graph, NodeId root, Adjoint seed, bool summed,
                                  size_t free_count, Rule rule) {
  return Sweep(graph, summed, rule).Run(root, seed, free_count);
}

}  // namespace gradwire::compiler
