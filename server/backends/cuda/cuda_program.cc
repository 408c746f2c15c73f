#include "server/backends/cuda/cuda_program.h"

#include <algorithm>
#include <atomic>
#include <deque>
#include <utility>

#include "server/backends/cuda/placement.h"
#include "server/backends/cuda/product_jobs.h"

namespace gradwire::backends::cuda {
namespace {

// Every block reads its uniforms across the bus. Up to here, that beats waiting for a copy.
constexpr size_t kMostUncopiedUniforms = 32;
// Evaluate's inputs and results pass through pinned memory in slices of about this many words.
constexpr int64_t kSliceWords = 64 << 10;
constexpr int64_t kLeastSliceRows = 256;
// Bounds the pinned memory that the results of one launch take.
constexpr size_t kMostLaunchJobs = 512;
// In nodes times events: about a slice for a multiprocessor with 64 lanes of float64.
constexpr int64_t kSliceWork = 100'000'000;
// The most that is queued with no other tenant about: a deadline, or a newcomer, waits for it.
constexpr int64_t kMostQueuedSlices = 50;

// Returns where the GPU finds the uniforms.
absl::StatusOr<CUdeviceptr> SendUniforms(std::span<const double> uniforms, Workspace& work) {
  GW_RETURN_IF_ERROR(work.from_host.Reserve(uniforms.size()));
  std::ranges::copy(uniforms, work.from_host.host());
  if (uniforms.size() <= kMostUncopiedUniforms) return work.from_host.at();
  GW_RETURN_IF_ERROR(work.uniforms.Reserve(uniforms.size()));
  GW_RETURN_IF_ERROR(
      work.stream.Upload(work.uniforms.at(), work.from_host.host(), uniforms.size()));
  return work.uniforms.at();
}

// A round of one dataset's chunks, and that dataset's totals, point by point.
struct Addend {
  int64_t EventsOn(size_t gpu) const { return gpu < chunks->size() ? (*chunks)[gpu].events : 0; }

  const Round* chunks;
  double* totals;
};

int64_t LongestOn(size_t gpu, std::span<const Addend> addends) {
  int64_t longest = 0;
  for (const Addend& addend : addends) longest = std::max(longest, addend.EventsOn(gpu));
  return longest;
}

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
        use_.gives_products() ? compiler::Words(plan().blocks) : points * output_count();
    return words * sizeof(double);
  }

  absl::StatusOr<std::vector<double>> Sum(const Events& events, const StoredColumns* stored,
                                          const Points& points,
                                          const Cancellation& cancellation) const override {
    const PassInput input{&events, stored, points.products};
    GW_ASSIGN_OR_RETURN(auto results, SumEach({&input, 1}, points, cancellation));
    return std::move(results[0]);
  }

