// Builds a graph, simplifying each node as it is made: constants fold, identities go, and equal
// nodes are shared. Every pass that makes nodes makes them here, so none leaves work for another.

#pragma once

#include <cstdint>
#include <optional>
#include <tuple>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "server/compiler/graph.h"

namespace gradwire::compiler {

// How much of the source's arithmetic a new node must keep.
enum class Care {
  // A literal zero absorbs a product and drops from a sum, a division in the event loop becomes a
  // multiplication, and later passes may fuse.
  kRelaxed,
  kRounding,  // Literal zeros still drop, but all that is left rounds as written.
  kExact,     // Every bit, the signs of zeros included.
};

class Simplifier {
 public:
  void set_care(Care care) { care_ = care; }
  Care care() const { return care_; }

  // The reference lasts only until the next node is made.
  const Node& operator[](NodeId id) const { return graph_[id]; }
  NodeId size() const { return graph_.size(); }
  const Graph& graph() const { return graph_; }

  NodeId Leaf(Opcode opcode, Type type, uint64_t literal = 0);
  NodeId Real(double value) {
    return Leaf(Opcode::kConstant, Type::kReal, std::bit_cast<uint64_t>(value));
  }
  NodeId Int(int64_t value) { return Leaf(Opcode::kConstant, Type::kInt, value); }
  NodeId Bool(bool value) { return Leaf(Opcode::kConstant, Type::kBool, value ? 1 : 0); }

  // Any operation but a leaf.
  NodeId Make(Opcode opcode, Operands operands, uint64_t literal = 0);

  NodeId Neg(NodeId a);
  NodeId Add(NodeId a, NodeId b);
  NodeId Sub(NodeId a, NodeId b) { return Add(a, Neg(b)); }
  NodeId Mul(NodeId a, NodeId b);
  NodeId Div(NodeId a, NodeId b);
  NodeId Not(NodeId a);
  NodeId And(NodeId a, NodeId b);
  NodeId Or(NodeId a, NodeId b);
  NodeId Select(NodeId condition, NodeId a, NodeId b);
  NodeId Less(NodeId a, NodeId b) { return Make(Opcode::kLess, {a, b}); }
  NodeId IsZero(NodeId a) { return Make(Opcode::kEqual, {a, Real(0)}); }
  NodeId Call(Opcode opcode, NodeId a) { return Make(opcode, {a}); }
  NodeId Result(NodeId tuple, uint64_t index) { return Make(Opcode::kResult, {tuple}, index); }
  // Always a new node.
  NodeId Hold(NodeId a) { return Make(Opcode::kHold, {a}, size()); }

  // Whether the node is the real constant `value`. The two zeros are alike here.
  bool Is(NodeId id, double value) const;
  // Whether it is a negation, or a negative constant.
  bool IsNegated(NodeId id) const;

  Graph Finish(std::vector<NodeId> outputs) &&;

 private:
  // Folds, or finds the node, or adds it.
  NodeId Intern(Opcode opcode, Operands operands, uint64_t literal = 0);
  NodeId Share(Node node);

  NodeId Square(NodeId a);
  // An entry at an index that reads no event, as the host computes it.
  NodeId Choose(Operands entries, NodeId index);

  // The operand of `id`, if it is the unary `opcode`.
  std::optional<NodeId> Inside(Opcode opcode, NodeId id) const;
  // The other operand of `id`, if it is an And with `a`.
  std::optional<NodeId> Conjunct(NodeId id, NodeId a) const;
  bool IsBool(NodeId id, bool value) const;
  bool keeps_zeros() const { return care_ == Care::kExact; }

  Graph graph_;
  absl::flat_hash_map<std::tuple<Opcode, Type, uint64_t, Operands>, NodeId> known_;
  Care care_ = Care::kRelaxed;
};

}  // namespace gradwire::compiler
