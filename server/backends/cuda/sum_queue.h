// Gathers the sweeps of any number of sums, so that those of one program share a launch and the
// host waits once for each GPU.

#pragma once

#include <deque>
#include <optional>
#include <span>
#include <vector>

#include "server/backends/cuda/placement.h"
#include "server/backends/planned_program.h"

namespace gradwire::backends::cuda {

// A round of one dataset's chunks, and that dataset's totals, point by point.
struct Addend {
  const Round* chunks;
  double* totals;
};

// For the length of one call. It keeps references to all that it is given. It runs what it has
// gathered whenever that is enough.
class SumQueue {
 public:
  SumQueue(const Loans& loans, const Cancellation& cancellation)
      : loans_(loans), cancellation_(cancellation) {}

  // Fills the stored columns of a chunk on the first GPU, before any sum that is added later.
  // `loops` are the program's, by GPU.
  absl::Status AddStore(const std::deque<Loops>& loops, const Chunk& chunk,
                        std::span<const double> uniforms);
  absl::Status Add(const PlannedProgram& program, const std::deque<Loops>& loops,
                   std::span<const Addend> addends, const Points& points);

  // Runs the rest. Only then are the totals whole.
  absl::Status Finish();

 private:
  struct Entry {
    const Loops* loops;
    size_t gpu;
    Sink sink;
    Sweep sweep;      // Without its uniforms.
    size_t uniforms;  // Where its own start.
    double* totals;   // Null unless it is a sum.
    size_t sums = 0;  // Where its GPU writes them.
  };

  // Adds the sweeps of a round's chunks at one point. `place` is where those uniforms are among the
  // queue's, or absent if they are not yet.
  absl::Status AddRound(const std::deque<Loops>& loops, Sink sink, const Addend& addend,
                        std::span<const double> uniforms, std::optional<size_t>& place);
  absl::Status Start(size_t gpu);

  const Loans& loans_;
  const Cancellation& cancellation_;
  std::vector<Entry> entries_;  // In the order in which their sums are added.
  std::vector<double> uniforms_;
  bool copies_uniforms_ = false;
  size_t pinned_words_ = 0;  // On the first GPU, as is the next.
  double operations_ = 0;
};

}  // namespace gradwire::backends::cuda
