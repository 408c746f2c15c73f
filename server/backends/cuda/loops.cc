#include "server/backends/cuda/loops.h"

#include <algorithm>
#include <utility>

#include "server/backends/cuda/product_jobs.h"

namespace gradwire::backends::cuda {
namespace {

// A call can be cancelled only between launches.
constexpr int64_t kMostLaunchPoints = 64;
constexpr int64_t kMostGridHeight = 65535;

}  // namespace

absl::Status Loops::Load(const std::string& cubin, const compiler::Plan& plan, Use use,
                         Workspace& work) {
  GW_RETURN_IF_ERROR(module_.Load(cubin));
  for (const auto& [sink, body] : LoopsOf(plan, use)) {
    GW_ASSIGN_OR_RETURN(loops_[static_cast<int>(sink)], module_.Find(LoopName(sink)));
  }
  if (use.gives_products()) {
    for (size_t kind = 0; kind < jobs_.size(); ++kind) {
      GW_ASSIGN_OR_RETURN(jobs_[kind], module_.Find(kJobNames[kind]));
    }
  } else if (use.is_sum()) {
    GW_ASSIGN_OR_RETURN(reduce_, module_.Find(kReduceName));
  }
  GW_RETURN_IF_ERROR(work.Fill(tables_, plan.tables));
  return work.Finish();
}

Needs Loops::NeedsOf(int64_t events, size_t points) const {
  // Fewer events may take more points, and so fill a launch more tightly.
  const int64_t summing =
      std::min(Blocks(Sink::kSum, events) * std::min<int64_t>(points, kMostLaunchPoints),
               std::max<int64_t>(1, launch_words_ / WordsPerBlock()));
  Needs needs = NeedsOfBlocks(Sink::kSum, summing);
  for (const Sink sink : {Sink::kResults, Sink::kStore}) {
    needs.scratch = std::max(needs.scratch, NeedsOfBlocks(sink, Blocks(sink, events)).scratch);
  }
  return needs;
}

absl::Status Loops::Write(Sink sink, const Chunk& chunk, CUdeviceptr uniforms, CUdeviceptr out,
                          Workspace& work) const {
  return Launch(sink, chunk, uniforms, 1, out, work);
}

size_t Loops::MostPoints(int64_t events) const {
  return std::clamp<int64_t>(launch_words_ / (Blocks(Sink::kSum, events) * WordsPerBlock()), 1,
                             kMostLaunchPoints);
}

absl::Status Loops::Sum(const Chunk& chunk, CUdeviceptr uniforms, size_t points, CUdeviceptr totals,
                        Workspace& work) const {
  const size_t sums = points * layout_.slots.size();
  if (sums == 0) return absl::OkStatus();  // The kernel is a literal zero.
  const uint64_t warps = Blocks(Sink::kSum, chunk.events) * kWarpsPerBlock;
  GW_RETURN_IF_ERROR(Launch(Sink::kSum, chunk, uniforms, points, work.partials.at(), work));
  GW_ASSIGN_OR_RETURN(Words arguments,
                      PackArguments(kReduceFormals, {{"warps", Role::kDimension, warps},
                                                     {"partials", Role::kInput, work.partials.at()},
                                                     {"totals", Role::kOutput, totals}}));
  return work.stream.Launch(reduce_, sums, 1, arguments);
}

int64_t Loops::BlocksPerJob(Job kind, size_t jobs, int64_t events) const {
  // With fewer, the host would spend longer adding a block's result than the GPU making it.
  constexpr int64_t kLeastEvents = 2048;
  const int64_t resident = jobs_[static_cast<int>(kind)].resident_blocks;
  return std::clamp<int64_t>(resident / jobs, 1, CeilDiv(events, kLeastEvents));
}

absl::Status Loops::Multiply(Job kind, size_t jobs, const Chunk& chunk, bool squares_weights,
                             Workspace& work) const {
  const int64_t blocks = BlocksPerJob(kind, jobs, chunk.events);
  GW_RETURN_IF_ERROR(work.to_host.Reserve(jobs * blocks * ProductJobs::ResultWords(kind)));
  const auto events = static_cast<uint64_t>(chunk.events);
  const auto stride = static_cast<uint64_t>(Padded(chunk.events));
  GW_ASSIGN_OR_RETURN(Words arguments,
                      PackArguments(kJobFormals, {{"events", Role::kDimension, events},
                                                  {"stride", Role::kDimension, stride},
                                                  {"squared", Role::kDimension, squares_weights},
                                                  {"weights", Role::kInput, chunk.weights},
                                                  {"values", Role::kInput, work.out.at()},
                                                  {"jobs", Role::kInput, work.jobs.at()},
                                                  {"out", Role::kOutput, work.to_host.at()}}));
  return work.stream.Launch(jobs_[static_cast<int>(kind)], jobs, blocks, arguments);
}

int64_t Loops::WordsPerBlock() const {
  return 1 + layout_.scratch_words * kThreadsPerBlock + layout_.slots.size() * kWarpsPerBlock;
}

// It fixes the order of summation, so it depends on the kernel, the events and the GPU alone.
int64_t Loops::Blocks(Sink sink, int64_t events) const {
  const int64_t resident = loops_[static_cast<int>(sink)].resident_blocks;
  return std::clamp<int64_t>(
      std::min({CeilDiv(events, kThreadsPerBlock), launch_words_ / WordsPerBlock(), resident}), 1,
      kMostGridHeight);
}

Needs Loops::NeedsOfBlocks(Sink sink, int64_t blocks) const {
  return {.partials = sink == Sink::kSum ? std::ssize(layout_.slots) * kWarpsPerBlock * blocks : 0,
          .scratch = static_cast<int64_t>(layout_.scratch_words) * kThreadsPerBlock * blocks};
}

absl::Status Loops::Launch(Sink sink, const Chunk& chunk, CUdeviceptr uniforms, size_t points,
                           CUdeviceptr out, Workspace& work) const {
  const int64_t blocks = Blocks(sink, chunk.events);
  // A GPU would write past the end without a word.
  const Needs needs = NeedsOfBlocks(sink, blocks * points);
  if (std::cmp_less(work.partials.words(), needs.partials) ||
      std::cmp_less(work.scratch.words(), needs.scratch)) {
    return absl::InternalError("a launch on a GPU needs more memory than was set aside for it");
  }
  const auto events = static_cast<uint64_t>(chunk.events);
  const auto stride = static_cast<uint64_t>(Padded(chunk.events));
  GW_ASSIGN_OR_RETURN(Words arguments,
                      PackArguments(kLoopFormals, {{"events", Role::kDimension, events},
                                                   {"stride", Role::kDimension, stride},
                                                   {"columns", Role::kInputTable, chunk.columns},
                                                   {"weights", Role::kInput, chunk.weights},
                                                   {"stored", Role::kInput, chunk.stored},
                                                   {"uniforms", Role::kInput, uniforms},
                                                   {"tables", Role::kInput, tables_.at()},
                                                   {"out", Role::kOutput, out},
                                                   {"scratch", Role::kOutput, work.scratch.at()}}));
  return work.stream.Launch(loops_[static_cast<int>(sink)], points, blocks, arguments);
}

}  // namespace gradwire::backends::cuda
