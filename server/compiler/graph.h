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

namespace gradwire::compiler {

using NodeId = uint32_t;

// Every value but a tuple is one 8-byte word, as in a Plane.
enum class Type : uint8_t { kReal, kInt, kBool, kTuple };

// clang-format off
enum class Opcode : uint8_t {
  // Leaves. The literal is a constant's bits, or an index. The last three belong to a plan.
  kConstant, kColumn, kWeight, kFree, kFixed, kProduct, kStored, kUniform, kTotal,

  kNeg, kAdd, kSub, kMul, kDiv, kMulAdd, kAbs, kCopySign, kSqrt, kFloor,
  // Calls to a maths library, under the C library's names.
  kExp, kLog, kSin, kCos, kTan, kSinh, kCosh, kTanh, kAtan, kAsin, kAcos, kLog1p, kExpm1, kErf,
  kErfc, kLgamma, kPow, kAtan2,

  kEqual, kLess, kLessEqual, kIntEqual, kIntLess, kAnd, kOr, kNot, kSelect,
  kIntAdd, kIntSub, kIntMul, kBitAnd, kBitOr, kBitXor, kShiftLeft, kShiftRight, kCountOnes,
  kReverseBits, kLeadingZeros, kTrailingZeros, kToReal, kToInt,
  kLookup,  // The literal is a TableSlice.
  kSum,     // Of its operand, over all events. The literal only keeps it apart from older ones.
  kResult,  // The real in a tuple at the literal.
  kHold,    // Its operand, marked as holds.h says. None is left in a plan.
  // A tuple: a square Block times the operands. Here and in kProduct, the literal is a place among
  // the words of the plan's blocks. For a block that the loop fills, it is kAmongTotals and a place.
  kGramTimes,

  // Compounds take and give complex numbers as pairs of reals. They stay whole until they have been
  // differentiated, since their derivatives are shorter and safer than those of their insides.
  kComplexReciprocal, kComplexDivide, kComplexAbs, kComplexSqrt, kComplexLog, kComplexTanh,
  kComplexPow,
  kSolve, kSolveAdjoint,  // Of the matrix and then the vector. The literal is the size.

  // Routines are the loops of lu.h. Each turns its operands into its results in one work array, in
  // place. The literal is the size.
  kFactor, kSubstitute, kSubstituteAdjoint,
};
// clang-format on

inline constexpr uint64_t kAmongTotals = uint64_t{1} << 32;

const char* Name(Opcode opcode);

constexpr bool IsLeaf(Opcode opcode) { return opcode <= Opcode::kTotal; }
constexpr bool IsAdditive(Opcode opcode) {
  return opcode == Opcode::kNeg || opcode == Opcode::kAdd || opcode == Opcode::kSub;
}
constexpr bool IsLibraryCall(Opcode opcode) {
  return opcode >= Opcode::kExp && opcode <= Opcode::kAtan2;
}
std::vector<Opcode> LibraryCalls();
constexpr bool IsCompound(Opcode opcode) {
  return opcode >= Opcode::kComplexReciprocal && opcode <= Opcode::kSolveAdjoint;
}
constexpr bool IsRoutine(Opcode opcode) { return opcode >= Opcode::kFactor; }

// What a value depends on, beside constants and fixed parameters.
enum Dependence : uint8_t { kOnColumns = 1, kOnWeight = 2, kOnFree = 4, kOnSums = 8 };

// Where a lookup's entries lie among the kernel's tables.
struct TableSlice {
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
