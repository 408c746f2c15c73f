// Turns the server's outcomes into results.

#pragma once

#include "client/cpp/fitter.h"

namespace gradwire::internal {

// The refusal that a task of a finished study had, or OK.
absl::Status RefusalOf(const Study& study, size_t task);

// A refusal gives a failed result at the task's start. Only a malformed outcome fails.
absl::StatusOr<FitResult> ResultOf(const Study& study, size_t task);

// Moves each periodic parameter of `point` by whole periods, to be nearest its value in `best`.
void FollowPhases(const FitResult& best, Point& point);

}  // namespace gradwire::internal
