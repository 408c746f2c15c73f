// One fit.

#include "gradwire/fit.h"

#include <cmath>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "client/cpp/outcomes.h"
#include "client/cpp/ranged_samples.h"
#include "gradwire/status_macros.h"

namespace gradwire {
namespace {

using internal::Access;

absl::StatusOr<Kernel> CompileCache(const Client& client,
                                    const std::vector<std::pair<std::string, Expr>>& outputs) {
  GW_ASSIGN_OR_RETURN(const Model model, CacheModel(outputs));
  return client.Compile(model);
}

// Describes the event of negative weight whose intensity changes most on a step out of the spike.
absl::StatusOr<std::string> FindSpikeEvent(const FitResult& result, const v1::Spike& spike) {
  const internal::Addends& parts = Access::Of(result.likelihood);
  if (spike.part() >= parts.samples.size()) return internal::BadAnswer("a spike has no sample");
  const internal::Sample& sample = parts.samples[spike.part()];
  const Client client = Access::ClientOf(parts.cluster);

  const Expr weight = Column("@weight"), row = Column("@row", ir::Kind::Int());
  GW_ASSIGN_OR_RETURN(const Kernel is_negative, CompileCache(client, {{"keep", weight < 0}}));
  GW_ASSIGN_OR_RETURN(const Dataset negative, sample.data.Where(is_negative));
  GW_ASSIGN_OR_RETURN(const Kernel labeller, CompileCache(client, {{"w", weight}, {"row", row}}));
  GW_ASSIGN_OR_RETURN(const Evaluation labels, labeller.Evaluate(negative, {}));
  GW_ASSIGN_OR_RETURN(const auto weights, labels.outputs.at("w").View<double>());
  GW_ASSIGN_OR_RETURN(const auto rows, labels.outputs.at("row").View<int64_t>());

  // The spike's points have values for the integrals, so here those are plain parameters.
  const Model& own = sample.kernel.model();
  GW_ASSIGN_OR_RETURN(const Model model, Model::FromKernel(own.kernel(), own.settings()));
  GW_ASSIGN_OR_RETURN(const Kernel intensity, client.Compile(model));
  EvaluateOptions options;
  for (const std::string& name : model.fixed_names()) options.fixed[name] = result.fixed.at(name);
  const std::vector<Point> points = {Point(spike.at().begin(), spike.at().end()),
                                     Point(spike.beside().begin(), spike.beside().end())};
  GW_ASSIGN_OR_RETURN(const auto at, intensity.EvaluateMany(negative, points, options));

  std::optional<size_t> worst;
  double largest = -1;
  for (size_t k = 0; k < rows.size(); ++k) {
    const double change = std::abs(weights[k] * (at[1].values[k] / at[0].values[k] - 1));
    if (!(change > largest)) continue;
    largest = change;
    worst = k;
  }
  if (!worst) return internal::BadAnswer("a spike has no event of negative weight");
  return absl::StrFormat("row %d of %s, with weight %.3g and intensity %.3g", rows[*worst],
                         Access::Of(sample.data).label, weights[*worst], at[0].values[*worst]);
}

absl::StatusOr<FitResult> FitOnce(const Likelihood& likelihood, const FitOptions& options) {
  GW_ASSIGN_OR_RETURN(internal::Study study,
                      internal::Study::Of(likelihood, options.fixed, options.errors));
  if (options.start) GW_RETURN_IF_ERROR(study.CheckStart(*options.start));
  study.AddTask(options.start.value_or(Point())).mutable_minimum();
  internal::Fitter fitter(*Access::Of(likelihood).cluster, options.on_progress);
  GW_RETURN_IF_ERROR(fitter.Run({&study, 1}));

  GW_ASSIGN_OR_RETURN(FitResult result, internal::ResultOf(study, 0));
  GW_RETURN_IF_ERROR(result.failure);
  if (result.status == FitStatus::kInvalid && std::isinf(result.objective)) {
    return absl::InvalidArgumentError(absl::StrJoin(result.notes, "; "));
  }
  if (result.status == FitStatus::kSpike && !result.notes.empty()) {
    // The verdict stands without the event.
    const auto event = FindSpikeEvent(result, (*study.outcomes.front())->spike());
    result.notes.front() += event.ok()
                                ? ": " + *event
                                : absl::StrCat(", which was not found: ", event.status().message());
  }
  return result;
}

}  // namespace

absl::StatusOr<FitResult> Fit(const Likelihood& likelihood, const FitOptions& options) {
  for (Likelihood current = likelihood;;) {
    GW_ASSIGN_OR_RETURN(FitResult result, FitOnce(current, options));
    GW_ASSIGN_OR_RETURN(const std::optional<Likelihood> finer, internal::Review(current, result));
    if (!finer) return result;
    current = *finer;
  }
}

}  // namespace gradwire
