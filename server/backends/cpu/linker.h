// Links object files into this process, through LLVM's ORC.
//
// One of ORC's linkers takes 130 KiB, and a short object two pages. A simultaneous fit has
// thousands of those, so they all share a linker. Each has a library of its own there, in which
// its functions' names meet no other's.

#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

struct LLVMOrcOpaqueJITDylib;
struct LLVMOrcOpaqueLLJIT;
struct LLVMOrcOpaqueResourceTracker;

namespace gradwire::backends::cpu {

using Symbols = std::map<std::string, void*>;

// Thread-safe.
class Linker {
 public:
  // `imports` are what the code may call.
  static absl::StatusOr<std::shared_ptr<Linker>> Make(Symbols imports);

  Linker(LLVMOrcOpaqueLLJIT* jit, Symbols imports);
  ~Linker();

 private:
  friend class LoadedCode;

  // One with the imports and no object. The caller holds the mutex.
  absl::StatusOr<LLVMOrcOpaqueJITDylib*> TakeLibrary();

  LLVMOrcOpaqueLLJIT* const jit_;
  const Symbols imports_;
  std::mutex mutex_;
  size_t library_count_ = 0;
  std::vector<LLVMOrcOpaqueJITDylib*> spare_;  // ORC's C API cannot remove one.
};

// An object file linked into this process, for as long as this lives.
class LoadedCode {
 public:
  static absl::StatusOr<LoadedCode> Load(const std::shared_ptr<Linker>& linker,
                                         const std::string& object);

  absl::StatusOr<uint64_t> AddressOf(const char* function) const;

 private:
  struct Unload {
    void operator()(LLVMOrcOpaqueResourceTracker* object) const;

    std::shared_ptr<Linker> linker;
    LLVMOrcOpaqueJITDylib* library;
  };

  std::unique_ptr<LLVMOrcOpaqueResourceTracker, Unload> object_{nullptr, Unload{}};
};

}  // namespace gradwire::backends::cpu
