// Sums of products whose factors are sorted by what they depend on.

#pragma once

#include <span>
#include <vector>

#include "server/compiler/simplifier.h"

namespace gradwire::compiler {

// free * factor * event * mixed. A slot with nothing in it holds the constant 1.
struct SeparatedProduct {
  NodeId free;    // Reads free parameters, and no event.
  NodeId factor;  // Reads neither. It carries the sign.
  NodeId event;   // Reads no free parameter.
  NodeId mixed;   // Whatever did not separate.
  // It may cancel against another by more than the source's arithmetic would have. Such a term is
  // never merged, so that an estimate of the cancellation sees it whole.
  bool fragile = false;
};

using Terms = std::vector<SeparatedProduct>;

class TermMath {
 public:
  explicit TermMath(Simplifier& graph) : g_(graph), one_(graph.Real(1)) {}

  SeparatedProduct One() const { return {one_, one_, one_, one_}; }
  // The node in the slot where it belongs, less its sign and its constant factors.
  SeparatedProduct Atom(NodeId id);

  bool Separates(const SeparatedProduct& term) const { return term.mixed == one_; }
  bool Separates(std::span<const SeparatedProduct> terms) const;

  SeparatedProduct Times(const SeparatedProduct& a, const SeparatedProduct& b);
  void Scale(Terms& terms, const SeparatedProduct& by);
  void Negate(Terms& terms);
  // Makes the terms zero where `condition` fails. It must read only one side, events or parameters.
  void Mask(std::span<SeparatedProduct> terms, NodeId condition);

  bool MasksEvents(NodeId condition) const { return (g_[condition].dependence & kOnFree) == 0; }

  // a*x + a*y becomes a*(x + y). What does not separate becomes one term.
  void MergeByFree(Terms& terms);
  // a*x + b*x becomes (a + b)*x.
  void MergeByEvent(Terms& terms);

  NodeId Coefficient(const SeparatedProduct& term) { return g_.Mul(term.free, term.factor); }
  NodeId Value(const SeparatedProduct& term);
  NodeId Value(Terms terms);

 private:
  void Merge(Terms& terms, NodeId SeparatedProduct::* key, NodeId SeparatedProduct::* other);

  Simplifier& g_;
  const NodeId one_;
};

}  // namespace gradwire::compiler
