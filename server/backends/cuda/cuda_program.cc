#include "server/backends/cuda/cuda_program.h"

#include <algorithm>
#include <atomic>
#include <deque>
#include <map>
#include <set>
#include <utility>

#include "server/backends/cuda/drawing.h"
#include "server/backends/cuda/placement.h"
#include "server/backends/cuda/product_jobs.h"
#include "server/backends/cuda/sum_queue.h"

namespace gradwire::backends::cuda {
namespace {

// Evaluate's inputs and results pass through pinned memory in slices of about this many words.
constexpr int64_t kSliceWords = 64 << 10;
constexpr int64_t kLeastSliceRows = 256;

class CudaProgram : public PlannedProgram {
 public:
  CudaProgram(std::shared_ptr<const compiler::Plan> plan, Use use, Layout layout, const Gpus& gpus)
      : PlannedProgram(std::move(plan)), use_(use), layout_(std::move(layout)), gpus_(gpus) {}

  absl::Status Load(const std::string& cubin) {
    GW_ASSIGN_OR_RETURN(const Loans loans, BorrowAll(gpus_, gpus_.size(), {}, {}));
    for (size_t gpu = 0; gpu < gpus_.size(); ++gpu) {
      Loops& loops = loops_.emplace_back(*gpus_[gpu], layout_);
      GW_RETURN_IF_ERROR(loops.Load(cubin, plan(), use_, *loans[gpu]));
    }
    return absl::OkStatus();
  }

  // The kernel reads and writes pinned memory itself, so the bus is busy while it computes. Two
  // workspaces take turns, so that meanwhile the host fills or empties the other.
  absl::Status Evaluate(const Events& events, Rows rows, Point point,
                        std::span<double* const> results,
                        const Cancellation& cancellation) const override {
    const size_t gpu = evaluations_++ % gpus_.size();
    const std::vector<double> uniforms = EventUniforms({1, point.free, point.fixed}, 0, 1);
    const int64_t words = events.planes.size() + results.size();
    const int64_t size = Padded(std::max(kLeastSliceRows, kSliceWords / words));
    const int64_t slices = CeilDiv(rows.count, size);
    const auto length = [&](int64_t slice) { return std::min(size, rows.count - slice * size); };

    Loans loans;
    GW_RETURN_IF_ERROR(gpus_[gpu]->Lend(loops_[gpu].NeedsOf(length(0), 0),
                                        std::min<int64_t>(slices, 2), cancellation, loans));
    for (const auto& work : loans) GW_RETURN_IF_ERROR(work->Fill(work->uniforms, uniforms));
    for (int64_t slice = 0; slice <= slices; ++slice) {
      if (slice < slices) {
        GW_RETURN_IF_ERROR(QueueSlice(events, {rows.first + slice * size, length(slice)},
                                      loops_[gpu], *loans[slice % 2]));
      }
      if (slice == 0) continue;
      Workspace& work = *loans[(slice - 1) % 2];
      GW_RETURN_IF_ERROR(work.Finish());
      const int64_t count = length(slice - 1);
      for (size_t k = 0; k < results.size(); ++k) {
        std::copy_n(work.to_host.host() + k * Padded(count), count,
                    results[k] + (slice - 1) * size);
      }
    }
    return absl::OkStatus();
  }

  absl::Status Draw(Draws& draws, Point point, const Cancellation& cancellation) const override {
    if (!CanDraw(plan(), use_)) return absl::OkStatus();
    const size_t gpu = evaluations_++ % gpus_.size();
    return DrawSamples(draws, loops_[gpu], EventUniforms({1, point.free, point.fixed}, 0, 1),
                       *gpus_[gpu], cancellation);
  }

  // Planes that programs share count for each of them, which errs on the safe side.
  uint64_t StoredBytes(const Events& events) const override {
    if (use_.gives_products()) return 0;  // They are asked for once, so their events pass through.
    return PlacementOf(events).Bytes();
  }

  absl::StatusOr<std::shared_ptr<const StoredColumns>> Store(
      const Events& events, std::span<const double> fixed,
      const Cancellation& cancellation) const override {
    return PlacementOf(events).Keep(fixed, cancellation);
  }

  uint64_t WorkingBytes(const Events& /*events*/, size_t points) const override {
    const uint64_t words =
        use_.gives_products() ? compiler::Words(plan().blocks) : points * plan().total_count();
    return words * sizeof(double);
  }

  absl::StatusOr<std::vector<double>> Sum(const Events& events, const StoredColumns* stored,
                                          const Points& points,
                                          const Cancellation& cancellation) const override {
    PassPart part{this, points, {{&events, stored, points.products}}};
    GW_RETURN_IF_ERROR(SumInOnePass({&part, 1}, gpus_, cancellation));
    return std::move(part.inputs[0].results);
  }