  // The chunks of all resident inputs are queued together. Other inputs pass through in turn.
  absl::StatusOr<std::vector<std::vector<double>>> SumEach(
      std::span<const PassInput> inputs, Points points,
      const Cancellation& cancellation) const override {
    const size_t words = points.count * output_count();
    std::vector<double> totals(inputs.size() * words);
    std::vector<Addend> resident;
    size_t gpus = 0;
    for (size_t k = 0; k < inputs.size(); ++k) {
      double* const own = totals.data() + k * words;
      if (inputs[k].events->count == 0) continue;
      if (inputs[k].stored == nullptr) {
        const auto add = [&](const Round& chunks, const Loans& loans) {
          const Addend addend{&chunks, own};
          return AddAtAllPoints({&addend, 1}, loans, points, cancellation);
        };
        GW_RETURN_IF_ERROR(PlacementOf(*inputs[k].events)
                               .PassThrough(points.fixed, points.count, cancellation, add));
        continue;
      }
      for (const Round& chunks : RoundsOf(*inputs[k].stored)) {
        resident.push_back({&chunks, own});
        gpus = std::max(gpus, chunks.size());
      }
    }
    if (!resident.empty()) {
      const Needs needs = loops_[0].NeedsOf(LongestOn(0, resident), points.count);
      GW_ASSIGN_OR_RETURN(const Loans loans, BorrowAll(gpus_, gpus, needs, cancellation));
      GW_RETURN_IF_ERROR(AddAtAllPoints(resident, loans, points, cancellation));
    }

    std::vector<std::vector<double>> results(inputs.size());
    for (size_t k = 0; k < inputs.size(); ++k) {
      points.products = inputs[k].products;
      for (size_t point = 0; point < points.count; ++point) {
        AppendResult(points[point], totals.data() + k * words + point * output_count(), results[k]);
      }
    }
    return results;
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
        for (size_t first = 0; first < jobs.count(kind); first += kMostLaunchJobs) {
          GW_RETURN_IF_ERROR(cancellation.Check());
          GW_RETURN_IF_ERROR(AddProducts(chunks, loans, jobs, kind, first, words.data()));
        }
      }
      return FinishAll(loans);
    };
    GW_RETURN_IF_ERROR(PlacementOf(events).PassThrough(point.fixed, 0, cancellation, add));
    return words;
  }

 private:
  Placement PlacementOf(const Events& events) const {
    return {gpus_, loops_, plan(), events, use_.gives_products() ? output_count() : 0};
  }

  // How often a GPU should get through so many events in that time. At least once.
  size_t PassesIn(int64_t slices, int64_t events) const {
    const int64_t work = std::max<int64_t>(1, events * plan().per_event.body.size());
    return std::max<int64_t>(1,
                             slices * kSliceWork * gpus_[0]->gpu().device().compute_units / work);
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

  absl::Status AddAtAllPoints(std::span<const Addend> addends, const Loans& loans,
                              const Points& points, const Cancellation& cancellation) const {
    const int64_t longest = LongestOn(0, addends);  // No other GPU has a longer one.
    for (size_t first = 0, count = 0; first < points.count; first += count) {
      GW_RETURN_IF_ERROR(cancellation.Check());
      // A GPU runs what is queued to its end, so little is queued while another tenant is about.
      const bool shared = cancellation.turn() != nullptr && cancellation.turn()->shared();
      const size_t passes = PassesIn(shared ? 1 : kMostQueuedSlices, longest);
      count = std::min({loops_[0].MostPoints(longest), points.count - first, passes});
      const std::vector<double> uniforms = EventUniforms(points, first, count);
      const size_t at_once = shared ? 1 : passes / count;
      for (size_t k = 0; k < addends.size(); k += at_once) {
        if (k > 0) GW_RETURN_IF_ERROR(cancellation.Check());
        const auto some = addends.subspan(k, std::min(at_once, addends.size() - k));
        GW_RETURN_IF_ERROR(AddSums(some, loans, uniforms, first, count));
      }
    }
    return absl::OkStatus();
  }

  // The GPUs write each chunk's totals straight to the host, which waits once for each GPU.
  absl::Status AddSums(std::span<const Addend> addends, const Loans& loans,
                       std::span<const double> uniforms, size_t first, size_t points) const {
    const size_t slots = layout_.slots.size();
    const size_t words = points * slots;
    for (size_t gpu = 0; gpu < loans.size(); ++gpu) {
      if (LongestOn(gpu, addends) == 0) break;
      Workspace& work = *loans[gpu];
      GW_RETURN_IF_ERROR(work.to_host.Reserve(addends.size() * words));
      GW_ASSIGN_OR_RETURN(const CUdeviceptr sent, SendUniforms(uniforms, work));
      for (size_t k = 0; k < addends.size(); ++k) {
        if (addends[k].EventsOn(gpu) == 0) continue;
        GW_RETURN_IF_ERROR(loops_[gpu].Sum((*addends[k].chunks)[gpu], sent, points,
                                           work.to_host.at(k * words), work));
      }
    }
    GW_RETURN_IF_ERROR(FinishAll(loans));
    for (size_t k = 0; k < addends.size(); ++k) {
      for (size_t gpu = 0; addends[k].EventsOn(gpu) > 0; ++gpu) {
        const double* sums = loans[gpu]->to_host.host() + k * words;
        for (size_t point = first; point < first + points; ++point) {
          for (const size_t output : layout_.slots)
            addends[k].totals[point * slots + output] += *sums++;
        }
      }
    }
    return absl::OkStatus();
  }

  absl::Status AddProducts(const Round& chunks, const Loans& loans, const ProductJobs& jobs,
                           Job kind, size_t first, double* words) const {
    const size_t count = std::min(kMostLaunchJobs, jobs.count(kind) - first);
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

}  // namespace

absl::StatusOr<std::shared_ptr<const Program>> MakeCudaProgram(
    std::shared_ptr<const compiler::Plan> plan, Use use, const std::string& cubin, Layout layout,
    const Gpus& gpus) {
  auto program = std::make_shared<CudaProgram>(std::move(plan), use, std::move(layout), gpus);
  GW_RETURN_IF_ERROR(program->Load(cubin));
  return program;
}

}  // namespace gradwire::backends::cuda
