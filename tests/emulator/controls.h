// What a test that links the emulated driver can ask of it beyond CUDA's interface.

#pragma once

#include <cuda.h>

#include <cstdint>

namespace gradwire::emulator {

// Since the process started, on all devices.
struct Counts {
  uint64_t calls = 0;  // That need a context.
  uint64_t allocations = 0, launches = 0, waits = 0;
};

Counts EmulatedCounts();

// The call that brings Counts::calls to `call` does nothing, and returns `code`.
void EmulatedFailCall(uint64_t call, CUresult code);

}  // namespace gradwire::emulator
