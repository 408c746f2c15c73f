// The flags that set the runtime's caches, memory and limits.

#pragma once

#include "absl/status/statusor.h"
#include "server/backends/backend.h"
#include "server/runtime/runtime.h"

namespace gradwire {

// What the flags say, with defaults that suit this machine and `device`.
absl::StatusOr<runtime::Runtime::Options> RuntimeOptions(const backends::Device& device);

}  // namespace gradwire
