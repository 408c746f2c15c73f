#include "server/backends/cuda/cuda_backend.h"

#include <utility>

#include "gradwire/status_macros.h"
#include "server/backends/cuda/cuda_program.h"
#include "server/backends/cuda/emit_cuda.h"
#include "server/backends/cuda/nvrtc.h"
#include "server/compiler/pipeline.h"

namespace gradwire::backends {
namespace {

class CudaBackend : public Backend {
 public:
  CudaBackend(std::unique_ptr<cuda::Gpu> gpu, CompileJob blank_job)
      : gpu_(std::move(gpu)), blank_job_(std::move(blank_job)), memory_(*gpu_) {}

  std::string name() const override { return "cuda"; }
  Device device() const override { return gpu_->device(); }

  absl::StatusOr<Draft> Generate(std::shared_ptr<const ir::Kernel> kernel, Use use) const override {
    const auto plan = std::make_shared<const compiler::Plan>(compiler::Lower(*kernel, use));
    Draft draft = StartDraft(*kernel, use, plan);
    if (draft.load) return draft;

    Source source = cuda::EmitCuda(*plan, use);
    draft.job = blank_job_;
    draft.job->source = std::move(source.text);
    draft.load = [this, plan, use, scratch = source.scratch_words](const std::string& cubin) {
      return cuda::MakeCudaProgram(plan, use, cubin, scratch, memory_);
    };
    return draft;
  }

 private:
  const std::unique_ptr<cuda::Gpu> gpu_;
  const CompileJob blank_job_;
  mutable cuda::DeviceMemory memory_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Backend>> MakeCudaBackend() {
  GW_ASSIGN_OR_RETURN(auto gpu, cuda::Gpu::OpenFirst());
  GW_ASSIGN_OR_RETURN(CompileJob job,
                      cuda::NvrtcJobFor(gpu->driver_version(), gpu->architecture()));
  return std::make_unique<CudaBackend>(std::move(gpu), std::move(job));
}

}  // namespace gradwire::backends
