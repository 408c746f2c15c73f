// All that the server asks of LLVM. It uses the C API and textual IR, which span LLVM's versions.

#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "server/backends/backend.h"

struct LLVMOrcOpaqueLLJIT;

namespace gradwire::backends::cpu {

struct HostTarget {
  std::string triple, processor, features;
};

HostTarget DetectHost();

// To save registers, LLVM's scheduler would run vectors one after another that the text has side by
// side. `keep_order` turns it off, and for the whole process that compiles the job.
CompileJob LlvmJob(const HostTarget& target, std::string source, bool keep_order = false);

// Returns an object file.
absl::StatusOr<std::string> CompileWithLlvm(const CompileJob& job);

using Symbols = std::map<std::string, void*>;

// An object file linked into this process, for as long as this lives.
class LoadedCode {
 public:
  // `imports` are what the code may call.
  static absl::StatusOr<LoadedCode> Load(const std::string& object, const Symbols& imports);

  absl::StatusOr<uint64_t> AddressOf(const char* function) const;

 private:
  struct Dispose {
    void operator()(LLVMOrcOpaqueLLJIT* jit) const;
  };
  std::unique_ptr<LLVMOrcOpaqueLLJIT, Dispose> jit_;
};

}  // namespace gradwire::backends::cpu
