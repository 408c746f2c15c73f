#include "server/backends/cuda/cuda_backend.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_join.h"
#include "gradwire/status_macros.h"
#include "server/backends/cuda/cuda_program.h"
#include "server/backends/cuda/emit_cuda.h"
#include "server/backends/cuda/gpu_choice.h"
#include "server/backends/cuda/nvrtc.h"
#include "server/compiler/pipeline.h"

namespace gradwire::backends {
namespace {

// At their peak rates, a data-centre GPU reads a word in the time of forty additions. But reading
// overlaps with arithmetic, and long loops have too few threads to reach the peak of that. Its
// summing loops write no columns, and so fill no blocks.
constexpr compiler::Costs kCosts{.column = 15, .loop_blocks = false};

// For the driver's records of a module, however short it is.
constexpr uint64_t kModuleBytes = 256 << 10;

// Enough to keep a GPU busy while the host works between launches.
constexpr int kCallsPerGpu = 4;

// With no GPUs, the draft cannot be loaded.
Draft MakeDraft(const ir::Kernel& kernel, Use use, const CompileJob& blank_job,
                const cuda::Gpus* gpus) {
  const auto plan = std::make_shared<const compiler::Plan>(compiler::Lower(kernel, use, kCosts));
  Draft draft = StartDraft(kernel, use, plan);
  if (draft.load) return draft;

  cuda::CudaSource source = cuda::EmitCuda(*plan, use);
  draft.host_bytes += kModuleBytes;
  draft.job = blank_job;
  draft.job->source = std::move(source.text);
  if (gpus == nullptr) return draft;
  draft.load = [gpus, plan, use, layout = std::move(source.layout)](const std::string& cubin) {
    return cuda::MakeCudaProgram(plan, use, cubin, layout, *gpus);
  };
  return draft;
}

class CudaBackend : public Backend {
 public:
  CudaBackend(std::unique_ptr<cuda::Driver> driver, cuda::Gpus gpus, CompileJob blank_job)
      : Backend(kCallsPerGpu * static_cast<int>(gpus.size())),
        driver_(std::move(driver)),
        gpus_(std::move(gpus)),
        blank_job_(std::move(blank_job)) {}

  std::string name() const override { return "cuda"; }
  absl::Status Health() const override { return driver_->Health(); }

  int host_threads() const override { return 0; }
  Device device() const override {
    Device device = gpus_[0]->gpu().device();
    device.count = static_cast<int>(gpus_.size());
    for (const auto& memory : gpus_) {
      device.free_bytes = std::min(device.free_bytes, memory->gpu().device().free_bytes);
    }
    return device;
  }
  void OnShortage(const std::function<bool()>& evict) const override {
    for (const auto& memory : gpus_) memory->OnShortage(evict);
  }

  absl::StatusOr<Draft> Generate(std::shared_ptr<const ir::Kernel> kernel, Use use) const override {
    return MakeDraft(*kernel, use, blank_job_, &gpus_);
  }

  std::optional<uint64_t> shared_pass_rows() const override { return 128 << 20; }
  absl::Status SumInOnePass(std::span<PassPart> parts,
                            const Cancellation& cancellation) const override {
    return cuda::SumInOnePass(parts, gpus_, cancellation);
  }

 private:
  const std::unique_ptr<cuda::Driver> driver_;
  const cuda::Gpus gpus_;
  const CompileJob blank_job_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Backend>> MakeCudaBackend(const CudaOptions& options,
                                                         std::vector<std::string>& unused) {
  GW_ASSIGN_OR_RETURN(auto driver, cuda::Driver::Load());
  auto [opened, job] = cuda::ChooseGpus(cuda::Gpu::FindAll(*driver, unused), options, unused);
  if (opened.empty()) {
    return absl::FailedPreconditionError(unused.empty() ? "the NVIDIA driver sees no GPU"
                                                        : absl::StrJoin(unused, "; "));
  }
  GW_RETURN_IF_ERROR(driver->Health());
  cuda::Gpus gpus;
  // A sum works on every GPU, and some calls keep their workspaces while they wait for a slot.
  const size_t calls = kCallsPerGpu * (opened.size() + 1);
  for (auto& gpu : opened) {
    gpus.push_back(std::make_unique<cuda::DeviceMemory>(std::move(gpu), calls));
  }
  return std::make_unique<CudaBackend>(std::move(driver), std::move(gpus), std::move(job));
}

absl::StatusOr<Draft> DraftForGpu(const ir::Kernel& kernel, Use use, int architecture) {
  constexpr int kAnyDriver = std::max(CUDA_VERSION, 13'000);
  const auto any = [](const CompileJob& /*job*/) { return absl::OkStatus(); };
  GW_ASSIGN_OR_RETURN(const CompileJob job, cuda::NvrtcJobFor(kAnyDriver, architecture, any));
  return MakeDraft(kernel, use, job, nullptr);
}

}  // namespace gradwire::backends
