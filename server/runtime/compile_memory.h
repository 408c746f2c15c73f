// The memory that all running compiles share.
//
// What a compile will take is known only as it runs. So each reports its size as it grows, and when
// they no longer fit together the younger ones give way. The oldest may take it all, and so ends.

#pragma once

#include <cstdint>
#include <list>
#include <mutex>

#include "absl/status/status.h"

namespace gradwire::runtime {

// Thread-safe. Must outlive its claims.
class CompileMemory {
 public:
  // One compile's part, from its start to its end.
  class Claim {
   public:
    explicit Claim(CompileMemory& whole);
    Claim(const Claim&) = delete;
    Claim& operator=(const Claim&) = delete;
    ~Claim();

    // Fails unless `bytes` fit beside the older claims. Those grow too, so ask again and again.
    absl::Status Resize(uint64_t bytes);

   private:
    CompileMemory& whole_;
    std::list<uint64_t>::iterator bytes_;
  };

  // Zero is no limit.
  explicit CompileMemory(uint64_t capacity) : capacity_(capacity) {}

 private:
  const uint64_t capacity_;
  std::mutex mutex_;
  std::list<uint64_t> claims_;  // Oldest first.
};

// The refusal of a compile that would not fit in `capacity` even alone.
absl::Status PastCompileMemory(uint64_t capacity);

}  // namespace gradwire::runtime
