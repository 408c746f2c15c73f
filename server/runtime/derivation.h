// New datasets from those that the server holds.

#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "server/runtime/dataset.h"
#include "server/runtime/runtime.h"

namespace gradwire::runtime {

// Each runs a cache kernel over `source` at one point, and stores the result under `hold`.
// `first_row` is added to the row numbers that the kernel and messages see.

// The kernel's outputs become further columns.
absl::StatusOr<std::shared_ptr<const Dataset>> AddColumns(Runtime& runtime, const Caller& caller,
                                                          const Dataset& source,
                                                          const KnownKernel& kernel,
                                                          const backends::Points& points,
                                                          const Hold& hold, uint64_t first_row);

// Its one bool output says which events to keep. They are copied, so that the source can go.
absl::StatusOr<std::shared_ptr<const Dataset>> Select(Runtime& runtime, const Caller& caller,
                                                      const Dataset& source,
                                                      const KnownKernel& kernel,
                                                      const backends::Points& points,
                                                      const Hold& hold, uint64_t first_row);

// Its one real output multiplies the weights.
absl::StatusOr<std::shared_ptr<const Dataset>> Reweight(Runtime& runtime, const Caller& caller,
                                                        const Dataset& source,
                                                        const KnownKernel& kernel,
                                                        const backends::Points& points,
                                                        const Hold& hold, uint64_t first_row);

}  // namespace gradwire::runtime
