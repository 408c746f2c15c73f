#include "server/compiler/separate.h"

#include <algorithm>
#include <limits>
#include <optional>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "server/compiler/checkpoint.h"
#include "server/compiler/linear_forms.h"

namespace gradwire::compiler {
namespace {

using enum Opcode;

constexpr size_t kMostCases = 16;
// Regrouping an angle rounds it anew, by 1e-16 of its terms. Past this size the result is made NaN,
// and the sum is run as written.
constexpr double kLargestAngle = 1e4;
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

// A value that reads events only to choose among values that read none.
struct Cases {
  bool SameConditions(const Cases& other) const { return conditions == other.conditions; }

  std::vector<NodeId> conditions;  // Exactly one holds, for an event that is valid.
  std::vector<NodeId> values;
  NodeId valid;  // Where this fails, the value is NaN.
};

// free + event.
struct Angle {
  Cases free;
  NodeId event;
  NodeId size;  // It reads no event, and bounds the terms of `free`.
};

// The operands at whose zero the node has a pole, or has no limit.
std::span<const NodeId> Denominators(const Node& node) {
  const std::span<const NodeId> all = node.operands;
  switch (node.opcode) {
    case kDiv:
    case kComplexDivide:
      return all.last(all.size() / 2);
    case kSolve:
    case kSolveAdjoint:
      return all.first(all.size() - 2 * node.literal);
    case kPow:
    case kComplexPow:
    case kComplexReciprocal:
    case kLog:
    case kComplexLog:
    case kTan:
    case kAtan2:
      return all;
    default:
      return {};
  }
}

// By node: whether it reads a free parameter that places a pole among the events.
// The split of sin(x - p) is as good as if x had been rounded. That is harmless, except in a
// ratio such as sin(x - p) / (x - p), whose other part sees the x that was not.
std::vector<bool> FindSingular(const Graph& graph, std::span<const uint32_t> uses) {
  std::vector<bool> below(uses.size()), feeds(uses.size()), reads(uses.size());
  for (NodeId id = uses.size(); id-- > 0;) {
    const Node& node = graph[id];
    if (uses[id] == 0) continue;
    feeds[id] = feeds[id] || (below[id] && node.mixed() && IsAdditive(node.opcode));
    for (const NodeId operand : node.operands) {
      below[operand] = below[operand] || below[id];
      feeds[operand] = feeds[operand] || feeds[id];
    }
    for (const NodeId operand : Denominators(node)) below[operand] = true;
  }
  for (NodeId id = 0; id < uses.size(); ++id) {
    reads[id] = feeds[id] && graph[id].opcode == kFree;
    for (const NodeId operand : graph[id].operands) reads[id] = reads[id] || reads[operand];
  }
  return reads;
}

// By node: whether it is part of the operand of a sine, a cosine or an exponential.
std::vector<bool> FindAngles(const Graph& graph, std::span<const uint32_t> uses) {
  std::vector<bool> found(uses.size());
  for (NodeId id = uses.size(); id-- > 0;) {
    const Opcode opcode = graph[id].opcode;
    const bool takes = opcode == kSin || opcode == kCos || opcode == kExp;
    if (uses[id] == 0 || !graph[id].mixed() || !(takes || found[id])) continue;
    for (const NodeId operand : graph[id].operands) found[operand] = true;
  }
  return found;
}

class Separator {
 public:
  Separator(Simplifier& graph, std::span<const NodeId> roots) : g_(graph), moved_(graph.size()) {
    const std::vector<uint32_t> uses = CountUses(graph.graph(), roots);
    const std::vector<bool> singular = FindSingular(graph.graph(), uses);
    const std::vector<bool> in_angle = FindAngles(graph.graph(), uses);
    const std::vector<bool> in_product = FindFactors(graph.graph(), uses);
    for (NodeId id = 0; id < uses.size(); ++id) {
      Checkpoint();
      moved_[id] = id;
      const Node node = g_[id];
      if (uses[id] == 0 || !node.per_event() || (node.mixed() && node.exact)) continue;
      if (std::optional<Cases> cases = FindCases(id)) cases_[id] = *std::move(cases);
      if (!node.mixed()) continue;
      if (std::optional<Angle> angle = in_angle[id] ? FindAngle(id) : std::nullopt) {
        angles_[id] = *std::move(angle);
      }

      // A table that is only summed is left to the scattered sums, which take any size.
      const bool linear = IsAdditive(node.opcode) || node.opcode == kMul ||
                          node.opcode == kSelect || (node.opcode == kEntry && !in_product[id]);
      if (!linear && node.type == Type::kReal && cases_.contains(id)) {
        moved_[id] = Choice(cases_.at(id));
      } else if (const std::optional<NodeId> split = singular[id] ? std::nullopt : Split(node)) {
        moved_[id] = *split;
      } else {
        Operands operands = node.operands;
        for (NodeId& operand : operands) operand = moved_[operand];
        if (operands != node.operands) moved_[id] = g_.Make(node.opcode, operands, node.literal);
      }
    }
  }

