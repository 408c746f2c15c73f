// The errors at a minimum, and the reasons to doubt them.
//
// With H the Hessian and J the variance of the gradient between experiments, the covariance of the
// estimate is inv(H) J inv(H). Without weights the data's share of J is H, which leaves inv(H).
// A simulation adds its noise to J.

#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "gradwire/v1/fit.pb.h"
#include "server/fit/minimise.h"

namespace gradwire::fit {

// The ending must have a verdict, and the outcome its values and its undetermined parameters.
// `noise` is that of an Audit.
void AddErrors(const Likelihood& likelihood, const Ending& ending, const Matrix& noise,
               v1::FitOutcome& outcome);

// The names of some free parameters, for a note.
std::string ListNames(const Likelihood& likelihood, std::span<const uint32_t> positions);

}  // namespace gradwire::fit
