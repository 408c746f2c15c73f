// The backend that compiles kernels for an NVIDIA GPU. It loads the driver and NVRTC at run time,
// so one binary starts with or without them.

#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "server/backends/backend.h"

namespace gradwire::backends {

// Returns the code of a job.
using Compile = std::function<absl::StatusOr<std::string>(const CompileJob&)>;

struct CudaOptions {
  double rate_to_beat = 0;  // In float64 multiply-adds a second, by the GPUs together.
  Compile compile;          // For a trial kernel, which each GPU must run. Null for no trial.
};

// On the fastest model of GPU that works. A failure says what is missing. Either way, `unused`
// gains a sentence for each GPU that was seen and is not used.
absl::StatusOr<std::unique_ptr<Backend>> MakeCudaBackend(const CudaOptions& options,
                                                         std::vector<std::string>& unused);

// What that backend would draft for an architecture, such as 90 for sm_90. It needs NVRTC but no
// GPU, and is not to be loaded.
absl::StatusOr<Draft> DraftForGpu(const ir::Kernel& kernel, Use use, int architecture);

// Returns a cubin.
absl::StatusOr<std::string> CompileWithNvrtc(const CompileJob& job);

}  // namespace gradwire::backends
