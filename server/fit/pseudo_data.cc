#include "server/fit/pseudo_data.h"

#include <algorithm>
#include <map>
#include <utility>

#include "absl/strings/str_cat.h"
#include "gradwire/status_macros.h"
#include "server/fit/made_dataset.h"

namespace gradwire::fit {
namespace {

// No part has this position, which names the stream of the other measurements.
constexpr uint32_t kOtherMeasurements = 0xFFFF'FFFE;

absl::Status Refusal(const char* reason) {
  return absl::InvalidArgumentError(
      absl::StrCat("neither toys nor Asimov data can be made, since ", reason));
}

absl::Status CheckValues(const Likelihood& likelihood, std::span<const double> values) {
  if (values.size() != likelihood.parameters.size()) {
    return absl::InvalidArgumentError(absl::StrCat("there are ", values.size(), " true values for ",
                                                   likelihood.parameters.size(), " parameters"));
  }
  for (size_t k = 0; k < values.size(); ++k) {
    if (std::isfinite(values[k])) continue;
    return absl::InvalidArgumentError(absl::StrCat(
        "the true value of parameter ", likelihood.parameters[k].Quoted(), " is ", values[k]));
  }
  return absl::OkStatus();
}

std::span<const double> View(const google::protobuf::RepeatedField<double>& numbers) {
  return {numbers.data(), static_cast<size_t>(numbers.size())};
}

// A likelihood's integrals at one point, from which any of its kernels can be bound.
class TruePoint {
 public:
  TruePoint(const Likelihood& likelihood, std::span<const double> values)
      : bare_(WithoutParts(likelihood)) {
    for (size_t k = 0; k < values.size(); ++k) {
      (likelihood.parameters[k].fixed ? objective_.fixed : local_.point).push_back(values[k]);
    }
  }
  TruePoint(const TruePoint&) = delete;
  TruePoint& operator=(const TruePoint&) = delete;

  absl::Status Take(Sums& sums) {
    GW_RETURN_IF_ERROR(TakeSums(sums, {&integrals_, 1}));
    return query_.refusal;
  }

  const LikelihoodSums& integrals() const { return integrals_; }
  const Vector& free_values() const { return local_.point; }

 private:
  static Likelihood WithoutParts(Likelihood likelihood) {
    likelihood.parts.clear();
    return likelihood;
  }