  NodeId operator[](NodeId id) const { return moved_[id]; }

 private:
  Cases Single(NodeId id) { return {{g_.Bool(true)}, {id}, g_.Bool(true)}; }

  std::optional<Cases> CasesOf(NodeId id) {
    if (!g_[id].per_event()) return Single(id);
    const auto found = cases_.find(id);
    return found == cases_.end() ? std::nullopt : std::optional(found->second);
  }

  std::optional<Cases> FindCases(NodeId id) {
    const Node node = g_[id];
    if (IsLeaf(node.opcode) || node.operands.size() > 4) return std::nullopt;
    const NodeId a = node.operands.front(), b = node.operands.back();
    if (node.opcode == kSelect && g_[a].event_only()) {
      const std::optional<Cases> first = CasesOf(node.operands[1]), second = CasesOf(b);
      return first && second ? Branches(a, *first, *second) : std::nullopt;
    }
    if ((node.opcode == kEntry || node.opcode == kLookup) && g_[b].event_only()) return Table(node);
    const auto is_size = [&](NodeId size, NodeId x) {
      return g_[size].opcode == kAbs && g_[size].operands[0] == x;
    };
    if (node.opcode == kDiv && node.event_only() && (is_size(a, b) || is_size(b, a))) {
      const NodeId positive = g_.Less(g_.Real(0), id);
      const NodeId valid = g_.Make(kEqual, {g_.Call(kAbs, id), g_.Real(1)});
      return Cases{{positive, g_.Not(positive)}, {g_.Real(1), g_.Real(-1)}, valid};
    }

    const auto has_cases = [&](NodeId in) { return !g_[in].per_event() || cases_.contains(in); };
    if (!std::ranges::all_of(node.operands, has_cases)) return std::nullopt;
    std::vector<Cases> operands;
    for (const NodeId operand : node.operands) operands.push_back(*CasesOf(operand));
    return Apply(node.opcode, std::move(operands), node.opcode == kMul, node.literal);
  }

  std::optional<Cases> Table(const Node& node) {
    const size_t size = node.opcode == kEntry ? node.literal : node.table().size;
    if (size == 0 || size > kMostCases) return std::nullopt;
    Cases cases{.valid = g_.Bool(false)};
    for (size_t k = 0; k < size; ++k) {
      const NodeId place = g_.Int(static_cast<int64_t>(k));
      cases.conditions.push_back(g_.Make(kIntEqual, {node.operands.back(), place}));
      cases.values.push_back(node.opcode == kEntry ? g_[node.operands[0]].operands[k]
                                                   : g_.Make(kLookup, {place}, node.literal));
      cases.valid = g_.Or(cases.valid, cases.conditions.back());
    }
    return cases;
  }

  std::optional<Cases> Branches(NodeId condition, const Cases& first, const Cases& second) {
    if (first.values.size() + second.values.size() > kMostCases) return std::nullopt;
    Cases cases{.valid = g_.Select(condition, first.valid, second.valid)};
    for (const Cases* branch : {&first, &second}) {
      for (size_t k = 0; k < branch->values.size(); ++k) {
        if (branch->conditions[k] == g_.Not(condition)) continue;
        cases.conditions.push_back(g_.And(condition, branch->conditions[k]));
        cases.values.push_back(branch->values[k]);
      }
      condition = g_.Not(condition);
    }
    return cases;
  }

