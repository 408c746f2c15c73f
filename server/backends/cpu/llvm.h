// Compiles text with LLVM. It uses the C API and textual IR, which span LLVM's versions.

#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "server/backends/backend.h"

namespace gradwire::backends::cpu {

struct HostTarget {
  std::string triple, processor, features;
};

// For the host's target. Only the first call does anything.
void InitialiseLlvm();

HostTarget DetectHost();

// To save registers, LLVM's scheduler would run vectors one after another that the text has side by
// side. `keep_order` turns it off, and for the whole process that compiles the job.
CompileJob LlvmJob(const HostTarget& target, std::string source, bool keep_order = false);

// Returns an object file.
absl::StatusOr<std::string> CompileWithLlvm(const CompileJob& job);

}  // namespace gradwire::backends::cpu
