#include "server/backends/cuda/loops.h"

#include <algorithm>
#include <utility>

#include "server/backends/cuda/product_jobs.h"

namespace gradwire::backends::cuda {
namespace {

constexpr int64_t kMostGridHeight = 65535;
// Bounds the pinned memory that the results of one launch take.
constexpr double kMostLaunchJobs = 512;

// For each event, in additions.
double OperationsOf(const compiler::Graph& body) {
  double operations = 1 + body.outputs.size();
  for (const compiler::Node& node : body.nodes) {
    operations += std::max(1, Info(node.opcode).cost.additions);
    if (!IsRoutine(node.opcode)) continue;
    const double side = node.literal;  // Of a complex matrix.
    operations += 4 * side * side * (node.opcode == compiler::Opcode::kFactor ? side / 3 : 1);
  }
  return operations;
}

}  // namespace

absl::Status Loops::Load(const std::string& cubin, const compiler::Plan& plan, Use use,
                         Workspace& work) {
  GW_RETURN_IF_ERROR(module_.Load(cubin));
  for (const auto& [sink, body] : LoopsOf(plan, use)) {
    GW_ASSIGN_OR_RETURN(loops_[static_cast<int>(sink)], module_.Find(LoopName(sink)));
    operations_[static_cast<int>(sink)] = OperationsOf(*body);
  }
  if (use.gives_products()) {
    for (size_t kind = 0; kind < jobs_.size(); ++kind) {
      GW_ASSIGN_OR_RETURN(jobs_[kind], module_.Find(kJobNames[kind]));
    }
  } else if (use.is_sum()) {
    GW_ASSIGN_OR_RETURN(reduce_, module_.Find(kReduceName));
  } else if (CanDraw(plan, use)) {
    GW_ASSIGN_OR_RETURN(propose_, module_.Find(kProposeName));
    GW_ASSIGN_OR_RETURN(accept_, module_.Find(kAcceptName));
  }
  GW_RETURN_IF_ERROR(work.Fill(tables_, plan.tables));
  return work.Finish();
}

// A block takes as long for one event as for one in each thread.
double Loops::Operations(Sink sink, int64_t events) const {
  return operations_[static_cast<int>(sink)] * CeilDiv(events, kThreadsPerBlock) * kThreadsPerBlock;
}

// It shapes the order of summation. Fewer than a block for each multiprocessor would end no sooner.
int64_t Loops::MostEvents(Sink sink) const {
  const auto blocks = static_cast<int64_t>(gpu_.OperationsIn(kLongestLaunch) / Operations(sink, 1));
  return std::max<int64_t>(blocks, gpu_.device().compute_units) * kThreadsPerBlock;
}

Sweep Loops::SweepOf(Sink sink, const Chunk& chunk, int64_t begin, int64_t length) const {
  const int64_t end = std::min(begin + length, chunk.events);
  return {begin, end, Blocks(sink, end - begin), chunk.columns, chunk.weights, chunk.stored};
}

Needs Loops::NeedsOf(int64_t events, size_t sweeps) const {
  const auto needs_of = [&](Sink sink, int64_t count) {
    return NeedsOfBlocks(sink, std::min(Blocks(sink, events) * count, MostBlocks(sink)));
  };
  const auto count = static_cast<int64_t>(sweeps);
  Needs needs = needs_of(Sink::kSum, count);
  needs.scratch = std::max({needs.scratch, needs_of(Sink::kResults, 1).scratch,
                            needs_of(Sink::kStore, std::max<int64_t>(count, 1)).scratch});
  return needs;
}

bool Loops::HasRoom(Sink sink, int64_t blocks, const Workspace& work) const {
  return blocks <= MostBlocks(sink) && Fits(sink, blocks, work);
}

absl::Status Loops::Write(Sink sink, const Chunk& chunk, CUdeviceptr uniforms, CUdeviceptr out,
                          Workspace& work) const {
  const int64_t length = MostEvents(sink);
  for (int64_t begin = 0; begin < chunk.events; begin += length) {
    Sweep sweep = SweepOf(sink, chunk, begin, length);
    sweep.uniforms = uniforms;
    sweep.out = out;
    GW_RETURN_IF_ERROR(Launch(sink, {sweep}, Padded(chunk.events), work));
  }
  return absl::OkStatus();
}

absl::Status Loops::Sum(Sweeps sweeps, CUdeviceptr totals, Workspace& work) const {
  sweeps.first.out = work.partials.at();
  GW_RETURN_IF_ERROR(Launch(Sink::kSum, sweeps, 0, work));
  const auto blocks = static_cast<uint64_t>(sweeps.first.blocks);
  GW_ASSIGN_OR_RETURN(
      Words arguments,
      PackArguments(kReduceFormals, {{"blocks", Role::kDimension, blocks},
                                     {"slots", Role::kDimension, slots().size()},
                                     {"sweeps", Role::kInput, sweeps.count > 1 ? sweeps.table : 0},
                                     {"partials", Role::kInput, work.partials.at()},
                                     {"totals", Role::kOutput, totals}}));
  return work.stream.Launch(reduce_, sweeps.count * slots().size(), 1, arguments);
}

size_t Loops::MostJobs(Job kind, int64_t events) const {
  const double operations = 1.0 * events * (kind == Job::kTile ? kTileSide * kTileSide : 4);
  return std::clamp(gpu_.OperationsIn(kLongestLaunch) / operations, 1.0, kMostLaunchJobs);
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

// Of one launch. Scratch memory is written and read again for every event, so a launch keeps it to
// what the cache holds. If one block on each multiprocessor is already too much for that, nothing
// is gained by having few.
int64_t Loops::MostBlocks(Sink sink) const {
  const Needs block = NeedsOfBlocks(sink, 1);
  const int64_t most = std::max<int64_t>(launch_words_ / (1 + block.Total()), 1);
  if (block.scratch == 0) return most;
  const int64_t units = gpu_.device().compute_units;
  const int64_t each = gpu_.cache_bytes() / (units * block.scratch * int64_t{sizeof(double)});
  return each > 0 ? std::min(most, each * units) : most;
}

// It fixes the order of summation, so it depends on the kernel, the events and the GPU alone.
int64_t Loops::Blocks(Sink sink, int64_t events) const {
  const int64_t resident = loops_[static_cast<int>(sink)].resident_blocks;
  return std::clamp<int64_t>(
      std::min({CeilDiv(events, kThreadsPerBlock), MostBlocks(sink), resident}), 1,
      kMostGridHeight);
}

Needs Loops::NeedsOfBlocks(Sink sink, int64_t blocks) const {
  return {.partials = sink == Sink::kSum ? std::ssize(layout_.slots) * kWarpsPerBlock * blocks : 0,
          .scratch = layout_.scratch_words[static_cast<int>(sink)] * kThreadsPerBlock * blocks};
}

bool Loops::Fits(Sink sink, int64_t blocks, const Workspace& work) const {
  const Needs needs = NeedsOfBlocks(sink, blocks);
  return std::cmp_greater_equal(work.partials.words(), needs.partials) &&
         std::cmp_greater_equal(work.scratch.words(), needs.scratch);
}

absl::Status Loops::Launch(Sink sink, const Sweeps& sweeps, uint64_t stride,
                           Workspace& work) const {
  const Sweep& first = sweeps.first;
  // A GPU would write past the end without a word.
  if (!Fits(sink, first.blocks * sweeps.count, work)) {
    return absl::InternalError("a launch on a GPU needs more memory than was set aside for it");
  }
  GW_ASSIGN_OR_RETURN(
      Words arguments,
      PackArguments(kLoopFormals,
                    {{"begin", Role::kDimension, static_cast<uint64_t>(first.begin)},
                     {"end", Role::kDimension, static_cast<uint64_t>(first.end)},
                     {"blocks", Role::kDimension, static_cast<uint64_t>(first.blocks)},
                     {"columns", Role::kInputTable, first.columns},
                     {"weights", Role::kInput, first.weights},
                     {"stored", Role::kInput, first.stored},
                     {"uniforms", Role::kInput, first.uniforms},
                     {"out", Role::kOutput, first.out},
                     {"sweeps", Role::kInput, sweeps.count > 1 ? sweeps.table : 0},
                     {"stride", Role::kDimension, stride},
                     {"tables", Role::kInput, tables_.at()},
                     {"scratch", Role::kOutput, work.scratch.at()}}));
  return work.stream.Launch(loops_[static_cast<int>(sink)], sweeps.count, first.blocks, arguments);
}

}  // namespace gradwire::backends::cuda
