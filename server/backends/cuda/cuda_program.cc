#include "server/backends/cuda/cuda_program.h"

#include <algorithm>
#include <array>
#include <utility>

#include "absl/strings/str_cat.h"
#include "gradwire/status_macros.h"
#include "server/backends/cpu/block_sums.h"
#include "server/backends/cuda/emit_cuda.h"

namespace gradwire::backends::cuda {
namespace {

constexpr int64_t kBlocksPerMultiprocessor = 8;
// Bounds the partial sums and the scratch memory of one launch.
constexpr int64_t kMostLaunchWords = 32 << 20;
constexpr int64_t kMostLaunchPoints = 64;

// A dataset on the device.
struct Resident : StoredColumns {
  explicit Resident(const Gpu& gpu) : columns(gpu), stored(gpu) {}

  std::vector<std::shared_ptr<const Buffer>> planes;
  CUdeviceptr weights = 0;  // One of the planes, or null.
  Buffer columns;           // The addresses of the others.
  Buffer stored;
};

// What a loop reads and writes, beside the workspace's uniforms and scratch.
struct Operands {
  int64_t events;
  CUdeviceptr columns, out;
  CUdeviceptr weights = 0, stored = 0;
  int64_t points = 1;
};

class CudaProgram : public PlannedProgram {
 public:
  CudaProgram(std::shared_ptr<const compiler::Plan> plan, size_t scratch_words,
              DeviceMemory& memory)
      : PlannedProgram(std::move(plan)),
        scratch_words_(scratch_words),
        memory_(memory),
        module_(memory.gpu()),
        tables_(memory.gpu()) {}

  absl::Status Load(const std::string& cubin, Use use) {
    return memory_.Run([&](Workspace& work) -> absl::Status {
      GW_RETURN_IF_ERROR(module_.Load(cubin));
      for (const auto& [sink, body] : LoopsOf(plan(), use)) {
        GW_ASSIGN_OR_RETURN(loops_[static_cast<int>(sink)], module_.Function(LoopName(sink)));
      }
      if (use.is_sum()) {
        GW_ASSIGN_OR_RETURN(reduce_, module_.Function(kReduceName));
      }
      return work.Fill(tables_, plan().tables);
    });
  }

  absl::Status Evaluate(const Events& events, Rows rows, Point point,
                        std::span<double* const> results,
                        const Cancellation& /*cancellation*/) const override {
    const int64_t stride = Padded(rows.count);
    return memory_.Run([&](Workspace& work) -> absl::Status {
      GW_RETURN_IF_ERROR(work.inputs.Reserve(events.planes.size() * stride));
      GW_RETURN_IF_ERROR(work.out.Reserve(results.size() * stride));
      std::vector<CUdeviceptr> columns;
      for (const SharedPlane& plane : events.planes) {
        columns.push_back(work.inputs.at(columns.size() * stride));
        GW_RETURN_IF_ERROR(
            work.stream.Upload(columns.back(), plane->data() + rows.first, rows.count));
      }
      GW_RETURN_IF_ERROR(work.Fill(work.columns, columns));
      GW_RETURN_IF_ERROR(
          work.Fill(work.uniforms, EventUniforms({1, point.free, point.fixed}, 0, 1)));
      GW_RETURN_IF_ERROR(
          Launch(Sink::kResults, work, {rows.count, work.columns.at(), work.out.at()}));
      for (size_t k = 0; k < results.size(); ++k) {
        GW_RETURN_IF_ERROR(work.stream.Download(results[k], work.out.at(k * stride), rows.count));
      }
      return absl::OkStatus();
    });
  }

  // Planes that programs share count for each of them, which errs on the safe side.
  uint64_t StoredBytes(const Events& events) const override {
    const size_t planes = events.planes.size() + (events.weights ? 1 : 0) + plan().stored_count();
    return (Padded(events.count) * planes + events.planes.size() + 1) * sizeof(double);
  }

