// Stands for the CUDA backend in a build without the CUDA Toolkit.

#include "server/backends/cuda/cuda_backend.h"

namespace gradwire::backends {
namespace {

absl::Status NotBuilt() {
  return absl::FailedPreconditionError("this server was built without the CUDA Toolkit");
}

}  // namespace

absl::StatusOr<std::unique_ptr<Backend>> MakeCudaBackend(const CudaOptions& /*options*/,
                                                         std::vector<std::string>& /*unused*/) {
  return NotBuilt();
}

absl::StatusOr<Draft> DraftForGpu(const ir::Kernel& /*kernel*/, Use /*use*/, int /*architecture*/) {
  return NotBuilt();
}

absl::StatusOr<std::string> CompileWithNvrtc(const CompileJob& /*job*/) { return NotBuilt(); }

}  // namespace gradwire::backends
