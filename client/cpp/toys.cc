#include "gradwire/toys.h"

#include <cmath>
#include <limits>
#include <random>
#include <utility>

#include "client/cpp/outcomes.h"
#include "client/cpp/ranged_samples.h"
#include "client/cpp/tester.h"
#include "gradwire/status_macros.h"

namespace gradwire {

std::vector<double> ToyStudy::Pulls(size_t parameter) const {
  const double period = periods.at(parameter);
  std::vector<double> pulls;
  for (const Toy& toy : toys) {
    const double offset = toy.values.at(parameter) - truth.at(parameter);
    const double residual = period > 0 ? std::remainder(offset, period) : offset;
    pulls.push_back(toy.valid() ? residual / toy.errors.at(parameter)
                                : std::numeric_limits<double>::quiet_NaN());
  }
  return pulls;
}

absl::StatusOr<ToyStudy> Toys(const Likelihood& likelihood, uint32_t count,
                              const ToyOptions& options) {
  if (count == 0) return absl::InvalidArgumentError("a study needs at least one toy");
  const ParameterList& parameters = likelihood.parameters();
  ToyStudy found{.truth = options.point.value_or(parameters.start_values()),
                 .seed = options.seed ? *options.seed : std::random_device()()};
  for (const auto& [name, settings] : parameters.all()) {
    const ParameterOptions& own = settings.options;
    if (!own.fixed) found.periods.push_back(own.periodic ? own.upper - own.lower : 0);
  }
  GW_ASSIGN_OR_RETURN(auto study,
                      internal::Study::Of(likelihood, options.fixed, ErrorMethod::kNone));
  GW_RETURN_IF_ERROR(study.CheckStart(found.truth));
  // Any quadrature must be fine enough at the true point.
  FitResult truth{.likelihood = study.likelihood, .values = found.truth, .fixed = study.fixed};
  GW_ASSIGN_OR_RETURN(const std::optional<Likelihood> finer,
                      internal::Review(study.likelihood, truth));
  if (finer) {
    GW_ASSIGN_OR_RETURN(study, internal::Study::Of(*finer, options.fixed, ErrorMethod::kNone));
  }

  v1::FitTask& task = internal::AddPseudoTask(study, found.truth);
  task.mutable_minimum();
  task.mutable_pseudo_data()->mutable_draw()->set_seed(found.seed);
  const auto take = [&](const internal::Study& done, size_t place) -> absl::Status {
    GW_ASSIGN_OR_RETURN(FitResult result, internal::ResultOf(done, place));
    result.errors.resize(result.values.size(), std::numeric_limits<double>::quiet_NaN());
    found.toys.push_back(
        {result.status, result.objective, std::move(result.values), std::move(result.errors)});
    return absl::OkStatus();
  };
  internal::Fitter fitter(*internal::Access::Of(likelihood).cluster, options.on_progress);
  GW_RETURN_IF_ERROR(internal::RunToys(fitter, std::move(study), 0, count, take));
  return found;
}

}  // namespace gradwire