  absl::StatusOr<std::shared_ptr<const StoredColumns>> Store(
      const Events& events, std::span<const double> fixed,
      const Cancellation& cancellation) const override {
    auto resident = std::make_shared<Resident>(memory_.gpu());
    GW_RETURN_IF_ERROR(memory_.Run([&](Workspace& work) -> absl::Status {
      const auto keep = [&](const Plane& plane) -> absl::StatusOr<CUdeviceptr> {
        GW_RETURN_IF_ERROR(cancellation.Check());
        GW_ASSIGN_OR_RETURN(resident->planes.emplace_back(), memory_.CopyOf(plane, work));
        return resident->planes.back()->at();
      };
      std::vector<CUdeviceptr> columns;
      for (const SharedPlane& plane : events.planes) {
        GW_ASSIGN_OR_RETURN(columns.emplace_back(), keep(*plane));
      }
      if (events.weights) {
        GW_ASSIGN_OR_RETURN(resident->weights, keep(*events.weights));
      }
      GW_RETURN_IF_ERROR(work.Fill(resident->columns, columns));
      if (plan().stored_count() == 0) return absl::OkStatus();

      GW_RETURN_IF_ERROR(resident->stored.Reserve(plan().stored_count() * Padded(events.count)));
      GW_RETURN_IF_ERROR(work.Fill(work.uniforms, StoreUniforms(fixed)));
      return Launch(Sink::kStore, work,
                    {events.count, resident->columns.at(), resident->stored.at()});
    }));
    return resident;
  }

  absl::StatusOr<std::vector<double>> Sum(const Events& events, const StoredColumns* stored,
                                          const Points& points,
                                          const Cancellation& cancellation) const override {
    if (stored == nullptr) {
      return absl::ResourceExhaustedError(
          absl::StrCat("the dataset and its stored columns need ", StoredBytes(events) >> 20,
                       " MiB on the GPU, which is more than the server's --stored_column_mib"));
    }
    const auto most_points = static_cast<size_t>(std::clamp<int64_t>(
        kMostLaunchWords / (Blocks(events.count) * WordsPerBlock()), 1, kMostLaunchPoints));
    std::vector<double> results;
    for (size_t first = 0; first < points.count; first += most_points) {
      GW_RETURN_IF_ERROR(cancellation.Check());
      const size_t count = std::min(most_points, points.count - first);
      std::vector<double> totals(count * output_count());
      GW_RETURN_IF_ERROR(memory_.Run([&](Workspace& work) {
        GW_RETURN_IF_ERROR(work.Fill(work.uniforms, EventUniforms(points, first, count)));
        return QueueSums(work, static_cast<const Resident&>(*stored), events.count, count, totals);
      }));
      for (size_t k = 0; k < count; ++k) {
        AppendResult(points[first + k], totals.data() + k * output_count(), results);
      }
    }
    return results;
  }

  // The GPU makes the columns, and the host multiplies them.
  absl::StatusOr<std::vector<double>> Products(const Events& events,
                                               const StoredColumns* /*stored*/, Point point,
                                               const Cancellation& cancellation) const override {
    constexpr int64_t kRun = 4096;
    Plane buffer((output_count() + 1) * kRun);
    std::vector<double*> columns(output_count());
    for (size_t k = 0; k < columns.size(); ++k) columns[k] = buffer.data() + (k + 1) * kRun;
    std::vector<double> words(compiler::Words(plan().blocks));
    for (int64_t first = 0; first < events.count; first += kRun) {
      GW_RETURN_IF_ERROR(cancellation.Check());
      const int64_t count = std::min(kRun, events.count - first);
      GW_RETURN_IF_ERROR(Evaluate(events, {first, count}, point, columns, cancellation));
      for (int64_t k = 0; k < Padded(count); ++k) {
        const double weight = k >= count       ? 0
                              : events.weights ? events.weights->data()[first + k]
                                               : 1;
        buffer.data()[k] = plan().squares_weights ? weight * weight : weight;
        for (size_t j = 0; weight == 0 && j < columns.size(); ++j) columns[j][k] = 0;
      }
      cpu::AddBlockSums(plan().blocks, columns, buffer.data(), Padded(count), words.data());
    }
    cpu::MirrorBlocks(plan().blocks, words.data());
    return words;
  }

