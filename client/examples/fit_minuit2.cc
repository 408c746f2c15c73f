// Fits an angular distribution with Minuit2, on the server's gradient.
//
//   fit_minuit2 127.0.0.1:50051 [FILE]
//
// FILE lists each event's cos(theta). Without it, events are generated with a = 0.4 and b = -0.5.

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <fstream>
#include <limits>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "Minuit2/FCNGradientBase.h"
#include "Minuit2/FunctionMinimum.h"
#include "Minuit2/MnHesse.h"
#include "Minuit2/MnMigrad.h"
#include "Minuit2/MnUserParameterState.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "connect.h"
#include "gradwire/likelihood.h"
#include "gradwire/status_macros.h"

namespace gw = gradwire;
namespace minuit = ROOT::Minuit2;

namespace {

// Any likelihood, as Minuit2 wants it. Minuit2 knows of no errors, so read status() afterwards.
class Objective : public minuit::FCNGradientBase {
 public:
  // `start_value` is the likelihood's value where the fit starts, and must be finite.
  Objective(const gw::Likelihood& nll, double start_value) : nll_(nll), highest_(start_value) {}

  double Up() const override { return 0.5; }  // For a negative log-likelihood.

  // An invalid point is +inf, on which a line search wastes calls. A finite wall turns it back.
  double operator()(const gw::Point& point) const override {
    const double value = At(point, gw::Derivatives::kNone).value;
    if (std::isinf(value)) {
      ++invalid_points_;
      return highest_ + 100;
    }
    highest_ = std::max(highest_, value);
    return value;
  }

  std::vector<double> Gradient(const gw::Point& point) const override {
    return At(point, gw::Derivatives::kGradient).gradient;
  }

  const absl::Status& status() const { return status_; }
  int invalid_points() const { return invalid_points_; }

 private:
  // After a call has failed, every point is invalid.
  gw::LikelihoodValue At(const gw::Point& point, gw::Derivatives derivatives) const {
    if (status_.ok()) {
      auto result = nll_.Evaluate(point, {.derivatives = derivatives});
      if (result.ok()) return *std::move(result);
      status_ = result.status();
    }
    return {.value = std::numeric_limits<double>::infinity(),
            .gradient = std::vector(point.size(), std::numeric_limits<double>::quiet_NaN())};
  }

  const gw::Likelihood nll_;
  mutable double highest_;
  mutable int invalid_points_ = 0;
  mutable absl::Status status_;
};

absl::Status Fit(const gw::Likelihood& nll) {
  const gw::ParameterList& parameters = nll.parameters();
  const std::vector<std::string>& names = parameters.names();
  GW_ASSIGN_OR_RETURN(const gw::LikelihoodValue start, nll.Evaluate(parameters.start_values()));
  if (std::isinf(start.value)) {
    std::string message = "the likelihood is not finite at the start";
    if (start.invalid_data.count > 0) {
      absl::StrAppend(&message, ", first in row ", start.invalid_data.first_row, " of the data");
    }
    return absl::InvalidArgumentError(message);
  }

  minuit::MnUserParameterState state;
  for (unsigned k = 0; k < names.size(); ++k) {
    state.Add(names[k], parameters.start_values()[k], /*err=*/0.1);
    const double lower = parameters.lower_bounds()[k];
    const double upper = parameters.upper_bounds()[k];
    if (std::isfinite(lower) && std::isfinite(upper)) {
      state.SetLimits(k, lower, upper);
    } else if (std::isfinite(lower)) {
      state.SetLowerLimit(k, lower);
    } else if (std::isfinite(upper)) {
      state.SetUpperLimit(k, upper);
    }
  }

  const Objective objective(nll, start.value);
  minuit::FunctionMinimum minimum = minuit::MnMigrad(objective, state)();
  const int invalid_points = objective.invalid_points();
  minuit::MnHesse()(objective, minimum);
  GW_RETURN_IF_ERROR(objective.status());
  if (!minimum.IsValid() || !minimum.HasAccurateCovar() || minimum.HasMadePosDefCovar()) {
    return absl::AbortedError("Minuit2 found no valid minimum");
  }
  // Hesse takes differences of the value, and would take the wall for curvature.
  if (objective.invalid_points() > invalid_points) {
    return absl::AbortedError("the minimum is too near an invalid point to have errors");
  }

  std::printf("minimum %.6f, after %d invalid points\n", minimum.Fval(), invalid_points);
  for (unsigned k = 0; k < names.size(); ++k) {
    std::printf("%8s %10.6f +- %.6f\n", names[k].c_str(), minimum.UserState().Value(k),
                minimum.UserState().Error(k));
  }
  return absl::OkStatus();
}

std::vector<double> GenerateCosines() {
  std::mt19937_64 random(1);
  std::vector<double> cosines;
  while (cosines.size() < 50'000) {
    const double x = 0x1p-63 * random() - 1;
    if (1.1 * 0x1p-64 * random() < 1 + 0.4 * x - 0.5 * x * x) cosines.push_back(x);
  }
  return cosines;
}

absl::StatusOr<std::vector<double>> ReadCosines(const std::string& path) {
  std::ifstream file(path);
  std::vector<double> cosines;
  for (std::string word; file >> word;) {
    if (!absl::SimpleAtod(word, &cosines.emplace_back()) || std::abs(cosines.back()) > 1) {
      return absl::InvalidArgumentError(absl::StrCat(path, ": '", word, "' is no cosine"));
    }
  }
  if (cosines.empty()) return absl::InvalidArgumentError("no events could be read from " + path);
  return cosines;
}

absl::Status Run(const std::string& address, const char* path) {
  // It is normalised on [-1, 1]. No bounds on a and b could keep it positive there.
  const gw::Expr x = gw::Column("cos_theta");
  const gw::Expr a = gw::Parameter("a", 0.0);
  const gw::Expr b = gw::Parameter("b", 0.0, {.lower = -1});
  GW_ASSIGN_OR_RETURN(const gw::Model model,
                      gw::ScalarModel((1.0 + a * x + b * x * x) / (2.0 + 2.0 * b / 3.0)));

  GW_ASSIGN_OR_RETURN(auto cosines, path != nullptr ? ReadCosines(path) : GenerateCosines());
  GW_ASSIGN_OR_RETURN(const gw::Client client, Connect(address));
  GW_ASSIGN_OR_RETURN(const gw::Dataset data, client.Upload({{"cos_theta", std::move(cosines)}}));
  GW_ASSIGN_OR_RETURN(const gw::Likelihood nll, gw::Likelihood::Create(client, model, data));
  return Fit(nll);
}

}  // namespace

int main(int argc, char** argv) {
  if (argc < 2 || argc > 3 || argv[1][0] == '-') {
    std::fprintf(stderr,
                 "usage: fit_minuit2 ADDRESS[,ADDRESS...] [FILE], where FILE lists cosines\n");
    return 2;
  }
  const absl::Status status = Run(argv[1], argv[2]);
  if (!status.ok()) {
    std::fprintf(stderr, "fit_minuit2: %s\n", std::string(status.message()).c_str());
  }
  return status.ok() ? 0 : 1;
}
