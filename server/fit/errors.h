// The errors at a minimum, and the reasons to doubt them.
//
// With H the Hessian and J the variance of the gradient between experiments, the covariance of the
// estimate is inv(H) J inv(H). Without weights J is H, which leaves inv(H).

#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "gradwire/v1/fit.pb.h"
#include "server/fit/objective.h"
#include "server/fit/verdict.h"

namespace gradwire::fit {

// The outcome must have its values and its undetermined parameters.
void AddErrors(const Likelihood& likelihood, const Verdict& verdict, v1::FitOutcome& outcome);

// Adds the effective size of the simulation, and a note if that is small.
void AddSimulationSize(std::span<const EffectiveSizes> sizes, v1::FitOutcome& outcome);

// The names of some free parameters, for a note.
std::string ListNames(const Likelihood& likelihood, std::span<const uint32_t> positions);

}  // namespace gradwire::fit
