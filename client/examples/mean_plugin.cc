// A plug-in that fits the mean of a Gaussian of unit width. Any program can load it with dlopen.

#include <cstdio>
#include <string>
#include <vector>

#include "connect.h"
#include "gradwire/fit.h"
#include "gradwire/status_macros.h"

namespace gw = gradwire;

namespace {

absl::StatusOr<gw::Estimate> FitMean(const std::string& address, const std::vector<double>& xs) {
  GW_ASSIGN_OR_RETURN(const auto pull, gw::ScalarModel(gw::Column("x") - gw::Parameter("mean")));
  GW_ASSIGN_OR_RETURN(const gw::Client client, Connect(address));
  GW_ASSIGN_OR_RETURN(const gw::Dataset data, client.Upload({{"x", xs}}));
  GW_ASSIGN_OR_RETURN(const auto nll, gw::Likelihood::LeastSquares(client, pull, data));
  GW_ASSIGN_OR_RETURN(const gw::FitResult result, gw::Fit(nll));
  if (!result.valid()) return absl::AbortedError("the fit found no valid minimum");
  return result.Find("mean");
}

}  // namespace

// Returns 0 if it has written the mean and its error.
extern "C" int fit_mean(const char* address, const double* xs, size_t count, double* mean,
                        double* error) {
  const absl::StatusOr<gw::Estimate> estimate = FitMean(address, {xs, xs + count});
  if (!estimate.ok()) {
    std::fprintf(stderr, "fit_mean: %s\n", std::string(estimate.status().message()).c_str());
    return 1;
  }
  *mean = estimate->value;
  *error = estimate->error;
  return 0;
}
