// NVIDIA's driver, loaded at run time, and what its return codes mean for the server.

#pragma once

#include <cuda.h>

#include <atomic>
#include <memory>
#include <string_view>

#include "absl/status/statusor.h"
#include "server/backends/cuda/shared_library.h"

namespace gradwire::backends::cuda {

// clang-format off
#define GW_DRIVER_FUNCTIONS(X) \
  X(cuInit) X(cuDriverGetVersion) X(cuGetErrorName) X(cuDeviceGetCount) X(cuDeviceGet) \
  X(cuDeviceGetName) X(cuDeviceGetAttribute) X(cuDeviceTotalMem) X(cuDevicePrimaryCtxRetain) \
  X(cuDevicePrimaryCtxRelease) X(cuDevicePrimaryCtxSetFlags) X(cuCtxSetCurrent) \
  X(cuModuleLoadData) X(cuModuleUnload) X(cuModuleGetFunction) \
  X(cuOccupancyMaxActiveBlocksPerMultiprocessor) X(cuMemGetInfo) X(cuMemAlloc) X(cuMemFree) \
  X(cuMemHostAlloc) X(cuMemHostGetDevicePointer) X(cuMemFreeHost) X(cuStreamCreate) \
  X(cuStreamDestroy) X(cuStreamQuery) X(cuStreamSynchronize) X(cuMemcpyHtoDAsync) \
  X(cuMemcpyDtoHAsync) X(cuMemsetD8Async) X(cuLaunchKernel)
// clang-format on

// Thread-safe.
class Driver {
 public:
  static absl::StatusOr<std::unique_ptr<Driver>> Load();

  GW_DRIVER_FUNCTIONS(GW_DECLARE_FUNCTION)

  // Overloaded if memory ran out, since other calls may hold it. UNAVAILABLE, so that clients try
  // again, once an error has come that only a new process is rid of. Any other error is such a one
  // if the call was `vital`, and otherwise INTERNAL.
  absl::Status Check(CUresult result, std::string_view doing, bool vital = false) const;

  // For calls on a GPU that is not yet in use, whose failure says nothing of the others.
  absl::Status CheckOpening(CUresult result, std::string_view doing) const;

  // Fails for good after an error that only a new process is rid of.
  absl::Status Health() const;

 private:
  Driver() = default;
  std::string Describe(CUresult result) const;

  mutable std::atomic<CUresult> poison_ = CUDA_SUCCESS;
};

}  // namespace gradwire::backends::cuda
