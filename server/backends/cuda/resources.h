// What compiled kernels ask of a GPU. It needs neither a GPU nor the CUDA Toolkit.

#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace gradwire::backends::cuda {

struct Resources {
  std::string function;
  uint32_t registers = 0;         // For each thread.
  uint32_t stack_bytes = 0;       // Likewise: spills, local arrays and callees together.
  uint32_t shared_bytes = 0;      // For each block.
  uint32_t resident_threads = 0;  // How many these leave room for on a multiprocessor.
};

// Of each kernel in a cubin that NVRTC made of our text.
std::vector<Resources> ResourcesOf(const std::string& cubin);

}  // namespace gradwire::backends::cuda
