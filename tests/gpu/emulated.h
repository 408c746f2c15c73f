// What the tests that link the emulated driver share.

#pragma once

#include "server/backends/cuda/gpu.h"
#include "tests/emulator/controls.h"
#include "tests/gpu/models.h"

namespace gradwire::testing {

inline std::unique_ptr<backends::cuda::Gpu> OpenFirstGpu(const backends::cuda::Driver& driver) {
  std::vector<std::string> trouble;
  auto gpu = std::move(backends::cuda::Gpu::FindAll(driver, trouble).at(0));
  EXPECT_EQ(gpu->Open(), absl::OkStatus());
  return gpu;
}

// GPUs that are opened while this lasts report a slow clock, at which little work looks long.
struct SlowClock {
  explicit SlowClock(int kilohertz) { emulator::EmulatedClock(kilohertz); }
  SlowClock(const SlowClock&) = delete;
  SlowClock& operator=(const SlowClock&) = delete;
  ~SlowClock() { emulator::EmulatedClock(emulator::kUsualKilohertz); }
};

}  // namespace gradwire::testing
