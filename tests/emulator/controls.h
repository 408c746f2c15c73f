// What a test that links the emulated driver can ask of it beyond CUDA's interface.

#pragma once

#include <cuda.h>

#include <cstdint>

namespace gradwire::emulator {

// Since the process started, on all devices.
struct Counts {
  uint64_t calls = 0;  // That need a context.
  uint64_t allocations = 0, launches = 0, waits = 0;
  uint64_t spinning_waits = 0;  // In a context that was not told to sleep.
  uint64_t most_blocks = 0;     // Of one launch, since EmulatedCounts last asked.
};

Counts EmulatedCounts();

// The call that brings Counts::calls to `call` does nothing, and returns `code`.
void EmulatedFailCall(uint64_t call, CUresult code);

// The clock that devices report from now on. A slow one makes little work look long.
void EmulatedClock(int kilohertz);
inline constexpr int kUsualKilohertz = 1'980'000;

}  // namespace gradwire::emulator
