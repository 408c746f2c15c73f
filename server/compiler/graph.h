// The scalar form: a graph of operations on single reals, ints and bools, operands first.
//
// Derivatives and both code generators work on this form alone. It describes a whole call at once,
// sums over events included; plan.h cuts it into the parts that run at different rates.

#pragma once

#include <bit>
#include <cstdint>
#include <span>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "server/compiler/opcodes.h"

namespace gradwire::compiler {

using NodeId = uint32_t;

inline constexpr uint64_t kAmongTotals = uint64_t{1} << 32;

// What a value depends on, beside constants and fixed parameters.
enum Dependence : uint8_t { kOnColumns = 1, kOnWeight = 2, kOnFree = 4, kOnSums = 8 };

// Where a table's entries lie in a longer array.
struct TableSlice {
  uint64_t literal() const { return std::bit_cast<uint64_t>(*this); }

  uint32_t first, size;
};

using Operands = absl::InlinedVector<NodeId, 3>;

struct Node {
  Opcode opcode;
  Type type;
  Operands operands;
  uint64_t literal = 0;
  // To be computed as written, signs of zeros included.
  bool exact = false;
  uint8_t dependence = 0;

  double real() const { return std::bit_cast<double>(literal); }
  TableSlice table() const { return std::bit_cast<TableSlice>(literal); }

  bool per_event() const { return (dependence & (kOnColumns | kOnWeight)) != 0; }
  bool event_only() const { return dependence == kOnColumns; }
  // Needed anew for each event at each point.
  bool mixed() const { return per_event() && !event_only(); }
  bool has_derivative() const {
    return (type == Type::kReal || type == Type::kTuple) && (dependence & kOnFree) != 0;
  }
};

// The length of a routine's work array.
size_t WorkWords(const Node& routine);

struct Graph {
  std::vector<Node> nodes;
  std::vector<NodeId> outputs;

  const Node& operator[](NodeId id) const { return nodes[id]; }
  NodeId size() const { return nodes.size(); }

  NodeId Append(Node node) {
    nodes.push_back(std::move(node));
    return nodes.size() - 1;
  }
};

// How often each node is read by an output, or by a node that an output needs.
std::vector<uint32_t> CountUses(const Graph& graph, std::span<const NodeId> outputs);
inline std::vector<uint32_t> CountUses(const Graph& graph) {
  return CountUses(graph, graph.outputs);
}

}  // namespace gradwire::compiler
