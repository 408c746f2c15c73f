#include "server/compiler/tangents.h"

#include <algorithm>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "server/compiler/complex_math.h"

// An adjoint rule multiplies by a derivative, and so does a tangent's. The same rules therefore
// serve, applied to each operand's tangent in turn.

namespace gradwire::compiler {
namespace {

using enum Opcode;

class Sweep {
 public:
  Sweep(Simplifier& graph, Rule rule) : g_(graph), c_(graph), rule_(rule), zero_(graph.Real(0)) {}

  std::vector<NodeId> Run(std::span<const NodeId> visited, std::span<const NodeId> values,
                          Seeds seeds) {
    tangents_.assign(visited.empty() ? 0 : visited.back() + 1, zero_);
    for (const NodeId id : visited) {
      if (g_[id].type == Type::kTuple) {
        if (Moves(id)) tuples_[id] = OfTuple(id);
      } else if (const Seeded seed = seeds(id)) {
        tangents_[id] = *seed;
      } else if (Moves(id)) {
        tangents_[id] = OfReal(id);
      }
    }
    std::vector<NodeId> result;
    result.reserve(values.size());
    for (const NodeId value : values) {
      result.push_back(value < tangents_.size() ? tangents_[value] : zero_);
    }
    return result;
  }

 private:
  // Whether any operand has a tangent other than zero.
  bool Moves(NodeId id) const {
    const Node& node = g_[id];
    if (node.opcode == kResult || node.opcode == kEntry) return tuples_.contains(node.operands[0]);
    return std::ranges::any_of(node.operands,
                               [&](NodeId operand) { return tangents_[operand] != zero_; });
  }

  Operands OfOperands(const Node& node) const {
    Operands tangents = node.operands;
    for (NodeId& operand : tangents) operand = tangents_[operand];
    return tangents;
  }

  NodeId Masked(const Share& share) { return g_.Select(share.condition, share.adjoint, zero_); }

  NodeId OfReal(NodeId id) {
    const Node node = g_[id];
    const Operands tangents = OfOperands(node);
    switch (node.opcode) {
      case kSelect:
        return g_.Select(node.operands[0], tangents[1], tangents[2]);
      case kSum:
        return g_.Call(kSum, tangents[0]);
      case kEntry:
        return g_.Make(kEntry, {tuples_.at(node.operands[0])[0], node.operands[1]}, node.literal);
      case kResult:
        return tuples_.at(node.operands[0])[node.literal];
      default:
        return ByRule(id, tangents);
    }
  }

  NodeId ByRule(NodeId id, const Operands& tangents) {
    NodeId sum = zero_;
    for (size_t k = 0; k < tangents.size(); ++k) {
      if (tangents[k] == zero_) continue;
      const std::vector<Share> shares = rule_(g_, id, {&tangents[k], 1});
      if (k < shares.size()) sum = g_.Add(sum, Masked(shares[k]));
    }
    return sum;
  }

  Operands OfTuple(NodeId id) {
    const Node node = g_[id];
    const Operands tangents = OfOperands(node);
    if (node.opcode == kTable) return {g_.Make(kTable, tangents)};
    if (node.opcode == kScatter) {
      return Parts(g_.Make(kScatter, {node.operands[0], tangents[1]}, node.literal));
    }
    if (node.opcode == kComplexAbs) return {ByRule(id, tangents)};
    if (node.opcode == kSolve || node.opcode == kSolveAdjoint) return OfSolve(id, tangents);
    if (node.opcode == kGramTimes) return Parts(g_.Make(kGramTimes, tangents, node.literal));

    // A holomorphic rule multiplies by the derivative's conjugate.
    Pair sum{zero_, zero_};
    for (size_t k = 0; k < tangents.size(); k += 2) {
      if (tangents[k] == zero_ && tangents[k + 1] == zero_) continue;
      const NodeId conjugate[] = {tangents[k], g_.Neg(tangents[k + 1])};
      const std::vector<Share> shares = PassBack(g_, id, conjugate);
      sum = c_.Add(sum, c_.Conj({Masked(shares[k]), Masked(shares[k + 1])}));
    }
    return {sum.re, sum.im};
  }

  // A dx = db - dA x.
  Operands OfSolve(NodeId id, const Operands& tangents) {
    const Node node = g_[id];
    const size_t n = node.literal;
    const std::vector<Pair> change = ToPairs(tangents);
    const std::vector<Pair> x = c_.Results(id, n);
    std::vector<Pair> system = ToPairs(node.operands);
    for (size_t i = 0; i < n; ++i) {
      Pair& right = system[n * n + i] = change[n * n + i];
      for (size_t j = 0; j < n; ++j) {
        const Pair entry = node.opcode == kSolve ? change[i * n + j] : c_.Conj(change[j * n + i]);
        right = c_.Sub(right, c_.Mul(entry, x[j]));
      }
    }
    return Parts(g_.Make(node.opcode, ToParts(system), n));
  }

  Operands Parts(NodeId tuple) {
    Operands parts(ResultCount(g_[tuple]));
    for (size_t k = 0; k < parts.size(); ++k) parts[k] = g_.Result(tuple, k);
    return parts;
  }

  Simplifier& g_;
  ComplexMath c_;
  const Rule rule_;
  const NodeId zero_;
  std::vector<NodeId> tangents_;                  // By node.
  absl::flat_hash_map<NodeId, Operands> tuples_;  // Their results' tangents, or a table of those.
};

}  // namespace

TangentSweep::TangentSweep(Simplifier& graph, std::span<const NodeId> values, Rule rule)
    : g_(graph), values_(values.begin(), values.end()), rule_(rule) {
  const std::vector<uint32_t> uses = CountUses(graph.graph(), values);
  for (NodeId id = 0; id < uses.size(); ++id) {
    if (uses[id] > 0 && graph[id].has_derivative()) visited_.push_back(id);
  }
}

std::vector<NodeId> TangentSweep::Run(Seeds seeds) const {
  return Sweep(g_, rule_).Run(visited_, values_, seeds);
}

Seeded AlongDirection(Simplifier& graph, NodeId id, size_t free_count) {
  if (graph[id].opcode != kFree) return std::nullopt;
  return graph.Leaf(kFree, Type::kReal, free_count + graph[id].literal);
}

std::vector<NodeId> Tangents(Simplifier& graph, std::span<const NodeId> values, size_t free_count,
                             Rule rule) {
  return TangentSweep(graph, values, rule).Run([&](NodeId id) {
    return AlongDirection(graph, id, free_count);
  });
}

}  // namespace gradwire::compiler
