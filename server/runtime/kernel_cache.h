// Validated kernels and their programs, in memory and on disk.

#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <semaphore>
#include <string>

#include "absl/status/statusor.h"
#include "gradwire/ir/kernel.h"
#include "server/backends/backend.h"
#include "server/runtime/caller.h"
#include "server/runtime/compile_process.h"
#include "server/runtime/disk_cache.h"
#include "server/runtime/lru_cache.h"

namespace gradwire::runtime {

struct KnownKernel {
  std::string id;
  std::shared_ptr<const ir::Kernel> kernel;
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
    std::shared_ptr<const backends::Program> program;
    bool cached;                                     // False if this call had to make its code.
    std::shared_ptr<const backends::Program> basis;  // Null unless the sum is factorised.
    bool collapsed = false;  // Whether it reads what `basis` gives, and no event.
  };

  // A folder that cannot be used costs a warning and speed, nothing else.
  KernelCache(const backends::Backend& backend, const Options& options);

  absl::StatusOr<KnownKernel> Add(const Caller& caller, ir::Kernel kernel);
  std::optional<KnownKernel> Find(const Caller& caller, const std::string& id);

  // Both fail if the use does not suit the kernel. A draft for a GPU architecture other than zero
  // is the CUDA backend's, and is not to be loaded.
  absl::StatusOr<backends::Draft> Draft(const Caller& caller, const KnownKernel& kernel,
                                        backends::Use use, int gpu_architecture = 0);
  absl::StatusOr<Prepared> Prepare(const Caller& caller, const KnownKernel& kernel,
                                   backends::Use use);

  // Sets `on_disk` if the code did not have to be compiled.
  absl::StatusOr<std::string> CodeFor(const Caller& caller, const backends::CompileJob& job,
                                      bool& on_disk);

  Counts counts() const;

 private:
  struct Loaded {
    std::shared_ptr<const backends::Program> program;
    bool has_code;
  };

  const backends::Backend& backend_;
  const CompileLimits compile_limits_;
  LruCache<ir::Kernel> kernels_;
  LruCache<Loaded> programs_;
  std::unique_ptr<DiskCache> disk_;  // May be null.
  // A large kernel takes much memory in either step, so each has one slot a core.
  std::counting_semaphore<> draft_slots_, compile_slots_;
  std::atomic<uint64_t> compiles_ = 0, memory_hits_ = 0, disk_hits_ = 0;
};

}  // namespace gradwire::runtime
