#include "server/runtime/runtime.h"

namespace gradwire::runtime {
namespace {

// So a step of a small fit is never refused for memory that other calls hold.
constexpr uint64_t kUncountedCallBytes = 1 << 20;

}  // namespace

Runtime::Runtime(const backends::Backend& backend, const Options& options)
    : backend(backend),
      limits(options.limits),
      call_limits(options.call_limits),
      kernels(backend, options.cache),
      dataset_memory({options.dataset_bytes, options.tenant_dataset_bytes}),
      call_memory({options.call_bytes, options.tenant_call_bytes, "the call", "call_memory_mib",
                   kUncountedCallBytes}),
      stored_columns(options.stored_column_bytes),
      host_columns(backend.device().memory_bytes > 0 ? options.host_column_bytes : 0),
      datasets(options.holds, [this](const std::string& key) {
        stored_columns.EraseWithPrefix(key);
        host_columns.EraseWithPrefix(key);
      }) {
  backend.OnShortage([this] { return stored_columns.Shrink(); });
}

Runtime::~Runtime() { backend.OnShortage(nullptr); }

Totals Runtime::totals() const {
  const KernelCache::Counts cache = kernels.counts();
  return {.compiles = cache.compiles,
          .memory_hits = cache.memory_hits,
          .disk_hits = cache.disk_hits,
          .damaged_entries = cache.damaged_entries,
          .datasets = datasets.size(),
          .dataset_bytes = dataset_memory.used(),
          .dataset_capacity = dataset_memory.capacity(),
          .stored_column_bytes = stored_columns.bytes(),
          .stored_column_capacity = stored_columns.capacity(),
          .host_column_bytes = host_columns.bytes(),
          .host_column_capacity = host_columns.capacity(),
          .cache_memory_bytes = cache.memory_bytes,
          .cache_memory_capacity = cache.memory_capacity,
          .cache_disk_bytes = cache.disk_bytes,
          .cache_disk_capacity = cache.disk_capacity};
}

}  // namespace gradwire::runtime
