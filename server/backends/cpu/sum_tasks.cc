#include "server/backends/cpu/sum_tasks.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "gradwire/status_macros.h"
#include "server/backends/cpu/tile.h"

namespace gradwire::backends::cpu {
namespace {

// The tasks of one sum. Each takes one block at `share` of the points.
struct Tasks {
  double WorkOfEach() const { return 1.0 * sum->cuts.events * sum->nodes * share; }

  CutSum* sum;
  int64_t share, shares;
  int64_t first = 0;  // Its place in the job.
};

double WorkOf(const CutSum& sum) { return 1.0 * sum.events * sum.nodes * sum.points; }

// A task takes all the points, unless that would leave threads idle.
Tasks TasksOf(CutSum& sum, double all_work, int threads) {
  const double part = WorkOf(sum) / std::max(all_work, 1.0);
  const int64_t wanted = std::max<int64_t>(1, std::lround(4 * threads * part));
  const int64_t share = CeilDiv(sum.points, CeilDiv(wanted, sum.cuts.count));
  return {&sum, share, CeilDiv(sum.points, share)};
}

absl::Status RunTask(const Tasks& tasks, int64_t task, const Cancellation& cancellation) {
  CutSum& sum = *tasks.sum;
  const int64_t block = task / tasks.shares, start = block * sum.cuts.events;
  const size_t point = task % tasks.shares * tasks.share;
  return sum.sum_block({start, std::min(sum.cuts.events, sum.events - start)}, point,
                       std::min<size_t>(tasks.share, sum.points - point),
                       sum.totals.data() + (block * sum.points + point) * sum.outputs,
                       cancellation);
}

}  // namespace

Cuts Cut(int64_t events, int64_t most_blocks) {
  const int64_t tiles = std::max<int64_t>(1, CeilDiv(CeilDiv(events, kTileEvents), most_blocks));
  return {tiles * kTileEvents, std::max<int64_t>(1, CeilDiv(events, tiles * kTileEvents))};
}

void AddPairwise(double* rows, size_t count, size_t width) {
  for (size_t step = 1; step < count; step *= 2) {
    for (size_t row = 0; row + step < count; row += 2 * step) {
      for (size_t k = 0; k < width; ++k) rows[row * width + k] += rows[(row + step) * width + k];
    }
  }
}

absl::Status RunSums(std::span<CutSum> sums, ThreadPool& pool, const Cancellation& cancellation) {
  double work = 0;
  for (const CutSum& sum : sums) work += WorkOf(sum);
  std::vector<Tasks> all;
  all.reserve(sums.size());
  for (CutSum& sum : sums) {
    sum.totals.resize(sum.cuts.count * sum.points * sum.outputs);
    all.push_back(TasksOf(sum, work, pool.threads()));
  }
  // Longest first, since a thread sizes its next run of tasks by the time that its last one took.
  std::ranges::sort(all, {},
                    [](const Tasks& tasks) { return std::pair(-tasks.WorkOfEach(), tasks.sum); });
  int64_t count = 0;
  for (Tasks& tasks : all) {
    tasks.first = count;
    count += tasks.sum->cuts.count * tasks.shares;
  }

  const bool alone = work < 2 * kLeastBlockWork;
  GW_RETURN_IF_ERROR(
      pool.ForEach(count, alone, cancellation, [&](int64_t task, const Cancellation& own) {
        const Tasks& tasks = *std::prev(std::ranges::upper_bound(all, task, {}, &Tasks::first));
        return RunTask(tasks, task - tasks.first, own);
      }));
  for (CutSum& sum : sums) AddPairwise(sum.totals.data(), sum.cuts.count, sum.points * sum.outputs);
  return absl::OkStatus();
}

}  // namespace gradwire::backends::cpu