  absl::StatusOr<std::vector<double>> Products(const Events& events,
                                               const StoredColumns* /*stored*/, Point point,
                                               const Cancellation& cancellation) const override {
    const ProductJobs jobs(plan().blocks);
    const std::vector<double> uniforms = EventUniforms({1, point.free, point.fixed}, 0, 1);
    std::vector<double> words(compiler::Words(plan().blocks));
    const auto add = [&](const Round& chunks, const Loans& loans) -> absl::Status {
      for (size_t gpu = 0; gpu < chunks.size() && chunks[gpu].events > 0; ++gpu) {
        Workspace& work = *loans[gpu];
        GW_RETURN_IF_ERROR(work.Fill(work.uniforms, uniforms));
        GW_RETURN_IF_ERROR(loops_[gpu].Write(Sink::kResults, chunks[gpu], work.uniforms.at(),
                                             work.out.at(), work));
      }
      for (const Job kind : {Job::kPair, Job::kTile}) {
        const size_t most = loops_[0].MostJobs(kind, chunks[0].events);
        for (size_t first = 0; first < jobs.count(kind); first += most) {
          GW_RETURN_IF_ERROR(cancellation.Check());
          GW_RETURN_IF_ERROR(AddProducts(chunks, loans, jobs, kind, first, words.data()));
        }
      }
      return FinishAll(loans);
    };
    GW_RETURN_IF_ERROR(PlacementOf(events).PassThrough(point.fixed, 0, cancellation, add));
    return words;
  }

  const std::deque<Loops>& loops() const { return loops_; }

  // Adds events that are not resident to `totals`. The caller must hold no loan.
  absl::Status SumInPassing(const Events& events, const Points& points, double* totals,
                            const Cancellation& cancellation) const {
    const auto add = [&](const Round& chunks, const Loans& loans) -> absl::Status {
      const Addend addend{&chunks, totals};
      SumQueue queue(loans, cancellation);
      GW_RETURN_IF_ERROR(queue.Add(*this, loops_, {&addend, 1}, points));
      return queue.Finish();
    };
    return PlacementOf(events).PassThrough(points.fixed, points.count, cancellation, add);
  }

 private:
  Placement PlacementOf(const Events& events) const {
    return {gpus_, loops_, plan(), events, use_.gives_products() ? output_count() : 0};
  }

  absl::Status QueueSlice(const Events& events, Rows rows, const Loops& loops,
                          Workspace& work) const {
    const int64_t stride = Padded(rows.count);
    const size_t planes = events.planes.size();
    GW_RETURN_IF_ERROR(work.from_host.Reserve(planes * stride));
    GW_RETURN_IF_ERROR(work.to_host.Reserve(output_count() * stride));
    std::vector<CUdeviceptr> columns(planes);
    for (size_t k = 0; k < planes; ++k) {
      std::copy_n(events.planes[k]->data() + rows.first, rows.count,
                  work.from_host.host() + k * stride);
      columns[k] = work.from_host.at(k * stride);
    }
    GW_RETURN_IF_ERROR(work.Fill(work.columns, std::move(columns)));
    return loops.Write(Sink::kResults, {rows.count, work.columns.at()}, work.uniforms.at(),
                       work.to_host.at(), work);
  }

  absl::Status AddProducts(const Round& chunks, const Loans& loans, const ProductJobs& jobs,
                           Job kind, size_t first, double* words) const {
    const size_t count =
        std::min(loops_[0].MostJobs(kind, chunks[0].events), jobs.count(kind) - first);
    for (size_t gpu = 0; gpu < chunks.size() && chunks[gpu].events > 0; ++gpu) {
      Workspace& work = *loans[gpu];
      GW_RETURN_IF_ERROR(work.Fill(work.jobs, jobs.Describe(kind, first, count)));
      GW_RETURN_IF_ERROR(
          loops_[gpu].Multiply(kind, count, chunks[gpu], plan().squares_weights, work));
    }
    GW_RETURN_IF_ERROR(FinishAll(loans));
    for (size_t gpu = 0; gpu < chunks.size() && chunks[gpu].events > 0; ++gpu) {
      const size_t blocks = loops_[gpu].BlocksPerJob(kind, count, chunks[gpu].events);
      for (size_t k = 0; k < count * blocks; ++k) {
        jobs.Add(kind, first + k / blocks,
                 loans[gpu]->to_host.host() + k * ProductJobs::ResultWords(kind), words);
      }
    }
    return absl::OkStatus();
  }

  const Use use_;
  const Layout layout_;
  const Gpus& gpus_;
  std::deque<Loops> loops_;  // By GPU.
  mutable std::atomic<size_t> evaluations_ = 0;
};

// One part of a pass.
struct PartSums {
  explicit PartSums(PassPart& part)
      : program(static_cast<const CudaProgram&>(*part.program)),
        part(part),
        totals(part.inputs.size() * words()) {}

  size_t words() const { return part.points.count * program.plan().total_count(); }
  double* TotalsOf(size_t input) { return totals.data() + input * words(); }

  const CudaProgram& program;
  PassPart& part;
  std::vector<double> totals;
  std::vector<Addend> resident;
  std::vector<const PassInput*> to_fill;
};

// The empty datasets that one pass fills. Unless it succeeds, they are left for another.
class Filling {
 public:
  Filling() = default;
  Filling(const Filling&) = delete;
  Filling& operator=(const Filling&) = delete;
  ~Filling() { End(Resident::State::kEmpty); }

