#include "server/backends/cuda/loop_shape.h"

#include <algorithm>

namespace gradwire::backends::cuda {
namespace {

using compiler::Graph;
using compiler::Node;
using compiler::NodeId;
using compiler::Opcode;

constexpr Cutting kCutting{
    .longest_whole = 4500, .longest_piece = 1000, .weighs_statements = true, .most_recomputed = 6};
constexpr size_t kMostInlineCalls = 24;

// A thread has 255 registers, and a word takes two. The rest go on addresses and inside functions.
constexpr size_t kRegisterWords = 104;
// A loop that keeps more leaves a scheduler about four warps or fewer.
constexpr size_t kFewWords = 48;
constexpr size_t kLeastAccumulators = 8;
constexpr size_t kMostLiftedInRegisters = 24;
constexpr size_t kMostReadFirst = 40;
constexpr size_t kMostReadAhead = 20;

// The most words that are alive at once, uniforms apart.
size_t Pressure(const Graph& body, std::span<const Statement> statements,
                std::span<const NodeId> read_first) {
  std::vector<bool> alive(body.size());
  size_t count = 0;
  size_t most = 0;
  for (auto statement = statements.rbegin(); statement != statements.rend(); ++statement) {
    if (statement->kind == Statement::kValue && alive[statement->node]) --count;
    for (const NodeId id : Reads(body, *statement)) {
      const Opcode opcode = body[id].opcode;
      if (alive[id] || body[id].type == compiler::Type::kBool) continue;
      if (IsInMemory(body[id]) && std::ranges::count(read_first, id) == 0 &&
          opcode != Opcode::kWeight) {
        continue;
      }
      alive[id] = true;
      ++count;
    }
    most = std::max(most, count);
  }
  return most;
}

}  // namespace

LoopShape ShapeOf(const Graph& body, Sink sink) {
  LoopShape shape{.layout = LayOut(body, kCutting)};
  std::vector<Statement> statements;
  for (const auto& piece : shape.layout.pieces)
    statements.insert(statements.end(), piece.begin(), piece.end());
  const size_t calls = std::ranges::count_if(body.nodes, compiler::IsLibraryCall, &Node::opcode);
  shape.calls_out_of_line = calls > kMostInlineCalls;
  const size_t pieces = shape.layout.pieces.size();

  size_t lifted = 0;
  std::vector<NodeId> columns;
  for (NodeId id = 0; id < body.size(); ++id) {
    const Opcode opcode = body[id].opcode;
    if (opcode == Opcode::kUniform || opcode == Opcode::kColumn) ++lifted;
    if (opcode == Opcode::kStored || opcode == Opcode::kColumn) columns.push_back(id);
  }
  shape.rereads_lifted = pieces > 1 || lifted > kMostLiftedInRegisters;
  const size_t sums = sink == Sink::kSum ? body.outputs.size() : 0;
  shape.overlaps_reciprocals = Pressure(body, statements, {}) + sums > kFewWords;
  if (sink != Sink::kSum) return shape;
  if (pieces > 1) {
    shape.sums_per_accumulator = kStagedSums;
    return shape;
  }

  shape.reads_ahead = columns.size() <= kMostReadAhead;
  columns.resize(std::min(columns.size(), kMostReadFirst));
  shape.read_first = std::move(columns);

  const size_t taken = Pressure(body, statements, shape.read_first) +
                       (shape.reads_ahead ? shape.read_first.size() : 0) +
                       (shape.rereads_lifted ? 0 : lifted);
  shape.takes_all_registers = taken > kRegisterWords;
  const size_t room =
      std::max(kLeastAccumulators, kRegisterWords - std::min(taken, kRegisterWords));
  // A scatter needs the whole warp, which a loop keeps together only if it folds.
  if (std::ranges::count(body.nodes, Opcode::kScatter, &Node::opcode) > 0)
    shape.sums_per_accumulator = 2;
  while (shape.sums_per_accumulator < 32 &&
         body.outputs.size() > room * shape.sums_per_accumulator) {
    shape.sums_per_accumulator *= 2;
  }
  return shape;
}

}  // namespace gradwire::backends::cuda
