// What the driver and a module compiled for the host share. This text also starts every module,
// so it includes nothing.

#pragma once

namespace gradwire::emulator {

struct Dim3 {
  unsigned x, y, z;
};

// A module exports one, as `emulated_link`. The driver fills it in before it resumes a thread.
struct DeviceLink {
  Dim3 thread_index, block_index, block_size, grid_size;
  void (*barrier)(int line);
  double (*shuffle)(unsigned mask, double value, unsigned source_lane);
  void (*access)(const void* address, unsigned long size, unsigned long alignment, bool write);
  void (*index_out_of_bounds)();
};

// A module exports one for each kernel, as `emulated_kernel_NAME`. Every argument is one word.
struct DeviceKernel {
  unsigned argument_count;
  void (*call)(const unsigned long long* arguments);
};

}  // namespace gradwire::emulator
