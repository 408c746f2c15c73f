// Runs a plan's compiled loops on the server's GPUs.

#pragma once

#include <memory>
#include <string>

#include "server/backends/cuda/device_memory.h"
#include "server/backends/cuda/emit_cuda.h"

namespace gradwire::backends::cuda {

// `cubin` and `layout` come from EmitCuda of the same plan and use. The GPUs must outlive the
// program.
absl::StatusOr<std::shared_ptr<const Program>> MakeCudaProgram(
    std::shared_ptr<const compiler::Plan> plan, Use use, const std::string& cubin, Layout layout,
    const Gpus& gpus);

// Backend::SumInOnePass, for such programs.
absl::Status SumInOnePass(std::span<PassPart> parts, const Gpus& gpus,
                          const Cancellation& cancellation);

}  // namespace gradwire::backends::cuda
