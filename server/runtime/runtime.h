// All that a server holds between calls.

#pragma once

#include <chrono>
#include <cstdint>
#include <string>

#include "gradwire/ir/builder.h"
#include "server/backends/backend.h"
#include "server/runtime/dataset_store.h"
#include "server/runtime/kernel_cache.h"
#include "server/runtime/lru_cache.h"
#include "server/runtime/memory_budget.h"

namespace gradwire::runtime {

// Each member is thread-safe.
struct Runtime {
  struct Options {
    KernelCache::Options cache;
    uint64_t dataset_bytes = uint64_t{1} << 30;
    uint64_t stored_column_bytes = uint64_t{1} << 30;
    std::chrono::seconds longest_idle = std::chrono::hours(1);
    ir::Limits limits;
  };

  Runtime(const backends::Backend& backend, const Options& options)
      : backend(backend),
        limits(options.limits),
        kernels(backend, options.cache),
        dataset_memory(options.dataset_bytes),
        stored_columns(options.stored_column_bytes),
        datasets(options.longest_idle,
                 [this](const std::string& key) { stored_columns.EraseWithPrefix(key); }) {}

  Totals totals() const {
    const KernelCache::Counts cache = kernels.counts();
    return {cache.compiles, cache.memory_hits, cache.disk_hits, cache.damaged_entries,
            datasets.size(), dataset_memory.used(), dataset_memory.capacity(),
            stored_columns.bytes(), stored_columns.capacity(), cache.memory_bytes,
            cache.memory_capacity, cache.disk_bytes, cache.disk_capacity};
  }

  const backends::Backend& backend;
  const ir::Limits limits;
  KernelCache kernels;
  MemoryBudget dataset_memory;
  LruCache<backends::StoredColumns> stored_columns;  // Each key starts with its dataset's.
  DatasetStore datasets;
};

}  // namespace gradwire::runtime
