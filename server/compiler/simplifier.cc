#include "server/compiler/simplifier.h"

#include <algorithm>
#include <cassert>
#include <cmath>
#include <limits>
#include <utility>

#include "server/compiler/checkpoint.h"
#include "server/compiler/fold.h"

namespace gradwire::compiler {
namespace {

using enum Opcode;

bool HasExactReciprocal(double value) {
  int exponent = 0;
  return std::abs(std::frexp(value, &exponent)) == 0.5 && std::abs(exponent) < 1000;
}

}  // namespace

NodeId Simplifier::Share(Node node) {
  Checkpoint(graph_.size());
  const auto [entry, is_new] =
      known_.try_emplace({node.opcode, node.type, node.literal, node.operands}, graph_.size());
  if (is_new) graph_.Append(std::move(node));
  // An exact node serves those who would have settled for less.
  graph_.nodes[entry->second].exact |= care_ != Care::kRelaxed;
  return entry->second;
}

NodeId Simplifier::Leaf(Opcode opcode, Type type, uint64_t literal) {
  const uint8_t dependence = (opcode == kColumn ? kOnColumns : 0) |
                             (opcode == kWeight ? kOnWeight : 0) | (opcode == kFree ? kOnFree : 0) |
                             (opcode == kProduct || opcode == kTotal ? kOnSums : 0);
  return Share({opcode, type, {}, literal, false, dependence});
}

NodeId Simplifier::Intern(Opcode opcode, Operands operands, uint64_t literal) {
  assert(Info(opcode).arity == kAnyArity || std::ssize(operands) == Info(opcode).arity);
  if (Has(opcode, kCommutes)) std::ranges::sort(operands);
  Node node{opcode, opcode == kSelect ? graph_[operands[1]].type : Info(opcode).type, {}, literal};
  bool constant = Has(opcode, kFolds);
  for (const NodeId operand : operands) {
    node.dependence |= graph_[operand].dependence;
    constant = constant && graph_[operand].opcode == kConstant;
  }
  if (constant) {
    const auto word = [&](size_t k) {
      return k < operands.size() ? graph_[operands[k]].literal : 0;
    };
    return Leaf(kConstant, node.type, Fold(opcode, word(0), word(1), word(2)));
  }
  if (opcode == kSum || opcode == kScatter) node.dependence = kOnSums | (node.dependence & kOnFree);
  if (opcode == kGramTimes) node.dependence |= kOnSums;
  node.operands = std::move(operands);
  return Share(std::move(node));
}

NodeId Simplifier::Make(Opcode opcode, Operands operands, uint64_t literal) {
  switch (opcode) {
    case kNeg:
      return Neg(operands[0]);
    case kAdd:
      return Add(operands[0], operands[1]);
    case kSub:
      return Sub(operands[0], operands[1]);
    case kMul:
      return Mul(operands[0], operands[1]);
    case kDiv:
      return Div(operands[0], operands[1]);
    case kNot:
      return Not(operands[0]);
    case kAnd:
      return And(operands[0], operands[1]);
    case kOr:
      return Or(operands[0], operands[1]);
    case kSelect:
      return Select(operands[0], operands[1], operands[2]);
    case kSum:
      if (const auto inner = Inside(kNeg, operands[0])) return Neg(Intern(kSum, {*inner}, literal));
      return Is(operands[0], 0) ? Real(0) : Intern(kSum, std::move(operands), literal);
    case kEntry:
      if (!graph_[operands[1]].per_event())
        return Choose(graph_[operands[0]].operands, operands[1]);
      break;
    case kSin:
    case kCos:
      if (const auto inner = Inside(kNeg, operands[0])) {
        return opcode == kSin ? Neg(Intern(kSin, {*inner})) : Intern(kCos, {*inner});
      }
      break;
    case kPow:
      if (care_ == Care::kRelaxed && Is(operands[1], 2)) return Mul(operands[0], operands[0]);
      break;
    default:
      break;
  }
  return Intern(opcode, std::move(operands), literal);
}

NodeId Simplifier::Choose(Operands entries, NodeId index) {
  NodeId chosen = Real(std::numeric_limits<double>::quiet_NaN());
  for (size_t k = 0; k < entries.size(); ++k) {
    const NodeId is_chosen = Intern(kIntEqual, {index, Int(static_cast<int64_t>(k))});
    chosen = Select(is_chosen, entries[k], chosen);
  }
  return chosen;
}

bool Simplifier::Is(NodeId id, double value) const {
  const Node& node = graph_[id];
  return node.opcode == kConstant && node.type == Type::kReal && node.real() == value;
}

bool Simplifier::IsNegated(NodeId id) const {
  const Node& node = graph_[id];
  return node.opcode == kNeg ||
         (node.opcode == kConstant && node.type == Type::kReal && node.real() < 0);
}

bool Simplifier::IsBool(NodeId id, bool value) const {
  return graph_[id].opcode == kConstant && (graph_[id].literal != 0) == value;
}

std::optional<NodeId> Simplifier::Inside(Opcode opcode, NodeId id) const {
  if (graph_[id].opcode != opcode) return std::nullopt;
  return graph_[id].operands[0];
}

// Negations move outward through products, until a sum takes them in as a subtraction.
NodeId Simplifier::Neg(NodeId a) {
  if (const auto inner = Inside(kNeg, a)) return *inner;
  return Intern(kNeg, {a});
}

NodeId Simplifier::Add(NodeId a, NodeId b) {
  for (int turn = 0; turn < 2; ++turn, std::swap(a, b)) {
    // Adding +0 would turn a -0 into +0.
    if (Is(b, 0) && (!keeps_zeros() || std::signbit(graph_[b].real()))) return a;
  }
  const auto minus_a = Inside(kNeg, a);
  const auto minus_b = Inside(kNeg, b);
  if (minus_a && minus_b && !keeps_zeros()) return Neg(Intern(kAdd, {*minus_a, *minus_b}));
  if (minus_b) return Intern(kSub, {a, *minus_b});
  if (minus_a) return Intern(kSub, {b, *minus_a});
  return Intern(kAdd, {a, b});
}

NodeId Simplifier::Mul(NodeId a, NodeId b) {
  for (int turn = 0; turn < 2; ++turn, std::swap(a, b)) {
    if (Is(b, 0) && !keeps_zeros()) return Real(0);
    if (Is(b, 1)) return a;
    if (IsNegated(a)) return Neg(Mul(Neg(a), b));
  }
  return a == b && care_ == Care::kRelaxed ? Square(a) : Intern(kMul, {a, b});
}

// The square of a magnitude needs no root, and is smooth at zero.
NodeId Simplifier::Square(NodeId a) {
  if (const auto inner = Inside(kAbs, a)) return Intern(kMul, {*inner, *inner});
  const auto tuple = Inside(kResult, a);
  if (!tuple || graph_[*tuple].opcode != kComplexAbs) return Intern(kMul, {a, a});
  const Operands z = graph_[*tuple].operands;
  const auto square = [&](NodeId part) {
    return Is(part, 0) ? Real(0) : Intern(kMul, {part, part});
  };
  const NodeId first = square(z[0]);
  return Add(first, square(z[1]));
}

NodeId Simplifier::Div(NodeId a, NodeId b) {
  if (const auto inner = Inside(kNeg, a)) return Neg(Div(*inner, b));
  if (const auto inner = Inside(kNeg, b)) return Neg(Div(a, *inner));
  if (graph_[b].opcode == kConstant && HasExactReciprocal(graph_[b].real())) {
    return Mul(a, Real(1 / graph_[b].real()));
  }
  // The reciprocal may leave the loop, and if it stays, the derivative needs it too. Outside the
  // loop a true division costs nothing, and rounds better.
  const Node quotient{.dependence =
                          static_cast<uint8_t>(graph_[a].dependence | graph_[b].dependence)};
  if (care_ == Care::kRelaxed && quotient.mixed()) return Mul(a, Intern(kDiv, {Real(1), b}));
  return Intern(kDiv, {a, b});
}

NodeId Simplifier::Not(NodeId a) {
  if (const auto inner = Inside(kNot, a)) return *inner;
  return Intern(kNot, {a});
}

NodeId Simplifier::And(NodeId a, NodeId b) {
  for (int turn = 0; turn < 2; ++turn, std::swap(a, b)) {
    if (a == b || IsBool(b, true) || IsBool(a, false) || Conjunct(a, b)) return a;
  }
  return Intern(kAnd, {a, b});
}

std::optional<NodeId> Simplifier::Conjunct(NodeId id, NodeId a) const {
  const Node& node = graph_[id];
  if (node.opcode != kAnd) return std::nullopt;
  if (node.operands[0] == a) return node.operands[1];
  return node.operands[1] == a ? std::optional(node.operands[0]) : std::nullopt;
}

// These rules rejoin the conditions that differentiation splits at each select.
NodeId Simplifier::Or(NodeId a, NodeId b) {
  for (int turn = 0; turn < 2; ++turn, std::swap(a, b)) {
    if (a == b || IsBool(b, false) || IsBool(a, true) || Conjunct(b, a)) return a;
    if (Inside(kNot, a) == b) return Bool(true);
    for (size_t k = 0; graph_[a].opcode == kAnd && k < 2; ++k) {
      const NodeId shared = graph_[a].operands[k];
      const auto rest = Conjunct(b, shared);
      if (rest && Inside(kNot, *rest) == graph_[a].operands[1 - k]) return shared;
    }
  }
  return Intern(kOr, {a, b});
}

NodeId Simplifier::Select(NodeId condition, NodeId a, NodeId b) {
  if (a == b || IsBool(condition, true)) return a;
  if (IsBool(condition, false)) return b;
  if (const auto inner = Inside(kNot, condition)) return Intern(kSelect, {*inner, b, a});
  return Intern(kSelect, {condition, a, b});
}

Graph Simplifier::Finish(std::vector<NodeId> outputs) && {
  graph_.outputs = std::move(outputs);
  return std::move(graph_);
}

}  // namespace gradwire::compiler
