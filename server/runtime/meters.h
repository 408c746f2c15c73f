// What the runtime measures for whoever operates the server.

#pragma once

#include <chrono>
#include <cstdint>

namespace gradwire::runtime {

// What one call has cost. The runtime adds to it, on the caller's thread only.
struct Usage {
  Usage& operator+=(const Usage& more) {
    queued += more.queued;
    computing += more.computing;
    compiling += more.compiling;
    events += more.events;
    fallbacks += more.fallbacks;
    return *this;
  }

  std::chrono::nanoseconds queued{};     // Waiting for a turn to compute or to compile.
  std::chrono::nanoseconds computing{};  // Not counting compiles.
  std::chrono::nanoseconds compiling{};
  uint64_t events = 0;     // Each counts once for each point.
  uint64_t fallbacks = 0;  // Points at which a rewritten sum was run again as written.
};

// The whole server's, over all tenants, so no client may see them.
struct Totals {
  uint64_t compiles = 0, memory_hits = 0, disk_hits = 0, damaged_entries = 0;
  uint64_t datasets = 0;
  uint64_t dataset_bytes = 0, dataset_capacity = 0;
  uint64_t stored_column_bytes = 0, stored_column_capacity = 0;
  uint64_t host_column_bytes = 0, host_column_capacity = 0;
  uint64_t cache_memory_bytes = 0, cache_memory_capacity = 0;
  uint64_t cache_disk_bytes = 0, cache_disk_capacity = 0;
};

}  // namespace gradwire::runtime
