// Looks at the events of likelihoods before they are fitted, for what would make the errors wrong.
//
// It decides which simulations are quadrature rules, and finds data that lie beyond a simulation,
// weights that may be counts, and events or constraints that count twice.

#pragma once

#include <span>

#include "server/fit/likelihood.h"
#include "server/fit/sums.h"

namespace gradwire::fit {

// Fills in the findings of each likelihood and of its datasets, with one round of surveys.
absl::Status Inspect(Sums& sums, std::span<Likelihood* const> likelihoods);

}  // namespace gradwire::fit
