// How much a likelihood's gradient would scatter if its simulations were made again.
//
// Each sum S over a simulation enters the gradient twice: by its own gradient, times its adjoint a,
// and by its value, which moves the gradient by some b for each unit. So an event of weight w adds
//
//   u = w * (the sum over those S of a f' + b f),
//
// where f is the integrand of S. The events are independent, and their number N is fixed, so
//
//   noise = sum(u u') - sum(u) sum(u)' / N.
//
// The first term comes from the moments of one kernel that adds up all the integrands of a dataset.
// Where that cannot be had, as for two selections that share events, the scatter is measured on
// bootstrap samples, which gives its share of an error within 5%.

#pragma once

#include "server/fit/likelihood_sums.h"

namespace gradwire::fit {

// Gives `audit` its noise and its effective size. `point` is a row of the sums' totals.
absl::Status FindNoise(Sums& sums, const LikelihoodSums& taken, size_t point, Audit& audit);

// Roughly the nanoseconds that an audit takes.
double CostOfAudit(const Likelihood& likelihood);

}  // namespace gradwire::fit
