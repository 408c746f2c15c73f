#include "server/compiler/terms.h"

#include <algorithm>
#include <iterator>
#include <tuple>
#include <utility>

namespace gradwire::compiler {
namespace {

// Both lists keep their order.
template <typename Predicate>
Terms TakeOut(Terms& terms, Predicate predicate) {
  Terms taken;
  std::ranges::copy_if(terms, std::back_inserter(taken), predicate);
  std::erase_if(terms, predicate);
  return taken;
}

}  // namespace

SeparatedProduct TermMath::Atom(NodeId id) {
  // A longer chain of factors is left whole, which keeps the pass linear.
  constexpr int kMostFactors = 8;
  SeparatedProduct term = One();
  for (int k = 0; k < kMostFactors && g_[id].dependence != 0; ++k) {
    const Node node = g_[id];
    if (node.opcode == Opcode::kNeg) {
      term.factor = g_.Neg(term.factor);
      id = node.operands[0];
      continue;
    }
    if (node.opcode != Opcode::kMul) break;
    const size_t side = g_[node.operands[0]].dependence == 0 ? 0 : 1;
    if (g_[node.operands[side]].dependence != 0) break;
    term.factor = g_.Mul(term.factor, node.operands[side]);
    id = node.operands[1 - side];
  }
  if (g_[id].dependence == 0) {
    term.factor = g_.Mul(term.factor, id);
  } else {
    (g_[id].mixed() ? term.mixed : g_[id].per_event() ? term.event : term.free) = id;
  }
  return term;
}

bool TermMath::Separates(std::span<const SeparatedProduct> terms) const {
  return std::ranges::all_of(terms, [&](const SeparatedProduct& term) { return Separates(term); });
}

SeparatedProduct TermMath::Times(const SeparatedProduct& a, const SeparatedProduct& b) {
  return {g_.Mul(a.free, b.free), g_.Mul(a.factor, b.factor), g_.Mul(a.event, b.event),
          g_.Mul(a.mixed, b.mixed), a.fragile || b.fragile};
}

void TermMath::Scale(Terms& terms, const SeparatedProduct& by) {
  for (SeparatedProduct& term : terms) term = Times(term, by);
}

void TermMath::Negate(Terms& terms) {
  for (SeparatedProduct& term : terms) term.factor = g_.Neg(term.factor);
}

void TermMath::Mask(std::span<SeparatedProduct> terms, NodeId condition) {
  const auto side = MasksEvents(condition) ? &SeparatedProduct::event : &SeparatedProduct::free;
  for (SeparatedProduct& term : terms) term.*side = g_.Select(condition, term.*side, g_.Real(0));
}

// The terms of a group are added in the order of their nodes, and the first one's sign is taken
// out. The real and imaginary parts of a complex sum then find the same columns, however it was
// written.
void TermMath::Merge(Terms& terms, NodeId SeparatedProduct::* key,
                     NodeId SeparatedProduct::* other) {
  const Terms rest = TakeOut(
      terms, [&](const SeparatedProduct& term) { return !Separates(term) || term.fragile; });
  std::ranges::sort(terms, {}, [&](const SeparatedProduct& term) {
    return std::tuple(term.*key, term.*other, term.factor);
  });
  const auto end = terms.end();
  Terms merged;
  for (auto first = terms.begin(), last = first; first != end; first = last) {
    last = std::find_if(first, end,
                        [&](const SeparatedProduct& term) { return term.*key != *first.*key; });
    SeparatedProduct& sum = merged.emplace_back(*first);
    if (last - first == 1) continue;
    if (*first.*other == *(last - 1).*other) {
      while (++first != last) sum.factor = g_.Add(sum.factor, first->factor);
      continue;
    }
    sum.factor = g_.Real(g_.IsNegated(first->factor) ? -1 : 1);
    sum.*other = g_.Real(0);
    for (; first != last; ++first) {
      sum.*other = g_.Add(sum.*other, g_.Mul(g_.Mul(first->factor, sum.factor), *first.*other));
    }
  }
  merged.insert(merged.end(), rest.begin(), rest.end());
  terms = std::move(merged);
}

void TermMath::MergeByFree(Terms& terms) {
  Terms rest = TakeOut(terms, [&](const SeparatedProduct& term) { return !Separates(term); });
  if (rest.size() > 1) {
    SeparatedProduct sum = One();
    sum.mixed = g_.Real(0);
    for (const SeparatedProduct& term : rest) sum.mixed = g_.Add(sum.mixed, Value(term));
    rest = {sum};
  }
  terms.insert(terms.end(), rest.begin(), rest.end());
  Merge(terms, &SeparatedProduct::free, &SeparatedProduct::event);
}

void TermMath::MergeByEvent(Terms& terms) {
  Merge(terms, &SeparatedProduct::event, &SeparatedProduct::free);
}

NodeId TermMath::Value(const SeparatedProduct& term) {
  const NodeId each = g_.Mul(term.event, term.mixed);
  return g_.Mul(Coefficient(term), each);
}

NodeId TermMath::Value(Terms terms) {
  MergeByFree(terms);
  MergeByEvent(terms);
  NodeId sum = g_.Real(0);
  for (const SeparatedProduct& term : terms) sum = g_.Add(sum, Value(term));
  return sum;
}

}  // namespace gradwire::compiler
