// Decides which of the visible GPUs a server uses.

#pragma once

#include <memory>
#include <vector>

#include "server/backends/cuda/cuda_backend.h"
#include "server/backends/cuda/gpu.h"

namespace gradwire::backends::cuda {

struct ChosenGpus {
  std::vector<std::unique_ptr<Gpu>> gpus;  // Open, and of one model: they share code and rounding.
  CompileJob blank_job;
};

// Those of the model whose working GPUs are fastest together. There may be none. Each GPU that is
// left out adds its reason to `unused`.
ChosenGpus ChooseGpus(std::vector<std::unique_ptr<Gpu>> visible, const CudaOptions& options,
                      std::vector<std::string>& unused);

}  // namespace gradwire::backends::cuda
