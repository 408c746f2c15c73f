// Lays a loop's body out as statements, for either emitter.
//
// A compiler's time grows faster than a function's length, so a long body is cut into pieces. Each
// is a function of its own, and the values that cross from one to another wait in scratch memory.

#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <vector>

#include "server/compiler/graph.h"

namespace gradwire::backends {

struct Statement {
  enum Kind { kValue, kArgument, kOutput } kind;
  compiler::NodeId node;
  size_t place = 0;  // Among the operands of a routine, or among the body's outputs.
};

// Leaves and a routine's results have no statement: they are read where they are needed.
inline bool IsInMemory(const compiler::Node& node) {
  return IsLeaf(node.opcode) || node.opcode == compiler::Opcode::kResult;
}

// The values that a statement reads.
std::span<const compiler::NodeId> Reads(const compiler::Graph& body, const Statement& statement);

// How a backend cuts a body. A cut costs a store and a load for each value that crosses it, so a
// body is left whole for longer than a piece is.
struct Cutting {
  size_t longest_whole, longest_piece;
  // Whether a statement is as long as it is slow to compile, or each counts as 1.
  bool weighs_statements = false;
  // A value that so many additions and multiplications give again, from words that are in memory
  // anyway, takes no scratch memory. The emitter computes it in each piece that reads it.
  int most_recomputed = 0;
};

struct LoopLayout {
  std::vector<std::vector<Statement>> pieces;  // At least one.
  // By node: its word of scratch memory if it outlives its piece, or the first of its work array.
  std::vector<std::optional<size_t>> scratch;
  size_t scratch_words = 0;
  std::vector<size_t> last_piece;  // By node: the last that reads it, after which its word is free.
};

LoopLayout LayOut(const compiler::Graph& body, Cutting cutting);

}  // namespace gradwire::backends
