#include "server/backends/cuda/sum_queue.h"

#include <algorithm>

namespace gradwire::backends::cuda {
namespace {

// Every block reads its uniforms across the bus. Up to here, that beats waiting for a copy.
constexpr size_t kMostUncopiedUniforms = 32;
// In nodes times events: about a slice for a multiprocessor with 64 lanes of float64.
constexpr double kSliceWork = 100'000'000;
// The most that is queued with no other tenant about: a deadline, or a newcomer, waits for it.
constexpr double kMostQueuedSlices = 50;
// A multiprocessor with fewer is no quicker, since each thread waits for its own results.
constexpr double kLeastEvents = 256;
// Bounds the pinned memory of the uniforms and sums that are queued, unless one launch needs more.
constexpr size_t kMostQueuedWords = 256 << 10;

}  // namespace

int64_t Longest(std::span<const Addend> addends) {
  int64_t longest = 0;
  for (const Addend& addend : addends) longest = std::max(longest, addend.EventsOn(0));
  return longest;  // No other GPU has a longer one than the first.
}

absl::Status SumQueue::Add(const PlannedProgram& program, const std::deque<Loops>& loops,
                           std::span<const Addend> addends, const Points& points) {
  const int64_t longest = Longest(addends);
  const double units = loans_[0]->gpu.device().compute_units;
  const double nodes = program.plan().per_event.body.size();
  for (size_t first = 0, count = 0; first < points.count; first += count) {
    if (first > 0) GW_RETURN_IF_ERROR(Finish());  // Or a call of many points could not be stopped.
    GW_RETURN_IF_ERROR(cancellation_.Check());
    // A GPU runs what is queued to its end, so little is queued while another tenant is about.
    const bool shared = cancellation_.turn() != nullptr && cancellation_.turn()->shared();
    const double most_work = (shared ? 1 : kMostQueuedSlices) * kSliceWork * units;
    const auto passes = static_cast<size_t>(most_work / std::max(1.0, nodes * longest));
    count =
        std::clamp<size_t>(passes, 1, std::min(loops[0].MostPoints(longest), points.count - first));
    const std::vector<double> uniforms = program.EventUniforms(points, first, count);
    const size_t words = count * program.plan().total_count();

    bool has_uniforms = false;
    for (const Addend& addend : addends) {
      const double work = nodes * std::max(1.0 * addend.EventsOn(0) * count, kLeastEvents * units);
      const size_t pinned =
          uniforms_.size() + sum_words_ + words + (has_uniforms ? 0 : uniforms.size());
      if (!launches_.empty() && (shared || work_ + work > most_work || pinned > kMostQueuedWords)) {
        GW_RETURN_IF_ERROR(Finish());
        GW_RETURN_IF_ERROR(cancellation_.Check());
        has_uniforms = false;
      }
      if (!has_uniforms) {
        uniforms_.insert(uniforms_.end(), uniforms.begin(), uniforms.end());
        copies_uniforms_ |= uniforms.size() > kMostUncopiedUniforms;
        has_uniforms = true;
      }
      launches_.push_back(
          {&loops, addend, first, count, uniforms_.size() - uniforms.size(), sum_words_});
      sum_words_ += words;
      work_ += work;
    }
  }
  return absl::OkStatus();
}

// The GPUs write each chunk's sums straight to the host, which adds them in order.
absl::Status SumQueue::Finish() {
  for (size_t gpu = 0; gpu < loans_.size(); ++gpu) GW_RETURN_IF_ERROR(Start(gpu));
  GW_RETURN_IF_ERROR(FinishAll(loans_));
  for (const Launch& launch : launches_) {
    const std::span slots = launch.loops->front().slots();
    for (size_t gpu = 0; launch.addend.EventsOn(gpu) > 0; ++gpu) {
      const double* sums = loans_[gpu]->to_host.host() + launch.sums;
      for (size_t point = launch.first; point < launch.first + launch.count; ++point) {
        double* const totals = launch.addend.totals + point * slots.size();
        for (const size_t output : slots) totals[output] += *sums++;
      }
    }
  }
  launches_.clear();
  uniforms_.clear();
  copies_uniforms_ = false;
  sum_words_ = 0;
  work_ = 0;
  return absl::OkStatus();
}

// Launches share the workspace's partial sums and scratch memory, since a stream runs them in turn.
absl::Status SumQueue::Start(size_t gpu) {
  const auto runs_here = [&](const Launch& launch) { return launch.addend.EventsOn(gpu) > 0; };
  if (std::ranges::none_of(launches_, runs_here)) return absl::OkStatus();
  Workspace& work = *loans_[gpu];
  GW_RETURN_IF_ERROR(work.to_host.Reserve(sum_words_));
  GW_RETURN_IF_ERROR(work.from_host.Reserve(uniforms_.size()));
  std::ranges::copy(uniforms_, work.from_host.host());
  if (copies_uniforms_) {
    GW_RETURN_IF_ERROR(work.uniforms.Reserve(uniforms_.size()));
    GW_RETURN_IF_ERROR(
        work.stream.Upload(work.uniforms.at(), work.from_host.host(), uniforms_.size()));
  }
  const Buffer& uniforms = copies_uniforms_ ? work.uniforms : work.from_host;
  for (const Launch& launch : launches_) {
    if (!runs_here(launch)) continue;
    GW_RETURN_IF_ERROR((*launch.loops)[gpu].Sum((*launch.addend.chunks)[gpu],
                                                uniforms.at(launch.uniforms), launch.count,
                                                work.to_host.at(launch.sums), work));
  }
  return absl::OkStatus();
}

}  // namespace gradwire::backends::cuda
