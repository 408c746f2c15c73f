// Decides how a loop's body is laid onto a GPU's threads, whose registers are few.

#pragma once

#include <cstddef>
#include <vector>

#include "server/backends/loop_layout.h"
#include "server/backends/planned_program.h"

namespace gradwire::backends::cuda {

// The pieces of a long loop leave their addends in shared memory, so many at a time.
inline constexpr size_t kStagedSums = 16;

struct LoopShape {
  LoopLayout layout;
  // Whether there are too many library calls to give each its own copy of the function.
  bool calls_out_of_line = false;
  // Whether so few threads fit that they cannot hide each other's waits. A reciprocal with no
  // branch then repays its two further multiplications.
  bool overlaps_reciprocals = false;
  // This many sums share one accumulator, each on lanes of its own. A power of two, at most 32.
  size_t sums_per_accumulator = 1;
  // Whether there are too many uniforms and column addresses to leave in registers.
  bool rereads_lifted = false;
  // The columns, stored or not, that are read before any arithmetic so that their waits overlap.
  std::vector<compiler::NodeId> read_first;
  // Whether those are read a whole event early.
  bool reads_ahead = false;
  // Left to choose for a loop that must spill, the compiler may give it 32 and spill twice as much.
  bool takes_all_registers = false;
};

LoopShape ShapeOf(const compiler::Graph& body, Sink sink);

}  // namespace gradwire::backends::cuda
