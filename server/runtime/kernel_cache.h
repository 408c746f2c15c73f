// Validated kernels and their programs, in memory and on disk.
//
// A program knows its columns and parameters by their places alone, so a tenant's kernels that
// differ only in names have the same programs.

#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "gradwire/ir/kernel.h"
#include "server/backends/backend.h"
#include "server/runtime/caller.h"
#include "server/runtime/compilation.h"
#include "server/runtime/disk_cache.h"
#include "server/runtime/lru_cache.h"

namespace gradwire::runtime {

// How many points a kernel's rewritten sums were asked for, and how many of those had to be run
// again as written.
struct Fallbacks {
  std::atomic<uint64_t> points = 0, as_written = 0;
};
using FallbacksByReduction = std::array<Fallbacks, 4>;

struct KnownKernel {
  Fallbacks& FallbacksOf(backends::Use use) const {
    return fallbacks->at(static_cast<size_t>(use.reduction));
  }

  std::string id;
  std::shared_ptr<const ir::Kernel> kernel;
  // These last as long as `kernel` is held.
  std::string_view nameless_id;
  FallbacksByReduction* fallbacks = nullptr;
};

// Thread-safe.
class KernelCache {
 public:
  struct Options {
    uint64_t memory_bytes = uint64_t{1} << 30;
    std::string folder;  // Empty for no disk cache.
    uint64_t disk_bytes = uint64_t{2} << 30;
    CompileLimits compile_limits;
  };

  struct Counts {
    uint64_t compiles, memory_hits, disk_hits, damaged_entries;
    uint64_t memory_bytes, memory_capacity, disk_bytes, disk_capacity;
  };

  struct Prepared {
    // Whether it reads what `basis` gives, and no event.
    bool collapsed() const { return basis != nullptr && !has_code; }

    std::shared_ptr<const backends::Program> program;
    bool has_code;
    bool cached;                                     // False if this call had to make its code.
    std::shared_ptr<const backends::Program> basis;  // Null unless the sum is factorised.
  };

  // A folder that cannot be used costs a warning and speed, nothing else.
  KernelCache(const backends::Backend& backend, const Options& options);

  absl::StatusOr<KnownKernel> Add(const Caller& caller, ir::Kernel kernel);
  std::optional<KnownKernel> Find(const Caller& caller, const std::string& id);

  // For Draft and CodeFor. It keeps a reference to the caller.
  Compilation StartCompiling(const Caller& caller) {
    return {compile_slots_, compile_memory_, compile_limits_, caller};
  }

  // Both fail if the use does not suit the kernel. A draft for a GPU architecture other than zero
  // is the CUDA backend's, and is not to be loaded.
  absl::StatusOr<backends::Draft> Draft(Compilation& compilation, const KnownKernel& kernel,
                                        backends::Use use, int gpu_architecture = 0) const;
  absl::StatusOr<Prepared> Prepare(const Caller& caller, const KnownKernel& kernel,
                                   backends::Use use);
  // What Prepare gives, if that is all in memory. It never waits.
  std::optional<Prepared> FindPrepared(const Caller& caller, const KnownKernel& kernel,
                                       backends::Use use);

  // What the program's draft counts. It compiles nothing, and leaves the draft for Prepare.
  absl::StatusOr<compiler::SumCost> Cost(const Caller& caller, const KnownKernel& kernel,
                                         backends::Use use);

  // Sets `on_disk` if the code did not have to be compiled.
  absl::StatusOr<std::string> CodeFor(Compilation& compilation, const backends::CompileJob& job,
                                      bool& on_disk);

  Counts counts() const;
  Counts counts(const std::string& tenant) const;
  const CompileLimits& compile_limits() const { return compile_limits_; }

 private:
  struct Hashed {
    ir::Kernel kernel;
    std::string nameless_id;
    std::unique_ptr<FallbacksByReduction> fallbacks = std::make_unique<FallbacksByReduction>();
  };
  // A program, or under a key of its own the draft of one that has yet to be asked for.
  struct Loaded {
    std::shared_ptr<const backends::Program> program;
    bool has_code;
    uint64_t bytes;
    compiler::SumCost cost;
    std::optional<backends::Draft> draft;
  };

  static KnownKernel Known(std::string id, const std::shared_ptr<const Hashed>& hashed);
  absl::StatusOr<backends::Draft> TakeDraft(Compilation& compilation, const KnownKernel& kernel,
                                            backends::Use use);
  void Count(const std::string& tenant, uint64_t Counts::* counter);
  Counts WithSizes(Counts counts, uint64_t memory_bytes, const std::string& disk_owner) const;

  const backends::Backend& backend_;
  const CompileLimits compile_limits_;
  LruCache<Hashed> kernels_;
  LruCache<Loaded> programs_;
  std::unique_ptr<DiskCache> disk_;  // May be null.
  backends::Slots compile_slots_;
  CompileMemory compile_memory_;
  mutable std::mutex counts_mutex_;
  Counts all_counts_{};
  std::map<std::string, Counts> counts_;  // By tenant.
};

}  // namespace gradwire::runtime