  // Whether this pass is now to fill it.
  bool Claim(const Resident& resident) {
    auto empty = Resident::State::kEmpty;
    if (resident.state != empty) return false;
    claimed_.insert(&resident);  // First, since it may throw.
    if (resident.state.compare_exchange_strong(empty, Resident::State::kBeingFilled)) return true;
    claimed_.erase(&resident);
    return false;
  }
  bool MayRead(const Resident& resident) const {
    return resident.state == Resident::State::kFull || claimed_.contains(&resident);
  }
  void End(Resident::State state) {
    for (const Resident* resident : std::exchange(claimed_, {})) resident->state = state;
  }

 private:
  std::set<const Resident*> claimed_;
};

// For the largest launch that the sweeps of one program could share.
Needs NeedsOf(std::span<const PartSums> all) {
  struct Load {
    int64_t longest = 0;
    size_t sweeps = 0;
  };
  std::map<const CudaProgram*, Load> loads;
  for (const PartSums& sums : all) {
    for (const Addend& addend : sums.resident) {
      Load& load = loads[&sums.program];
      load.longest = std::max(load.longest, addend.chunks->front().events);
      load.sweeps += sums.part.points.count;
    }
  }
  Needs needs;
  for (const auto& [program, load] : loads) {
    const Needs own = program->loops()[0].NeedsOf(load.longest, load.sweeps);
    needs.partials = std::max(needs.partials, own.partials);
    needs.scratch = std::max(needs.scratch, own.scratch);
  }
  return needs;
}

absl::Status SumResident(std::span<const PartSums> all, const Gpus& gpus,
                         const Cancellation& cancellation) {
  size_t used = 0;
  for (const PartSums& sums : all) {
    for (const Addend& addend : sums.resident) used = std::max(used, addend.chunks->size());
  }
  if (used == 0) return absl::OkStatus();
  GW_ASSIGN_OR_RETURN(const Loans loans, BorrowAll(gpus, used, NeedsOf(all), cancellation));
  SumQueue queue(loans, cancellation);
  for (const PartSums& sums : all) {
    for (const PassInput* input : sums.to_fill) {
      GW_RETURN_IF_ERROR(cancellation.Check());
      const auto& resident = static_cast<const Resident&>(*input->stored);
      GW_RETURN_IF_ERROR(resident.Upload(*input->events, *loans[0]));
      if (sums.program.plan().stored_count() == 0) continue;
      GW_RETURN_IF_ERROR(queue.AddStore(sums.program.loops(), resident.rounds[0][0],
                                        sums.program.StoreUniforms(sums.part.points.fixed)));
    }
  }
  for (const PartSums& sums : all) {
    if (sums.resident.empty()) continue;
    GW_RETURN_IF_ERROR(
        queue.Add(sums.program, sums.program.loops(), sums.resident, sums.part.points));
  }
  return queue.Finish();
}

}  // namespace

// The chunks of all resident inputs are queued together. Other inputs pass through in turn, as
// does one that another call is still filling.
absl::Status SumInOnePass(std::span<PassPart> parts, const Gpus& gpus,
                          const Cancellation& cancellation) {
  std::vector<PartSums> all(parts.begin(), parts.end());
  Filling filling;
  for (PartSums& sums : all) {
    for (size_t k = 0; k < sums.part.inputs.size(); ++k) {
      const PassInput& input = sums.part.inputs[k];
      const auto* resident = static_cast<const Resident*>(input.stored);
      if (resident != nullptr && filling.Claim(*resident)) sums.to_fill.push_back(&input);
      if (resident == nullptr || !filling.MayRead(*resident)) {
        GW_RETURN_IF_ERROR(sums.program.SumInPassing(*input.events, sums.part.points,
                                                     sums.TotalsOf(k), cancellation));
        continue;
      }
      for (const Round& chunks : resident->rounds) {
        sums.resident.push_back({&chunks, sums.TotalsOf(k)});
      }
    }
  }
  GW_RETURN_IF_ERROR(SumResident(all, gpus, cancellation));
  filling.End(Resident::State::kFull);
  for (PartSums& sums : all) {
    GW_RETURN_IF_ERROR(cancellation.Check());
    const Points& points = sums.part.points;
    for (size_t k = 0; k < sums.part.inputs.size(); ++k) {
      GW_RETURN_IF_ERROR(sums.program.AppendResults(points, 0, points.count, sums.TotalsOf(k),
                                                    sums.part.inputs[k], cancellation));
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<std::shared_ptr<const Program>> MakeCudaProgram(
    std::shared_ptr<const compiler::Plan> plan, Use use, const std::string& cubin, Layout layout,
    const Gpus& gpus) {
  auto program = std::make_shared<CudaProgram>(std::move(plan), use, std::move(layout), gpus);
  GW_RETURN_IF_ERROR(program->Load(cubin));
  return program;
}

}  // namespace gradwire::backends::cuda
