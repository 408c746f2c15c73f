// What a FitTask asks for, from its start to its outcome. fit.proto says what each study is.

#pragma once

#include "absl/status/status.h"
#include "gradwire/v1/fit.pb.h"
#include "server/fit/probe.h"
#include "server/fit/task.h"

namespace gradwire::fit {

absl::Status CheckTask(const Likelihood& likelihood, const v1::FitTask& task);

// The task must have been checked, and the likelihood inspected. It leaves the outcome's `task`,
// `steps` and `hessians` unset.
Task<v1::FitOutcome> RunStudy(Probe& probe, const v1::FitTask& task);

// For a study that was abandoned.
v1::FitOutcome Failure(const Likelihood& likelihood, const v1::FitTask& task,
                       const absl::Status& refusal);

}  // namespace gradwire::fit
