// Prints what the C++ client makes of some fits, for tests/client/python/test_cpp_fits.py to
// compare.
//
// Usage: fit_and_print CASE SHARDS ADDRESS...
//
// The case may be the path of a saved model with observables.

#include <cstdio>
#include <numbers>
#include <string>
#include <vector>

#include "gradwire/limits.h"
#include "gradwire/model_file.h"
#include "gradwire/profile.h"
#include "gradwire/status_macros.h"
#include "gradwire/toys.h"
#include "tests/client/cpp/for_python.h"

namespace gradwire {
namespace {

void PrintResult(const FitResult& result) {
  std::printf("status %s\n", ToString(result.status));
  Print("objective", {result.objective});
  Print("values", result.values);
  Print("errors", result.errors);
  Print("covariance", result.covariance);
  if (result.effective_mc_size) Print("effective_mc_size", {*result.effective_mc_size});
  for (const std::string& note : result.notes) std::printf("note %s\n", note.c_str());
}

struct Events {
  Dataset plain, weighted, mc;
};

// The test has the same formulas, with the same repeats.
absl::StatusOr<Likelihood> Build(const std::string& name, const Client& client,
                                 const Events& events) {
  constexpr double kPi = std::numbers::pi;
  const Expr x = Column("x"), mean = Parameter("mean", 4.5, {.start_range = {{4, 6}}});
  const Expr sigma = Parameter("sigma", 1, {.lower = 0.1, .upper = 3});
  const Expr f = Parameter("f", 0.5, {.lower = 0, .upper = 1}), slope = Parameter("slope", 0);
  const Expr phase = Parameter("phase", 1, {.lower = -kPi, .upper = kPi, .periodic = true});
  const Expr peak = Exp(-0.5 * ((x - mean) / sigma) * ((x - mean) / sigma));
  const Expr smooth = Exp(slope * x);

  if (name == "integrals") {
    GW_ASSIGN_OR_RETURN(const Model model,
                        ScalarModel(f * peak / Integral(peak, events.mc) +
                                    (1 - f) * smooth / Integral(smooth, events.mc)));
    GW_ASSIGN_OR_RETURN(const Likelihood nll, Likelihood::Create(client, model, events.weighted));
    return nll.Plus(Constraint(sigma, 0.5, 0.02));
  }
  if (name == "sum") {
    const Expr shape = 2 * f * peak + smooth;
    GW_ASSIGN_OR_RETURN(const Model normalised, ScalarModel(shape));
    GW_ASSIGN_OR_RETURN(const Model extended, ScalarModel(Parameter("n", 0.2) * shape));
    GW_ASSIGN_OR_RETURN(auto nll,
                        Likelihood::Create(client, normalised, events.weighted, {events.mc}));
    GW_ASSIGN_OR_RETURN(const auto other,
                        Likelihood::Create(client, extended, events.plain, {events.mc, true}));
    GW_ASSIGN_OR_RETURN(nll, nll.Plus(3 * slope * slope));
    GW_ASSIGN_OR_RETURN(nll, nll.Plus(Constraint(phase, 3, 0.3)));
    GW_ASSIGN_OR_RETURN(nll, nll.Times(0.7));
    GW_ASSIGN_OR_RETURN(nll, nll.Plus(other));
    GW_ASSIGN_OR_RETURN(nll, nll.Plus(Constraint(mean, 5, 0.1) + Constraint(sigma, 0.5, 0.1)));
    const std::vector<std::vector<double>> covariance = {
        {0.03, 0.001, -0.002}, {0.001, 0.0007, 0.0003}, {-0.002, 0.0003, 0.011}};
    GW_ASSIGN_OR_RETURN(nll, nll.Plus(Constraint({f, slope, mean}, {0.9, 0, 5}, covariance)));
    return nll.Fix({{"sigma", 0.55}});
  }
  GW_ASSIGN_OR_RETURN(const Model residual, ScalarModel((x - mean) / 3));
  GW_ASSIGN_OR_RETURN(const auto nll, Likelihood::LeastSquares(client, residual, events.plain));
  return nll.Plus(Constraint(NormSqr(Integral(Complex(peak, 0.01), events.mc)) / 1e6, 0.5, 0.1));
}

absl::Status PrintFits(const Likelihood& nll) {
  std::printf("kernel %s\n", nll.kernel().id().c_str());
  GW_ASSIGN_OR_RETURN(const LikelihoodValue start,
                      nll.Evaluate(nll.parameters().start_values(), {Derivatives::kGradient}));
  Print("value", {start.value});
  Print("gradient", start.gradient);
  GW_ASSIGN_OR_RETURN(const LikelihoodValue second,
                      nll.Evaluate(nll.parameters().start_values(), {Derivatives::kHessian}));
  Print("hessian", second.hessian);

  GW_ASSIGN_OR_RETURN(const FitResult result, Fit(nll));
  PrintResult(result);
  GW_ASSIGN_OR_RETURN(const Scan scan, Profile(result, "mean", {.count = 7}));
  GW_ASSIGN_OR_RETURN(const auto interval, scan.Interval());
  Print("scanned", scan.values);
  Print("delta", scan.delta);
  Print("interval", {interval.first, interval.second});

  const FitManyOptions options{.starts = 3, .bootstrap = 4, .resample = Resample::kBoth, .seed = 7};
  GW_ASSIGN_OR_RETURN(const std::vector<FitSet> sets, FitMany({nll, nll}, options));
  for (const FitSet& set : sets) {
    for (const FitResult& each : set.results) PrintResult(each);
    for (const FitResult& each : set.bootstrap_samples) PrintResult(each);
  }
  Print("bootstrap_errors", sets.back().bootstrap_errors);
  return absl::OkStatus();
}

absl::Status PrintFitsOfSaved(const std::string& path, const Client& client, const Dataset& data) {
  GW_ASSIGN_OR_RETURN(const Expr saved, LoadExpression(path));
  GW_ASSIGN_OR_RETURN(const Model model, ScalarModel(saved));
  for (const bool extended : {false, true}) {
    GW_ASSIGN_OR_RETURN(auto nll, Likelihood::Create(client, model, data, {.extended = extended}));
    if (!extended) {
      GW_ASSIGN_OR_RETURN(nll, nll.Fix({{"nb", 1600}}));
    }
    GW_ASSIGN_OR_RETURN(const FitResult result, Fit(nll));
    PrintResult(result);
    GW_ASSIGN_OR_RETURN(const FitSet set, FitMany(nll, {.starts = 1}));
    PrintResult(set.results.front());
  }
  return absl::OkStatus();
}

// Three events over a background that is known to be 1.2 +- 0.2, and then a peak among many.
absl::Status PrintToysAndLimits(const Client& client, const Events& events) {
  const Expr s = Parameter("s", 1, {.lower = 0}), b = Parameter("b", 1, {.lower = 0});
  GW_ASSIGN_OR_RETURN(
      const auto few,
      Likelihood::FromExpression(client, s + b - 3 * Log(s + b) + Constraint(b, 1.2, 0.2)));
  const Expr x = Column("x");
  GW_ASSIGN_OR_RETURN(const Model peak, ScalarModel(s * Exp(-2 * (x - 5) * (x - 5)) + 1));
  GW_ASSIGN_OR_RETURN(const auto many, Likelihood::Create(client, peak, events.plain, {events.mc}));
  for (const Likelihood& nll : {few, many}) {
    GW_ASSIGN_OR_RETURN(const ToyStudy study, Toys(nll, 20, {.seed = 7}));
    Print("pulls", study.Pulls(0));
    GW_ASSIGN_OR_RETURN(const FitResult result, Fit(nll));
    GW_ASSIGN_OR_RETURN(const Limit limit, UpperLimit(result, "s", 0.8, {.seed = 7}));
    GW_ASSIGN_OR_RETURN(const double significance, Significance(result, "s", {.seed = 7}));
    Print("limit", {limit.observed, limit.error, 1.0 * limit.toys, significance});
    Print("expected", {limit.expected.begin(), limit.expected.end()});
  }
  return absl::OkStatus();
}

absl::Status Run(const Invocation& given) {
  const auto& [name, shards, addresses, xs, weights] = given;
  std::vector<double> grid(5000);
  for (size_t k = 0; k < grid.size(); ++k) grid[k] = (k + 0.5) / 500;
  GW_ASSIGN_OR_RETURN(const Client client, Client::Connect(addresses));
  GW_ASSIGN_OR_RETURN(const Dataset plain, client.Upload({{"x", xs}}, {.shards = shards}));
  std::vector<double> mirrored = xs;  // So that the two samples share no event.
  for (double& x : mirrored) x = 10 - x;
  GW_ASSIGN_OR_RETURN(const Dataset weighted,
                      client.Upload({{"x", mirrored}}, {.weights = weights, .shards = shards}));
  GW_ASSIGN_OR_RETURN(const Dataset mc, client.Upload({{"x", grid}}, {.shards = shards}));
  if (name == "toys") return PrintToysAndLimits(client, {plain, weighted, mc});
  if (name.ends_with(".json")) return PrintFitsOfSaved(name, client, plain);
  GW_ASSIGN_OR_RETURN(const Likelihood nll, Build(name, client, {plain, weighted, mc}));
  return PrintFits(nll);
}

}  // namespace
}  // namespace gradwire

int main(int count, char** words) { return gradwire::RunForPython(count, words, gradwire::Run); }
