#include "server/backends/loop_layout.h"

#include <algorithm>
#include <utility>

namespace gradwire::backends {
namespace {

using compiler::Graph;
using compiler::NodeId;

std::vector<Statement> StatementsOf(const Graph& body) {
  std::vector<std::vector<size_t>> places(body.size());
  for (size_t k = 0; k < body.outputs.size(); ++k) places[body.outputs[k]].push_back(k);
  std::vector<Statement> statements;
  for (NodeId id = 0; id < body.size(); ++id) {
    for (size_t k = 0; IsRoutine(body[id].opcode) && k < body[id].operands.size(); ++k) {
      statements.push_back({Statement::kArgument, id, k});
    }
    if (!IsInMemory(body[id])) statements.push_back({Statement::kValue, id});
    if (body[id].opcode == compiler::Opcode::kScatter) continue;  // It adds to its bins itself.
    for (const size_t place : places[id]) statements.push_back({Statement::kOutput, id, place});
  }
  return statements;
}

// Into pieces of equal length.
std::vector<std::vector<Statement>> Cut(const Graph& body, Cutting cutting) {
  const auto length = [&](const Statement& statement) -> size_t {
    if (!cutting.weighs_statements || statement.kind == Statement::kArgument) return 1;
    return statement.kind == Statement::kOutput
               ? 3
               : Info(body[statement.node].opcode).cost.compilation;
  };
  const std::vector<Statement> statements = StatementsOf(body);
  size_t total = 0;
  for (const Statement& statement : statements) total += length(statement);
  if (total <= cutting.longest_whole) return {statements};

  std::vector<std::vector<Statement>> pieces(1 + (total - 1) / cutting.longest_piece);
  size_t before = 0;
  for (const Statement& statement : statements) {
    pieces[before * pieces.size() / total].push_back(statement);
    before += length(statement);
  }
  return pieces;
}

// Whether a value can be had in `piece` for at most so many operations, which it counts down.
bool CanRecompute(const Graph& body, const LoopLayout& layout, NodeId id, size_t piece,
                  int& operations) {
  using enum compiler::Opcode;
  const compiler::Node& node = body[id];
  if (IsInMemory(node) || (layout.scratch[id] && layout.last_piece[id] >= piece)) return true;
  if (node.opcode == kAdd || node.opcode == kSub || node.opcode == kMul || node.opcode == kMulAdd) {
    if (operations == 0) return false;
    --operations;
  } else if (node.opcode != kNeg || body[node.operands[0]].opcode == kNeg) {
    return false;  // A lone negation is free, as a part of the instruction that reads it.
  }
  return std::ranges::all_of(node.operands, [&](NodeId operand) {
    return CanRecompute(body, layout, operand, piece, operations);
  });
}

}  // namespace

std::span<const NodeId> Reads(const Graph& body, const Statement& statement) {
  const compiler::Node& node = body[statement.node];
  if (statement.kind == Statement::kOutput) return {&statement.node, 1};
  if (statement.kind == Statement::kArgument) return {&node.operands[statement.place], 1};
  return IsRoutine(node.opcode) ? std::span<const NodeId>() : node.operands;
}

LoopLayout LayOut(const Graph& body, Cutting cutting) {
  LoopLayout layout{Cut(body, cutting), std::vector<std::optional<size_t>>(body.size())};
  size_t& words = layout.scratch_words;
  std::vector<size_t>& last_piece = layout.last_piece;
  last_piece.resize(body.size());
  for (size_t piece = 0; piece < layout.pieces.size(); ++piece) {
    for (const Statement& statement : layout.pieces[piece]) {
      for (const NodeId id : Reads(body, statement)) last_piece[id] = piece;
    }
  }
  // Work arrays come first, and are never reused.
  for (NodeId id = 0; id < body.size(); ++id) {
    if (IsRoutine(body[id].opcode))
      layout.scratch[id] = std::exchange(words, words + WorkWords(body[id]));
  }
  std::vector<size_t> unused;
  std::vector<std::vector<size_t>> freed_after(layout.pieces.size());
  for (size_t piece = 0; piece < layout.pieces.size(); ++piece) {
    for (const auto& [kind, id, place] : layout.pieces[piece]) {
      if (kind != Statement::kValue || last_piece[id] <= piece) continue;
      int operations = cutting.most_recomputed;
      if (operations > 0 && CanRecompute(body, layout, id, last_piece[id], operations)) continue;
      if (unused.empty()) unused.push_back(words++);
      layout.scratch[id] = freed_after[last_piece[id]].emplace_back(unused.back());
      unused.pop_back();
    }
    unused.insert(unused.end(), freed_after[piece].begin(), freed_after[piece].end());
  }
  return layout;
}

}  // namespace gradwire::backends
