// All that a server holds between calls.

#pragma once

#include <cstdint>
#include <string>

#include "gradwire/ir/builder.h"
#include "server/backends/backend.h"
#include "server/runtime/dataset_store.h"
#include "server/runtime/kernel_cache.h"
#include "server/runtime/lru_cache.h"
#include "server/runtime/memory_budget.h"

namespace gradwire::runtime {

// The largest call accepted.
struct CallLimits {
  uint64_t points = 1'000'000;
  uint64_t terms = 65'536;
  uint64_t result_bytes = 64 << 20;  // Of a sum.
  uint64_t moment_parameters = 4'096;
  uint64_t fits = 65'536;
  // With more, the two matrices of a fit's errors might not fit in one message.
  uint64_t fit_parameters = 2'000;
};

// Each member is thread-safe.
struct Runtime {
  struct Options {
    KernelCache::Options cache;
    uint64_t dataset_bytes = uint64_t{1} << 30;
    uint64_t tenant_dataset_bytes = 0;  // Both of a tenant's are as in MemoryBudget::Options.
    uint64_t call_bytes = uint64_t{2} << 30;
    uint64_t tenant_call_bytes = 0;
    uint64_t stored_column_bytes = uint64_t{1} << 30;
    uint64_t host_column_bytes = uint64_t{1} << 30;  // If the stored columns are on a GPU.
    HoldLimits holds;
    ir::Limits limits;
    CallLimits call_limits;
  };

  Runtime(const backends::Backend& backend, const Options& options);
  ~Runtime();

  Totals totals() const;

  // The cache for weights, row numbers and Gram matrices, which no GPU's memory can make room for.
  LruCache<backends::StoredColumns>& kept_on_host() {
    return host_columns.capacity() > 0 ? host_columns : stored_columns;
  }

  const backends::Backend& backend;
  const ir::Limits limits;
  const CallLimits call_limits;
  KernelCache kernels;
  MemoryBudget dataset_memory;
  MemoryBudget call_memory;                          // What calls take while they run.
  LruCache<backends::StoredColumns> stored_columns;  // Each key starts with its dataset's.
  LruCache<backends::StoredColumns> host_columns;    // Likewise. Of no capacity without a GPU.
  DatasetStore datasets;
};

}  // namespace gradwire::runtime
