// Finds the separate measurements in a part that has no data, so that a toy can make them anew.
//
// The part must add up Gaussian terms c p^2, Poisson terms m - n ln m, and constants. Here c and n
// are numbers, and p and m are any expressions.

#pragma once

#include <vector>

#include "server/fit/draws.h"
#include "server/fit/likelihood_sums.h"

namespace gradwire::fit {

struct Measurement {
  // Null gives what is expected.
  double Observe(RandomStream* random) const;

  double expected;
  double sigma;  // Zero for a Poisson count.
};

struct Remeasured {
  // The part's own, with one more fixed parameter for what is observed in each measurement.
  runtime::KnownKernel kernel;
  std::vector<Measurement> measurements;
};

// `integrals` has those of the likelihood at the true point. An integral over counts that are drawn
// anew is a measurement already, and stays as it is.
absl::StatusOr<Remeasured> Remeasure(Sums& sums, const Likelihood& likelihood,
                                     const LikelihoodSums& integrals, const Part& part);

}  // namespace gradwire::fit
