#include "server/runtime/compile_memory.h"

#include <numeric>

#include "absl/strings/str_cat.h"
#include "server/overload.h"

namespace gradwire::runtime {

CompileMemory::Claim::Claim(CompileMemory& whole) : whole_(whole) {
  const std::lock_guard lock(whole_.mutex_);
  bytes_ = whole_.claims_.insert(whole_.claims_.end(), 0);
}

CompileMemory::Claim::~Claim() {
  const std::lock_guard lock(whole_.mutex_);
  whole_.claims_.erase(bytes_);
}

absl::Status CompileMemory::Claim::Resize(uint64_t bytes) {
  const uint64_t capacity = whole_.capacity_;
  if (capacity == 0) return absl::OkStatus();
  if (bytes > capacity) return PastCompileMemory(capacity);
  const std::lock_guard lock(whole_.mutex_);
  if (std::accumulate(whole_.claims_.begin(), bytes_, bytes) > capacity) {
    return Overloaded(absl::StrCat("other compiles leave too little of the memory limit of ",
                                   capacity >> 20, " MiB (--compile_memory_mib)"));
  }
  *bytes_ = bytes;
  return absl::OkStatus();
}

absl::Status PastCompileMemory(uint64_t capacity) {
  return absl::ResourceExhaustedError(
      absl::StrCat("compiling the kernel takes more than the memory limit of ", capacity >> 20,
                   " MiB (--compile_memory_mib)"));
}

}  // namespace gradwire::runtime
