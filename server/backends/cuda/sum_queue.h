// Gathers the launches of any number of sums, so that the host waits once for each GPU.

#pragma once

#include <deque>
#include <span>
#include <vector>

#include "server/backends/cuda/placement.h"
#include "server/backends/planned_program.h"

namespace gradwire::backends::cuda {

// A round of one dataset's chunks, and that dataset's totals, point by point.
struct Addend {
  int64_t EventsOn(size_t gpu) const { return gpu < chunks->size() ? (*chunks)[gpu].events : 0; }

  const Round* chunks;
  double* totals;
};

// The most events in any of their chunks.
int64_t Longest(std::span<const Addend> addends);

// For the length of one call. It keeps references to all that it is given.
class SumQueue {
 public:
  SumQueue(const Loans& loans, const Cancellation& cancellation)
      : loans_(loans), cancellation_(cancellation) {}

  // `loops` are the program's, by GPU. It runs what it has gathered whenever that is enough.
  absl::Status Add(const PlannedProgram& program, const std::deque<Loops>& loops,
                   std::span<const Addend> addends, const Points& points);

  // Runs the rest. Only then are the totals whole.
  absl::Status Finish();

 private:
  struct Launch {
    const std::deque<Loops>* loops;
    Addend addend;
    size_t first, count;    // Of the points.
    size_t uniforms, sums;  // Where its own start.
  };

  absl::Status Start(size_t gpu);

  const Loans& loans_;
  const Cancellation& cancellation_;
  std::vector<Launch> launches_;
  std::vector<double> uniforms_;
  bool copies_uniforms_ = false;
  size_t sum_words_ = 0;
  double work_ = 0;  // In nodes times events, on the first GPU.
};

}  // namespace gradwire::backends::cuda