 private:
  int64_t WordsPerBlock() const {
    return 1 + scratch_words_ * kThreadsPerBlock + output_count() * kWarpsPerBlock;
  }

  // It fixes the order of summation, so it depends on the kernel, the events and the GPU alone.
  int64_t Blocks(int64_t events) const {
    const int64_t fill = kBlocksPerMultiprocessor * memory_.gpu().device().compute_units;
    return std::max<int64_t>(
        1, std::min({CeilDiv(events, kThreadsPerBlock), fill, kMostLaunchWords / WordsPerBlock()}));
  }

  absl::Status QueueSums(Workspace& work, const Resident& resident, int64_t events, int64_t points,
                         std::vector<double>& totals) const {
    if (totals.empty()) return absl::OkStatus();  // The kernel is a literal zero.
    const uint64_t warps = Blocks(events) * kWarpsPerBlock;
    GW_RETURN_IF_ERROR(work.out.Reserve(totals.size() * warps));
    GW_RETURN_IF_ERROR(work.totals.Reserve(totals.size()));
    GW_RETURN_IF_ERROR(Launch(Sink::kSum, work,
                              {events, resident.columns.at(), work.out.at(), resident.weights,
                               resident.stored.at(), points}));
    GW_ASSIGN_OR_RETURN(
        Words arguments,
        PackArguments(kReduceFormals, {{"warps", Role::kDimension, warps},
                                       {"partials", Role::kInput, work.out.at()},
                                       {"totals", Role::kOutput, work.totals.at()}}));
    GW_RETURN_IF_ERROR(work.stream.Launch(reduce_, totals.size(), 1, kThreadsPerBlock, arguments));
    return work.stream.Download(totals.data(), work.totals.at(), totals.size());
  }

  absl::Status Launch(Sink sink, Workspace& work, const Operands& operands) const {
    const int64_t blocks = Blocks(operands.events);
    GW_RETURN_IF_ERROR(
        work.scratch.Reserve(scratch_words_ * blocks * kThreadsPerBlock * operands.points));
    const auto events = static_cast<uint64_t>(operands.events);
    const auto stride = static_cast<uint64_t>(Padded(operands.events));
    GW_ASSIGN_OR_RETURN(
        Words arguments,
        PackArguments(kLoopFormals, {{"events", Role::kDimension, events},
                                     {"stride", Role::kDimension, stride},
                                     {"columns", Role::kInputTable, operands.columns},
                                     {"weights", Role::kInput, operands.weights},
                                     {"stored", Role::kInput, operands.stored},
                                     {"uniforms", Role::kInput, work.uniforms.at()},
                                     {"tables", Role::kInput, tables_.at()},
                                     {"out", Role::kOutput, operands.out},
                                     {"scratch", Role::kOutput, work.scratch.at()}}));
    return work.stream.Launch(loops_[static_cast<int>(sink)], blocks, operands.points,
                              kThreadsPerBlock, arguments);
  }

  const size_t scratch_words_;
  DeviceMemory& memory_;
  Module module_;
  Buffer tables_;
  std::array<CUfunction, 3> loops_{};  // By sink.
  CUfunction reduce_ = nullptr;
};

}  // namespace

absl::StatusOr<std::shared_ptr<const Program>> MakeCudaProgram(
    std::shared_ptr<const compiler::Plan> plan, Use use, const std::string& cubin,
    size_t scratch_words, DeviceMemory& memory) {
  auto program = std::make_shared<CudaProgram>(std::move(plan), scratch_words, memory);
  GW_RETURN_IF_ERROR(program->Load(cubin, use));
  return program;
}

}  // namespace gradwire::backends::cuda
