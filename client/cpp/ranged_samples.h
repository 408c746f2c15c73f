// Samples whose models have observables: their normalisation, and the checks that it needs.

#pragma once

#include <optional>

#include "client/cpp/description.h"
#include "gradwire/fit.h"

namespace gradwire::internal {

// Refuses events outside the ranges. The sample's quadratures are accurate at the start values.
absl::StatusOr<Sample> RangedSample(const Client& client, const Model& model, const Dataset& data,
                                    const LikelihoodOptions& options);

// A likelihood with finer quadratures, if the fit must be made again. Otherwise it gives `result`
// another status if a quadrature can be no finer.
absl::StatusOr<std::optional<Likelihood>> Review(const Likelihood& likelihood, FitResult& result);

}  // namespace gradwire::internal
