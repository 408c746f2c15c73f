#include "server/compiler/differentiate.h"

#include <iterator>
#include <map>
#include <utility>

#include "absl/functional/function_ref.h"
#include "server/compiler/checkpoint.h"

namespace gradwire::compiler {
namespace {

class Sweep {
 public:
  Sweep(Simplifier& graph, bool summed, const Shortcuts& shortcuts, Rule rule)
      : g_(graph), summed_(summed), shortcuts_(shortcuts), rule_(rule) {}

  std::vector<NodeId> Gradient(NodeId root, Adjoint seed, size_t free_count) {
    std::vector<NodeId> derivatives(free_count, g_.Real(0));
    Run(root, seed, [&](NodeId leaf, Adjoint adjoint) {
      const NodeId derivative = Masked(adjoint);
      derivatives[g_[leaf].literal] = derivative;
    });
    return derivatives;
  }

  // Hands over each free parameter's leaf that it reaches, with its adjoint. Returns how many nodes
  // it visited.
  size_t Run(NodeId root, Adjoint seed, absl::FunctionRef<void(NodeId, Adjoint)> reach) {
    Owe(root, seed, /*from_event=*/true);
    size_t visits = 0;
    for (; !owed_.empty(); ++visits) {
      auto entry = owed_.extract(std::prev(owed_.end()));
      const NodeId id = entry.key();
      if (g_[id].type == Type::kTuple) {
        VisitTuple(id);
        continue;
      }
      const Adjoint adjoint = Collect(entry.mapped());
      if (g_[id].opcode == Opcode::kFree) {
        reach(id, adjoint);
      } else if (const auto shortcut = shortcuts_.find(id); shortcut != shortcuts_.end()) {
        Take(shortcut->second, adjoint, g_[id].per_event());
      } else if (g_[id].opcode == Opcode::kHold) {
        VisitHold(id, g_[id].per_event() ? adjoint : Merge(entry.mapped().over_events), adjoint);
      } else if (g_[id].opcode == Opcode::kEntry && summed_) {
        Scatter(id, adjoint);
      } else if (g_[id].opcode == Opcode::kResult) {
        const NodeId tuple = g_[id].operands[0];
        results_[tuple].emplace_back(g_[id].literal, adjoint);
        owed_.try_emplace(tuple);
      } else {
        Distribute(id, {&adjoint.value, 1}, adjoint.guard);
      }
    }
    return visits;
  }

  HeldAdjoints& held() { return held_; }

 private:
  // Sums of adjoints, by guard.
  using Debts = std::map<NodeId, NodeId>;
  struct Owed {
    Debts direct;
    Debts over_events;  // To be summed first.
  };

  NodeId Masked(Adjoint adjoint) { return g_.Select(adjoint.guard, adjoint.value, g_.Real(0)); }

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

  Adjoint Collect(Owed& owed) {
    if (!owed.over_events.empty()) {
      const Adjoint each = Merge(owed.over_events);
      const NodeId total = g_.Call(Opcode::kSum, Masked(each));
      const NodeId count = g_.Call(Opcode::kSum, Masked({g_.Real(1), each.guard}));
      Add(owed.direct, {total, g_.Less(g_.Real(0), count)});
    }
    return Merge(owed.direct);
  }

  // As Collect does for one lifted value, this does for all the entries of a table at once.
  void Scatter(NodeId id, Adjoint each) {
    const Operands entries = g_[g_[id].operands[0]].operands;
    const NodeId index = g_[id].operands[1];
    const uint64_t bins = TableSlice{0, static_cast<uint32_t>(entries.size())}.literal();
    const NodeId totals = g_.Make(Opcode::kScatter, {index, Masked(each)}, bins);
    const NodeId counts =
        g_.Make(Opcode::kScatter, {index, Masked({g_.Real(1), each.guard})}, bins);
    for (size_t k = 0; k < entries.size(); ++k) {
      // A bare parameter has no derivative to guard against, so a table of those counts nothing.
      const bool is_bare = g_[entries[k]].opcode == Opcode::kFree;
      const NodeId guard = is_bare ? g_.Bool(true) : g_.Less(g_.Real(0), g_.Result(counts, k));
      Owe(entries[k], {g_.Result(totals, k), guard}, /*from_event=*/false);
    }
  }

  void VisitHold(NodeId id, Adjoint each, Adjoint adjoint) {
    const Adjoint passed{g_.Hold(adjoint.value), adjoint.guard};
    held_[id] = {Masked(each), passed};
    Owe(g_[id].operands[0], passed, g_[id].per_event());
  }

  void VisitTuple(NodeId id) {
    const auto& results = results_.at(id);
    NodeId guard = g_.Bool(false);
    for (const auto& [index, adjoint] : results) guard = g_.Or(guard, adjoint.guard);
    const NodeId zero = g_.Real(0);
    std::vector<NodeId> adjoints(ResultCount(g_[id]), zero);
    for (const auto& [index, adjoint] : results) adjoints[index] = Under(guard, adjoint);
    Distribute(id, adjoints, guard);
  }

  void Distribute(NodeId id, std::span<const NodeId> adjoints, NodeId guard) {
    for (const Share& share : rule_(g_, id, adjoints)) {
      const Adjoint adjoint{share.adjoint, g_.And(guard, share.condition)};
      const auto shortcut = shortcuts_.find(share.operand);
      if (shortcut != shortcuts_.end() && shortcut->second.at_once) {
        Take(shortcut->second, adjoint, g_[id].per_event());
      } else {
        Owe(share.operand, adjoint, g_[id].per_event());
      }
    }
  }

  void Take(const Shortcut& shortcut, Adjoint adjoint, bool from_event) {
    for (const Share& derivative : shortcut.partials) {
      const NodeId value = g_.Mul(adjoint.value, derivative.adjoint);
      Owe(derivative.operand, {value, g_.And(adjoint.guard, derivative.condition)}, from_event);
    }
  }

  Simplifier& g_;
  const bool summed_;
  const Shortcuts& shortcuts_;
  const Rule rule_;
  std::map<NodeId, Owed> owed_;  // Of nodes yet to visit.
  absl::flat_hash_map<NodeId, std::vector<std::pair<size_t, Adjoint>>> results_;  // By tuple.
  HeldAdjoints held_;
};

}  // namespace

std::vector<NodeId> Differentiate(Simplifier& graph, NodeId root, Adjoint seed, bool summed,
                                  size_t free_count, const Shortcuts& shortcuts, Rule rule) {
  return Sweep(graph, summed, shortcuts, rule).Gradient(root, seed, free_count);
}

std::vector<NodeId> DifferentiateHeld(Simplifier& graph, NodeId root, size_t free_count,
                                      HeldAdjoints& held) {
  const Shortcuts none;
  Sweep sweep(graph, /*summed=*/true, none, PassBack);
  std::vector<NodeId> gradient =
      sweep.Gradient(root, {graph.Real(1), graph.Bool(true)}, free_count);
  held = std::move(sweep.held());
  return gradient;
}

std::vector<Share> GradientOf(Simplifier& graph, NodeId root, const Shortcuts& shortcuts,
                              size_t& visits) {
  std::vector<Share> partials;
  visits += Sweep(graph, /*summed=*/false, shortcuts, PassBack)
                .Run(root, {graph.Real(1), graph.Bool(true)}, [&](NodeId leaf, Adjoint adjoint) {
                  partials.push_back({leaf, adjoint.value, adjoint.guard});
                });
  Checkpoint(visits);
  return partials;
}

}  // namespace gradwire::compiler
