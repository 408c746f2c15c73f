// Runs compiled loops over events, on a pool of threads.

#pragma once

#include <memory>

#include "server/backends/cpu/linker.h"
#include "server/backends/cpu/thread_pool.h"
#include "server/backends/planned_program.h"

namespace gradwire::backends::cpu {

struct CodeShape {
  int lanes;
  size_t scratch_words;  // A lane.
};

// `code` is what EmitLlvm made of the same plan and use. The pool must outlive the program.
absl::StatusOr<std::shared_ptr<const Program>> MakeCpuProgram(
    std::shared_ptr<const compiler::Plan> plan, Use use, LoadedCode code, CodeShape shape,
    ThreadPool& pool);

// Backend::SumInOnePass, for such programs.
absl::Status SumInOnePass(std::span<PassPart> parts, ThreadPool& pool,
                          const Cancellation& cancellation);

}  // namespace gradwire::backends::cpu
