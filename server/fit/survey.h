// What the events of one shard look like. fit.proto says what a survey holds.

#pragma once

#include <cstdint>

#include "absl/status/statusor.h"
#include "gradwire/v1/fit.pb.h"
#include "server/runtime/runtime.h"

namespace gradwire::fit {

inline constexpr int kEndsKept = 10;
inline constexpr uint32_t kMostSketchSize = 1024;

double MostSurveyBytes(const v1::SurveyRequest& request);

// It is kept with the dataset's stored columns.
absl::StatusOr<v1::Survey> SurveyOf(runtime::Runtime& runtime, const runtime::Caller& caller,
                                    const runtime::Dataset& events, uint64_t first_row,
                                    const v1::SurveyRequest& request);

// Makes `survey` that of its own events and a later shard's.
void Merge(const v1::SurveyRequest& request, v1::Survey& survey, const v1::Survey& later);

}  // namespace gradwire::fit
