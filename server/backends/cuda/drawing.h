// Draws many samples of one density on a GPU, with three launches and one wait for them all.

#pragma once

#include <span>

#include "server/backends/cuda/loops.h"
#include "server/backends/rejection.h"

namespace gradwire::backends::cuda {

// Program::Draw. `loops` evaluate the density from `uniforms`, on the GPU that has `memory`.
absl::Status DrawSamples(Draws& draws, const Loops& loops, const std::vector<double>& uniforms,
                         DeviceMemory& memory, const Cancellation& cancellation);

}  // namespace gradwire::backends::cuda
