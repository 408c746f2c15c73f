// Fits a Gaussian peak on an exponential background, in generated events, and scans its fraction.
//
//   fit_peak 127.0.0.1:50051

#include <cmath>
#include <cstdio>
#include <numbers>
#include <random>
#include <string>
#include <vector>

#include "connect.h"
#include "gradwire/profile.h"
#include "gradwire/status_macros.h"

namespace gw = gradwire;

namespace {

constexpr double kLow = 5.0, kHigh = 5.6;  // The mass window, in GeV.
constexpr double kMean = 5.28, kSigma = 0.02, kFraction = 0.2, kSlope = -3;

// Written out, so that every standard library gives the same events.
std::vector<double> GenerateMasses(size_t count) {
  std::mt19937_64 random(1);
  const auto uniform = [&] { return 0x1p-53 * (random() >> 11); };
  std::vector<double> masses(count);
  for (double& mass : masses) {
    const double choice = uniform(), u = uniform(), v = uniform();
    const double normal = std::sqrt(-2 * std::log1p(-u)) * std::cos(2 * std::numbers::pi * v);
    mass = choice < kFraction ? kMean + kSigma * normal
                              : kLow + std::log1p(u * std::expm1(kSlope * (kHigh - kLow))) / kSlope;
  }
  return masses;
}

absl::Status Run(const std::string& address) {
  const gw::Expr m = gw::Column("m");
  const gw::Expr mean = gw::Parameter("mean", 5.25, {.lower = 5.2, .upper = 5.4});
  const gw::Expr sigma = gw::Parameter("sigma", 0.03, {.lower = 0.001, .upper = 0.04});
  const gw::Expr fraction = gw::Parameter("fraction", 0.5, {.lower = 0, .upper = 1});
  const gw::Expr slope = gw::Parameter("slope", -1, {.lower = -20, .upper = -0.01});
  // The bounds keep the peak five widths inside the window, so its tails are not cut.
  const gw::Expr peak = gw::Exp(-0.5 * gw::IntegerPower((m - mean) / sigma, 2)) /
                        (std::sqrt(2 * std::numbers::pi) * sigma);
  const gw::Expr smooth = slope * gw::Exp(slope * (m - kLow)) / gw::Expm1(slope * (kHigh - kLow));
  GW_ASSIGN_OR_RETURN(const auto model, gw::ScalarModel(fraction * peak + (1 - fraction) * smooth));

  GW_ASSIGN_OR_RETURN(const gw::Client client, Connect(address));
  GW_ASSIGN_OR_RETURN(const gw::Dataset data, client.Upload({{"m", GenerateMasses(100'000)}}));
  GW_ASSIGN_OR_RETURN(const auto of_events, gw::Likelihood::Create(client, model, data));
  // Another measurement has given the resolution.
  GW_ASSIGN_OR_RETURN(const auto nll, of_events.Plus(gw::Constraint(sigma, kSigma, 0.001)));
  GW_ASSIGN_OR_RETURN(const gw::FitResult result, gw::Fit(nll));

  std::printf("%s after %u steps\n", gw::ToString(result.status), result.steps);
  for (const std::string& note : result.notes) std::printf("note: %s\n", note.c_str());
  if (!result.valid()) return absl::AbortedError("the fit found no valid minimum");
  std::printf("%-10s%10s%10s%10s\n", "parameter", "true", "fitted", "error");
  const gw::NamedValues truth = {
      {"mean", kMean}, {"sigma", kSigma}, {"fraction", kFraction}, {"slope", kSlope}};
  for (const auto& [name, value] : truth) {
    GW_ASSIGN_OR_RETURN(const gw::Estimate fitted, result.Find(name));
    std::printf("%-10s%10.5f%10.5f%10.5f\n", name.c_str(), value, fitted.value, fitted.error);
  }

  GW_ASSIGN_OR_RETURN(const gw::Scan scan, gw::Profile(result, "fraction"));
  GW_ASSIGN_OR_RETURN(const auto interval, scan.Interval());
  std::printf("The profile puts the fraction in [%.5f, %.5f]\n", interval.first, interval.second);
  return absl::OkStatus();
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2 || argv[1][0] == '-') {
    std::fprintf(stderr, "usage: fit_peak ADDRESS[,ADDRESS...], such as 127.0.0.1:50051\n");
    return 2;
  }
  const absl::Status status = Run(argv[1]);
  if (!status.ok()) std::fprintf(stderr, "fit_peak: %s\n", std::string(status.message()).c_str());
  return status.ok() ? 0 : 1;
}