  const Likelihood bare_;
  Objective objective_{&bare_};
  Local local_;
  Query query_{&objective_, Want::kValue, false, {&local_}};
  LikelihoodSums integrals_{query_};
};

absl::Status CheckCanPretend(const Likelihood& likelihood) {
  GW_RETURN_IF_ERROR(likelihood.refusal);
  for (const Part& part : likelihood.parts) {
    if (part.scale != 1) return Refusal("the likelihood is scaled");
    if (part.is_least_squares()) return Refusal("a sum of squares has no density");
    if (likelihood.HasEventWeights(part)) {
      return Refusal("the data have weights, which the model does not predict");
    }
  }
  for (const Integral& integral : likelihood.integrals) {
    if (likelihood.datasets[integral.dataset].is_data)
      return Refusal("an integral is over the data");
  }
  return absl::OkStatus();
}

// Events of another model need not lie where this part is normalised.
absl::Status CheckWithinRanges(const Part& part, const runtime::Dataset& events) {
  for (const Observable& x : part.observables) {
    const auto column = events.columns.find(x.column);
    if (column == events.columns.end() || !column->second->schema().kind.is_real()) continue;
    for (const double value : std::span(column->second->planes()[0]->data(), events.row_count)) {
      const auto holds = [value](Range range) { return range.Contains(value); };
      if (std::ranges::any_of(x.ranges, holds)) continue;
      return Refusal("the truth has events outside the ranges of the model that is fitted");
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status CheckPseudoData(std::span<const Likelihood> likelihoods, const v1::FitTask& task) {
  const v1::PseudoData& wanted = task.pseudo_data();
  if (task.has_bootstrap()) return absl::InvalidArgumentError("pseudo-data have no bootstrap");
  GW_RETURN_IF_ERROR(CheckValues(likelihoods[task.likelihood()], View(wanted.values())));
  if (!wanted.has_truth()) return absl::OkStatus();
  if (wanted.truth() >= likelihoods.size()) {
    return absl::InvalidArgumentError(absl::StrCat("its truth is likelihood ", wanted.truth(),
                                                   ", but there are ", likelihoods.size()));
  }
  return CheckValues(likelihoods[wanted.truth()], View(wanted.truth_values()));
}

absl::StatusOr<Hypothesis> Hypothesis::Of(Sums& sums, const Likelihood& fitted,
                                          const Likelihood* truth, const v1::PseudoData& wanted) {
  GW_RETURN_IF_ERROR(CheckCanPretend(fitted));
  if (truth != nullptr) GW_RETURN_IF_ERROR(CheckCanPretend(*truth));
  Hypothesis hypothesis;
  Likelihood& blank = hypothesis.blank_ = fitted;
  blank.errors = v1::ERROR_METHOD_HESSIAN;
  blank.sandwich = false;
  blank.beyond_simulation.clear();
  for (Dataset& dataset : blank.datasets) dataset.exact = true;
  hypothesis.is_own_truth_ = truth == nullptr;
  GW_RETURN_IF_ERROR(hypothesis.AddMeasurements(sums, fitted, View(wanted.values())));
  GW_RETURN_IF_ERROR(truth != nullptr
                         ? hypothesis.AddSamples(sums, *truth, View(wanted.truth_values()))
                         : hypothesis.AddSamples(sums, fitted, View(wanted.values())));
  return hypothesis;
}

// Each sample gets a dataset of its own, even if it shared one.
absl::Status Hypothesis::AddSamples(Sums& sums, const Likelihood& truth,
                                    std::span<const double> values) {
  size_t samples = 0;
  for (Part& part : blank_.parts) {
    if (part.yield_of) part.yield_of = blank_.parts[part.density].data;
    if (!part.data) continue;
    part.data = blank_.datasets.size();
    blank_.datasets.emplace_back().is_data = true;
    ++samples;
  }
  TruePoint point(truth, values);
  GW_RETURN_IF_ERROR(point.Take(sums));
  for (uint32_t k = 0; k < truth.parts.size(); ++k) {
    if (!truth.parts[k].data) continue;
    GW_ASSIGN_OR_RETURN(Sampler sampler,
                        Sampler::Of(sums, truth, point.integrals(), k, /*normalised=*/true));
    samplers_.push_back(std::move(sampler));
  }
  if (!is_own_truth_ && samples == 0) return Refusal("another truth needs samples of events");
  if (samplers_.size() == samples) return absl::OkStatus();
  return Refusal("the truth and the fitted likelihood have different numbers of samples");
}

absl::Status Hypothesis::AddMeasurements(Sums& sums, const Likelihood& fitted,
                                         std::span<const double> values) {
  TruePoint point(fitted, values);
  GW_RETURN_IF_ERROR(point.Take(sums));
  true_point_ = point.free_values();
  for (Part& part : blank_.parts) {
    if (part.data || part.yield_of) continue;
    GW_ASSIGN_OR_RETURN(Remeasured found, Remeasure(sums, fitted, point.integrals(), part));
    part.binding.kernel = std::move(found.kernel);
    part.binding.made = true;
    for (const Measurement& measurement : found.measurements) {
      part.binding.fixed.push_back(fitted.fixed_values.size() + measurements_.size());
      measurements_.push_back(measurement);
    }
  }
  for (const Recount& recount : fitted.recounts) {
    GW_ASSIGN_OR_RETURN(const runtime::Dataset* events, Whole(fitted.datasets[recount.dataset]));
    const Sum mean = point.integrals().Bind(recount.mean, std::nullopt, 0);
    GW_ASSIGN_OR_RETURN(Matrix means, ValuesOn(sums, mean, *events));
    const auto is_count = [](double count) {
      return count >= 0 && count < RandomStream::kMostCount;
    };
    if (!std::ranges::all_of(means.entries, is_count)) {
      return Refusal("a bin's expected count is negative or not finite");
    }
    recount_means_.push_back(std::move(means.entries));
  }
  return absl::OkStatus();
}

absl::Status Hypothesis::RedrawColumns(Sums& sums, RandomStream* random,
                                       Experiment& experiment) const {
  std::map<uint32_t, runtime::Dataset> changed;
  for (size_t k = 0; k < blank_.recounts.size(); ++k) {
    const Recount& recount = blank_.recounts[k];
    const Observable column{recount.column};
    Places counts{{recount_means_[k]}};
    for (double& count : counts.values[0]) count = Measurement{count, 0}.Observe(random);
    const Space space{{&column, 1}};
    GW_ASSIGN_OR_RETURN(runtime::Dataset made, space.Events(counts, nullptr, {}, sums.memory()));
    const runtime::Dataset& old = *blank_.datasets[recount.dataset].shards[0].events;
    changed.try_emplace(recount.dataset, old).first->second.columns[recount.column] =
        made.columns[recount.column];
  }
  for (auto& [position, events] : changed) {
    experiment.rows += events.row_count;
    Install(sums, std::move(events), experiment.likelihood.datasets[position]);
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<Hypothesis::Drawn>> Hypothesis::DrawOnDevice(
    Sums& sums, std::span<const v1::Draw* const> draws) const {
  std::vector<Drawn> toys(draws.size());
  for (const Sampler& sampler : samplers_) {
    GW_ASSIGN_OR_RETURN(auto places, sampler.DrawOnDevice(sums, draws));
    for (size_t k = 0; k < toys.size(); ++k) toys[k].push_back(std::move(places[k]));
  }
  return toys;
}

double Hypothesis::WordsOnDevice() const {
  double words = 0;
  for (const Sampler& sampler : samplers_) words += sampler.words_on_device();
  return words;
}

absl::StatusOr<std::unique_ptr<Experiment>> Hypothesis::Run(Sums& sums, const v1::Draw* draw,
                                                            const Drawn& drawn) const {
  auto experiment = std::make_unique<Experiment>();
  Likelihood& likelihood = experiment->likelihood = blank_;
  auto dataset = likelihood.datasets.end() - std::ssize(samplers_);
  for (size_t k = 0; k < samplers_.size(); ++k) {
    const Sampler& sampler = samplers_[k];
    if (draw != nullptr) GW_RETURN_IF_ERROR(sampler.CheckSimulationSize());
    Wanted wanted{.draw = draw, .all_columns = !is_own_truth_};
    if (k < drawn.size()) {
      if (const std::optional<Places>& places = drawn[k]) wanted.drawn = &*places;
    }
    GW_ASSIGN_OR_RETURN(runtime::Dataset events, sampler.Events(sums, wanted, sums.memory()));
    experiment->rows += events.row_count;
    dataset->counts = events.weights != nullptr;
    Install(sums, std::move(events), *dataset++);
  }
  for (const Part& part : likelihood.parts) {
    if (is_own_truth_ || !part.data) continue;
    GW_RETURN_IF_ERROR(CheckWithinRanges(part, *likelihood.datasets[*part.data].shards[0].events));
  }
  RandomStream stream(draw != nullptr ? *draw : v1::Draw::default_instance(), kOtherMeasurements);
  RandomStream* const random = draw != nullptr ? &stream : nullptr;
  for (const Measurement& each : measurements_)
    likelihood.fixed_values.push_back(each.Observe(random));
  GW_RETURN_IF_ERROR(RedrawColumns(sums, random, *experiment));
  experiment->objective.fixed = likelihood.fixed_values;
  if (draw != nullptr || !is_own_truth_ ||
      std::ranges::none_of(samplers_, &Sampler::has_rough_rule)) {
    return experiment;
  }

  Local local{.point = true_point_};
  Query query{&experiment->objective, Want::kGradient, false, {&local}};
  GW_RETURN_IF_ERROR(Evaluate(sums, {&query, 1}));
  GW_RETURN_IF_ERROR(query.refusal);
  if (!local.valid()) return experiment;
  experiment->origin = true_point_;
  for (const double derivative : local.gradient) experiment->tilt.push_back(-derivative);
  return experiment;
}

absl::StatusOr<runtime::Dataset> GenerateEvents(Sums& sums, const Likelihood& likelihood,
                                                std::span<const double> values, uint32_t part,
                                                bool normalised, const Wanted& wanted) {
  GW_RETURN_IF_ERROR(CheckValues(likelihood, values));
  if (part >= likelihood.parts.size()) {
    return absl::InvalidArgumentError(
        absl::StrCat("it names part ", part, ", but there are ", likelihood.parts.size()));
  }
  TruePoint point(likelihood, values);
  GW_RETURN_IF_ERROR(point.Take(sums));
  GW_ASSIGN_OR_RETURN(const Sampler sampler,
                      Sampler::Of(sums, likelihood, point.integrals(), part, normalised));
  return sampler.Events(sums, wanted, sums.runtime().dataset_memory.Of(sums.caller().tenant));
}

}  // namespace gradwire::fit
