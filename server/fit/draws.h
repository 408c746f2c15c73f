// The random numbers of a study. Each depends on its Draw alone, as docs/protocol.md specifies.

#pragma once

#include <cstdint>

#include "gradwire/v1/fit.pb.h"
#include "server/fit/likelihood.h"

namespace gradwire::fit {

// `centre` is the task's start, and has the values of the parameters that are not drawn.
Vector RandomStart(const Likelihood& likelihood, const Vector& centre, const v1::Draw& draw);

// The key of a bootstrap sample's counts.
uint64_t BootstrapKey(const v1::Draw& draw);

// Normal, with mean 0 and this covariance. Negative eigenvalues count as 0.
Vector RandomGradient(const Matrix& covariance, const v1::Draw& draw);

}  // namespace gradwire::fit
