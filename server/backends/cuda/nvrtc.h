// NVIDIA's run-time compiler. It needs neither a GPU nor a driver.

#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "server/backends/backend.h"

namespace gradwire::backends::cuda {

// A job that lacks only its source, for an NVRTC that serves both the driver and the architecture,
// and that passes `trial`. Those are as CUDA gives them: 13000 is version 13.0, and 90 is sm_90.
// The newest major version wins, and then the first that is found.
absl::StatusOr<CompileJob> NvrtcJobFor(int driver_version, int architecture,
                                       absl::FunctionRef<absl::Status(const CompileJob&)> trial);

}  // namespace gradwire::backends::cuda
