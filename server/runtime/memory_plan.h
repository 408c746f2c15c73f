// Divides the server's memory among all that can take it, so that every cap can be full at once.

#pragma once

#include <cstdint>

namespace gradwire::runtime {

// The default of each cap, in bytes. They add up to less than the whole, which leaves room for the
// server's own code, the small needs of each open call, and what the allocator has yet to give
// back.
struct MemoryPlan {
  uint64_t whole;
  uint64_t datasets;
  uint64_t stored_columns;  // On the host.
  uint64_t compiles;
  uint64_t calls;
  uint64_t network;
  uint64_t kernel_cache;
  uint64_t tenant_records;  // All tenants together get twice this.
  uint32_t open_calls;      // A count.
};

MemoryPlan PlanMemory(uint64_t whole);

}  // namespace gradwire::runtime