  // Operands with different conditions are paired only if `crossed`. Some pairs may never occur,
  // and a division in one of those would spoil every point.
  std::optional<Cases> Apply(Opcode opcode, std::vector<Cases> operands, bool crossed,
                             uint64_t literal = 0) {
    if (crossed && !Cross(operands[0], operands[1])) return std::nullopt;
    Cases result = Single(0);
    for (const Cases& operand : operands) {
      result.valid = g_.And(result.valid, operand.valid);
      if (operand.values.size() == 1) continue;
      if (result.conditions.size() > 1 && !result.SameConditions(operand)) return std::nullopt;
      result.conditions = operand.conditions;
    }
    // These may hide a NaN, and so cannot pass it on.
    const bool hides = opcode == kSelect || opcode == kPow || Info(opcode).type == Type::kBool ||
                       Info(opcode).type == Type::kInt || opcode == kCopySign;
    if (hides && result.valid != g_.Bool(true)) return std::nullopt;
    result.values.clear();
    for (size_t k = 0; k < result.conditions.size(); ++k) {
      Operands values;
      for (const Cases& in : operands) values.push_back(in.values[k % in.values.size()]);
      result.values.push_back(g_.Make(opcode, std::move(values), literal));
    }
    return result;
  }

  // Gives both the same conditions.
  bool Cross(Cases& a, Cases& b) {
    if (a.SameConditions(b) || a.values.size() == 1 || b.values.size() == 1) return true;
    if (a.values.size() * b.values.size() > kMostCases) return false;
    Cases left{.valid = a.valid}, right{.valid = b.valid};
    for (size_t i = 0; i < a.values.size(); ++i) {
      for (size_t j = 0; j < b.values.size(); ++j) {
        left.conditions.push_back(g_.And(a.conditions[i], b.conditions[j]));
        left.values.push_back(a.values[i]);
        right.values.push_back(b.values[j]);
      }
    }
    right.conditions = left.conditions;
    a = std::move(left);
    b = std::move(right);
    return true;
  }

  NodeId Choice(const Cases& cases) {
    NodeId value = cases.values.back();
    for (size_t k = cases.values.size() - 1; k-- > 0;) {
      value = g_.Select(cases.conditions[k], cases.values[k], value);
    }
    return g_.Mul(value, g_.Select(cases.valid, g_.Real(1), g_.Real(kNan)));
  }

  NodeId Size(const Cases& cases) {
    NodeId size = g_.Real(0);
    for (const NodeId value : cases.values) size = g_.Add(size, g_.Call(kAbs, value));
    return size;
  }

  // b - a is the negative of a - b, so that the two share their sines.
  NodeId Plus(NodeId a, NodeId b) {
    const NodeId sum = g_.Add(a, b);
    if (g_[sum].opcode != kSub) return sum;
    const NodeId left = g_[sum].operands[0], right = g_[sum].operands[1];
    return left > right ? g_.Neg(g_.Sub(right, left)) : sum;
  }

  std::optional<Angle> AngleOf(NodeId id) {
    if (g_[id].event_only()) return Angle{Single(g_.Real(0)), id, g_.Real(0)};
    if (const std::optional<Cases> cases = CasesOf(id)) {
      return Angle{*cases, g_.Real(0), Size(*cases)};
    }
    const auto found = angles_.find(id);
    return found == angles_.end() ? std::nullopt : std::optional(found->second);
  }

  void Negate(Angle& angle) {
    for (NodeId& value : angle.free.values) value = g_.Neg(value);
    angle.event = g_.Neg(angle.event);
  }

