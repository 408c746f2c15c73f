// The slow second pass over a sum that is not finite.
//
// A term that is not finite always spoils its sum, so the event loop need not look for one.

#pragma once

#include "absl/status/statusor.h"
#include "server/runtime/evaluation.h"

namespace gradwire::runtime {

// The events of weight other than 0 whose term, or a derivative of it that `use` asks for, is not
// finite. `point` has no direction.
absl::StatusOr<InvalidEvents> FindInvalidEvents(Runtime& runtime, const Caller& caller,
                                                const KnownKernel& kernel, backends::Use use,
                                                const backends::Events& events,
                                                backends::Point point);

}  // namespace gradwire::runtime
