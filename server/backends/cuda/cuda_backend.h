// The backend that compiles kernels for an NVIDIA GPU. It loads the driver and NVRTC at run time,
// so one binary starts with or without them.

#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "server/backends/backend.h"

namespace gradwire::backends {

// On the first visible GPU and the others of its model. A failure says what is missing.
absl::StatusOr<std::unique_ptr<Backend>> MakeCudaBackend();

// What that backend would draft for an architecture, such as 90 for sm_90. It needs NVRTC but no
// GPU, and is not to be loaded.
absl::StatusOr<Draft> DraftForGpu(const ir::Kernel& kernel, Use use, int architecture);

// Returns a cubin.
absl::StatusOr<std::string> CompileWithNvrtc(const CompileJob& job);

}  // namespace gradwire::backends
