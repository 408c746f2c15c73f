// A sum sorted into bins, in one pass over the events. service.proto says what a histogram holds.

#pragma once

#include "absl/status/statusor.h"
#include "gradwire/v1/service.pb.h"
#include "server/runtime/summation.h"

namespace gradwire::service {

// The size of the answer. It is in floating point, since a small request can ask for any size.
double HistogramBytes(const v1::HistogramRequest& request, const runtime::SumTask& term);

// `term` may have no kernel. `places` is the kernel of the request. Events are added in their
// order, so the bits do not depend on threads.
absl::StatusOr<v1::Histogram> FillHistogram(runtime::Runtime& runtime,
                                            const runtime::Caller& caller,
                                            const runtime::SumTask& term,
                                            const runtime::KnownKernel& places,
                                            const v1::HistogramRequest& request);

}  // namespace gradwire::service