  std::optional<Angle> FindAngle(NodeId id) {
    const Node node = g_[id];
    if (node.type != Type::kReal || IsLeaf(node.opcode) || cases_.contains(id)) return std::nullopt;
    if (node.opcode == kMul) return Scaled(node.operands[0], node.operands[1]);
    const bool chooses = node.opcode == kSelect && g_[node.operands[0]].event_only();
    if (!chooses && !IsAdditive(node.opcode)) return std::nullopt;
    std::optional<Angle> a = AngleOf(node.operands[chooses ? 1 : 0]);
    std::optional<Angle> b = AngleOf(node.operands.back());
    if (!a || !b) return std::nullopt;
    if (node.opcode == kNeg || node.opcode == kSub) Negate(*b);
    if (node.opcode == kNeg) return b;

    std::optional<Cases> free = chooses ? Branches(node.operands[0], a->free, b->free)
                                        : Apply(kAdd, {a->free, b->free}, /*crossed=*/true);
    if (!free) return std::nullopt;
    const NodeId event =
        chooses ? g_.Select(node.operands[0], a->event, b->event) : Plus(a->event, b->event);
    return Angle{*std::move(free), event, g_.Add(a->size, b->size)};
  }

  std::optional<Angle> Scaled(NodeId factor, NodeId other) {
    if (g_[factor].mixed()) std::swap(factor, other);
    if ((g_[factor].dependence & kOnFree) != 0) return std::nullopt;
    const std::optional<Cases> by = CasesOf(factor);
    const std::optional<Angle> angle = AngleOf(other);
    if (!by || !angle) return std::nullopt;
    std::optional<Cases> free = Apply(kMul, {*by, angle->free}, /*crossed=*/true);
    if (!free) return std::nullopt;
    return Angle{*std::move(free), g_.Mul(factor, angle->event), g_.Mul(Size(*by), angle->size)};
  }

  std::optional<NodeId> Split(const Node& node) {
    if (node.opcode != kSin && node.opcode != kCos && node.opcode != kExp) return std::nullopt;
    const auto found = angles_.find(node.operands[0]);
    if (found == angles_.end()) return std::nullopt;
    Angle angle = found->second;
    // The parts of a plain sum are those of the source, and lose nothing at any size.
    const Node sum = g_[node.operands[0]];
    const bool regrouped =
        !IsAdditive(sum.opcode) ||
        std::ranges::any_of(sum.operands, [&](NodeId id) { return g_[id].mixed(); });
    if (!regrouped && node.opcode == kExp) return std::nullopt;
    const NodeId small = g_.Make(kLessEqual, {angle.size, g_.Real(kLargestAngle)});
    const auto each = [&](auto function) {
      Cases cases = angle.free;
      for (NodeId& value : cases.values) {
        const NodeId plain = g_[value].opcode == kSub
                                 ? Plus(g_[value].operands[0], g_.Neg(g_[value].operands[1]))
                                 : value;
        value = function(plain);
      }
      return Choice(cases);
    };
    const auto checked = [&](NodeId value) {
      if (!regrouped) return value;
      const bool negated = g_[value].opcode == kNeg;
      const NodeId kept = g_.Select(small, negated ? g_.Neg(value) : value, g_.Real(kNan));
      return negated ? g_.Neg(kept) : kept;
    };
    // An exponential may underflow when split, so that is left to those who can tell.
    if (node.opcode == kExp) {
      return each([&](NodeId free) { return g_.Call(kExp, g_.Add(checked(free), angle.event)); });
    }
    const NodeId cosine = each([&](NodeId free) { return g_.Call(kCos, checked(free)); });
    const NodeId sine = each([&](NodeId free) { return g_.Call(kSin, checked(free)); });
    const bool is_sine = node.opcode == kSin;
    const NodeId first = g_.Mul(is_sine ? sine : cosine, g_.Call(kCos, angle.event));
    return g_.Add(first, g_.Mul(is_sine ? cosine : g_.Neg(sine), g_.Call(kSin, angle.event)));
  }

  Simplifier& g_;
  std::vector<NodeId> moved_;  // By node: what stands for it.
  absl::flat_hash_map<NodeId, Cases> cases_;
  absl::flat_hash_map<NodeId, Angle> angles_;
};

}  // namespace

std::vector<NodeId> Separate(Simplifier& graph, std::span<const NodeId> roots) {
  const Separator moved(graph, roots);
  std::vector<NodeId> separated(roots.begin(), roots.end());
  for (NodeId& root : separated) root = moved[root];
  return separated;
}

}  // namespace gradwire::compiler
