// Picks the backend that a server runs on, and the compiler that a job runs on.

#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "server/backends/backend.h"
#include "server/backends/cuda/cuda_backend.h"

namespace gradwire::backends {

struct Choice {
  std::unique_ptr<Backend> backend;
  std::string reason;
  std::string unused_gpus;  // Each that was seen and is not used, and why. It may be empty.
};

// `name` is "cuda", "cpu", "reference", or "auto" for CUDA if it works and should be faster than
// the CPU. `threads` is for the CPU backend; zero means all the cores allowed. With `compile`, a
// GPU is taken only once it has run a trial kernel.
absl::StatusOr<Choice> ChooseBackend(const std::string& name, int threads,
                                     const Compile& compile = nullptr);

// Compiles in this process, where nothing bounds time or memory: see runtime/compile_process.h.
absl::StatusOr<std::string> CompileHere(const CompileJob& job);

}  // namespace gradwire::backends
