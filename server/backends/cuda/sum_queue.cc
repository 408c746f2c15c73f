#include "server/backends/cuda/sum_queue.h"

#include <algorithm>
#include <cstring>
#include <tuple>

namespace gradwire::backends::cuda {
namespace {

// Every block reads its uniforms across the bus. Up to here, that beats waiting for a copy.
constexpr size_t kMostUncopiedUniforms = 32;
// Bounds the pinned memory of what is queued, unless one sweep needs more.
constexpr size_t kMostQueuedWords = 256 << 10;
// Every sweep of a launch gets the blocks of its longest, and leaves idle those that it does not
// need. One that needs under this part of them starts another launch.
constexpr int64_t kMostUneven = 16;
constexpr size_t kPointsAtOnce = 64;  // Whose uniforms the host computes.

}  // namespace

absl::Status SumQueue::AddStore(const std::deque<Loops>& loops, const Chunk& chunk,
                                std::span<const double> uniforms) {
  const Round round{chunk};
  std::optional<size_t> place;
  return AddRound(loops, Sink::kStore, {&round, nullptr}, uniforms, place);
}

absl::Status SumQueue::Add(const PlannedProgram& program, const std::deque<Loops>& loops,
                           std::span<const Addend> addends, const Points& points) {
  const size_t total_count = program.plan().total_count();
  if (total_count == 0) return absl::OkStatus();  // The kernel is a literal zero.
  for (size_t first = 0; first < points.count; first += kPointsAtOnce) {
    GW_RETURN_IF_ERROR(cancellation_.Check());
    const size_t count = std::min(kPointsAtOnce, points.count - first);
    const std::vector<double> all = program.EventUniforms(points, first, count);
    for (size_t k = 0; k < count; ++k) {
      const auto uniforms = std::span(all).subspan(k * (all.size() / count), all.size() / count);
      std::optional<size_t> place;
      for (const Addend& addend : addends) {
        const Addend at_point{addend.chunks, addend.totals + (first + k) * total_count};
        GW_RETURN_IF_ERROR(AddRound(loops, Sink::kSum, at_point, uniforms, place));
      }
    }
  }
  return absl::OkStatus();
}

// No other GPU has a longer chunk than the first, which alone decides how they are cut.
absl::Status SumQueue::AddRound(const std::deque<Loops>& loops, Sink sink, const Addend& addend,
                                std::span<const double> uniforms, std::optional<size_t>& place) {
  const Round& chunks = *addend.chunks;
  const int64_t length = loops[0].MostEvents(sink);
  const size_t words = kSweepWords + (sink == Sink::kSum ? loops[0].slots().size() : 0);
  for (int64_t begin = 0; begin < chunks[0].events; begin += length) {
    // A GPU runs what is queued to its end, so little is queued while another tenant is about.
    const bool shared = cancellation_.turn() != nullptr && cancellation_.turn()->shared();
    const double most = loans_[0]->gpu.OperationsIn(shared ? kSlice : kLongestLaunch);
    const double own = loops[0].Operations(sink, std::min(length, chunks[0].events - begin));
    const size_t pinned = pinned_words_ + words + uniforms_.size() + (place ? 0 : uniforms.size());
    if (!entries_.empty() && (operations_ + own > most || pinned > kMostQueuedWords)) {
      GW_RETURN_IF_ERROR(Finish());
      GW_RETURN_IF_ERROR(cancellation_.Check());
      place.reset();
    }
    const size_t start = place.value_or(uniforms_.size());
    if (!place) uniforms_.insert(uniforms_.end(), uniforms.begin(), uniforms.end());
    place = start;
    copies_uniforms_ |= uniforms.size() > kMostUncopiedUniforms;
    for (size_t gpu = 0; gpu < chunks.size() && begin < chunks[gpu].events; ++gpu) {
      Sweep sweep = loops[gpu].SweepOf(sink, chunks[gpu], begin, length);
      if (sink == Sink::kStore) sweep.out = chunks[gpu].stored;
      entries_.push_back({&loops[gpu], gpu, sink, sweep, start, addend.totals});
    }
    pinned_words_ += words;
    operations_ += own;
  }
  return absl::OkStatus();
}

// The GPUs write each sweep's sums straight to the host, which adds them in order.
absl::Status SumQueue::Finish() {
  for (size_t gpu = 0; gpu < loans_.size(); ++gpu) GW_RETURN_IF_ERROR(Start(gpu));
  GW_RETURN_IF_ERROR(FinishAll(loans_));
  for (const Entry& entry : entries_) {
    if (entry.sink != Sink::kSum) continue;
    const double* sums = loans_[entry.gpu]->to_host.host() + entry.sums;
    for (const size_t output : entry.loops->slots()) entry.totals[output] += *sums++;
  }
  entries_.clear();
  uniforms_.clear();
  copies_uniforms_ = false;
  pinned_words_ = 0;
  operations_ = 0;
  return absl::OkStatus();
}

// Launches share the workspace's partial sums and scratch memory, since a stream runs them in turn.
absl::Status SumQueue::Start(size_t gpu) {
  std::vector<Entry*> own;
  for (Entry& entry : entries_) {
    if (entry.gpu == gpu) own.push_back(&entry);
  }
  if (own.empty()) return absl::OkStatus();
  std::ranges::sort(own, {}, [](const Entry* entry) {
    return std::tuple(entry->sink == Sink::kSum, entry->loops, -entry->sweep.blocks, entry);
  });

  Workspace& work = *loans_[gpu];
  std::vector<size_t> firsts;  // Of each launch.
  size_t sum_words = 0;
  for (size_t k = 0; k < own.size(); ++k) {
    Entry& entry = *own[k];
    entry.sums = sum_words;
    if (entry.sink == Sink::kSum) sum_words += entry.loops->slots().size();
    const auto joins = [&](const Entry& first, int64_t count) {
      return first.loops == entry.loops && first.sink == entry.sink &&
             first.sweep.blocks <= kMostUneven * entry.sweep.blocks &&
             entry.loops->HasRoom(entry.sink, count * first.sweep.blocks, work);
    };
    if (k == 0 || !joins(*own[firsts.back()], k + 1 - firsts.back())) firsts.push_back(k);
  }

  // The uniforms, and after them the sweeps if any launch has several.
  const size_t table_words = firsts.size() < own.size() ? own.size() * kSweepWords : 0;
  const size_t words = uniforms_.size() + table_words;
  const bool copies = copies_uniforms_ || table_words > 0;
  GW_RETURN_IF_ERROR(work.to_host.Reserve(sum_words));
  GW_RETURN_IF_ERROR(work.from_host.Reserve(words));
  if (copies) GW_RETURN_IF_ERROR(work.uniforms.Reserve(words));
  const Buffer& sent = copies ? work.uniforms : work.from_host;
  std::ranges::copy(uniforms_, work.from_host.host());
  for (size_t k = 0; k < own.size(); ++k) {
    own[k]->sweep.uniforms = sent.at(own[k]->uniforms);
    if (table_words == 0) continue;
    std::memcpy(work.from_host.host() + uniforms_.size() + k * kSweepWords, &own[k]->sweep,
                sizeof(Sweep));
  }
  if (copies) GW_RETURN_IF_ERROR(work.stream.Upload(sent.at(), work.from_host.host(), words));

  firsts.push_back(own.size());
  for (size_t k = 0; k + 1 < firsts.size(); ++k) {
    const Entry& first = *own[firsts[k]];
    const Sweeps sweeps{first.sweep, firsts[k + 1] - firsts[k],
                        sent.at(uniforms_.size() + firsts[k] * kSweepWords)};
    GW_RETURN_IF_ERROR(first.sink == Sink::kSum
                           ? first.loops->Sum(sweeps, work.to_host.at(first.sums), work)
                           : first.loops->Launch(first.sink, sweeps, 0, work));
  }
  return absl::OkStatus();
}

}  // namespace gradwire::backends::cuda
