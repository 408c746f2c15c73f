// The flags that set the runtime's caches, memory and limits.

#pragma once

#include "absl/status/statusor.h"
#include "server/backends/backend.h"
#include "server/runtime/memory_plan.h"
#include "server/runtime/runtime.h"

namespace gradwire {

// The shares of --memory_mib, which are the defaults of the other flags.
runtime::MemoryPlan PlannedMemory();

// What the flags say, with defaults that suit this machine and `device`.
absl::StatusOr<runtime::Runtime::Options> RuntimeOptions(const backends::Device& device);

}  // namespace gradwire
