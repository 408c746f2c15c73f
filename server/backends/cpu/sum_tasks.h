// Cuts sums into the tasks of the thread pool.
//
// Events are cut into blocks, which are the tasks, and blocks into tiles, which are the calls. A
// block is summed lane by lane, and then lanes and blocks are added pairwise. The cuts depend on
// the kernel and the number of events alone, so a sum has the same bits on any number of threads,
// and whatever other sums run beside it.

#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "server/backends/backend.h"
#include "server/backends/cpu/thread_pool.h"

namespace gradwire::backends::cpu {

inline constexpr int64_t kMostBlocks = 256;
// In nodes times events. About as long as another thread takes to wake.
inline constexpr int64_t kLeastBlockWork = 500'000;

// Into `count` blocks of so many events.
struct Cuts {
  int64_t events, count;
};

Cuts Cut(int64_t events, int64_t most_blocks);

// Adds `count` rows of `width` numbers into the first.
void AddPairwise(double* rows, size_t count, size_t width);

// One dataset at some points.
struct CutSum {
  // Writes the outputs of `count` points from `first` on, over zeros.
  using SumBlock = std::function<absl::Status(Rows block, size_t first, size_t count,
                                              double* totals, const Cancellation&)>;

  int64_t events;
  Cuts cuts;
  size_t points;
  size_t nodes, outputs;  // Of the loop.
  SumBlock sum_block;
  std::vector<double> totals;  // RunSums fills them, point after point.
};

// All their blocks are the tasks of one job, so small sums too keep every thread busy.
absl::Status RunSums(std::span<CutSum> sums, ThreadPool& pool, const Cancellation& cancellation);

}  // namespace gradwire::backends::cpu
