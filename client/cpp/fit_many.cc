// Restarts and bootstraps of many likelihoods, in a few rounds of fits.

#include <algorithm>
#include <cmath>
#include <limits>
#include <random>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "client/cpp/outcomes.h"
#include "client/cpp/ranged_samples.h"
#include "client/cpp/solutions.h"
#include "gradwire/fit.h"
#include "gradwire/status_macros.h"

namespace gradwire {
namespace {

using internal::Access;
using internal::Description;
using internal::Study;

constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();
// A minimum that is further above the lowest is no answer, and is not worth a pass over a
// simulation.
constexpr double kExcluded = 10;
// The share of a bootstrap's fits that may fail to converge with no note.
constexpr double kMostLost = 0.1;
// The server gives a fit with sandwich errors the same note.
constexpr char kUnknownTerm[] =
    "the errors take each added expression for -ln L of a separate measurement; for an expected "
    "yield, use extended=True";

bool HasMc(const Description& description) {
  return std::ranges::any_of(description.message.parts(), &v1::LikelihoodPart::has_simulation);
}

// Whether it has an `mc`, or an integral over anything but its data.
bool HasSimulation(const Description& description) {
  const auto is_simulated = [&](const v1::Integral& integral) {
    return !description.IsData(integral.dataset());
  };
  return HasMc(description) || std::ranges::any_of(description.message.integrals(), is_simulated);
}

// Which of a call's likelihoods, under which seed.
struct Stream {
  void Name(uint32_t number, v1::Draw& draw) const {
    draw.set_seed(seed);
    draw.set_likelihood(likelihood);
    draw.set_number(number);
  }

  uint64_t seed;
  uint32_t likelihood;
};

absl::Status CheckOptions(const std::vector<Likelihood>& likelihoods,
                          const FitManyOptions& options) {
  if (options.starts == 0) return absl::InvalidArgumentError("starts must be at least 1");
  if (options.starts != 1 && !options.start_points.empty()) {
    return absl::InvalidArgumentError("give a count of starts or start_points, but not both");
  }
  for (const Likelihood& likelihood : likelihoods) {
    if (Access::Of(likelihood).cluster != Access::Of(likelihoods.front()).cluster) {
      return absl::InvalidArgumentError("the likelihoods must all be of one client");
    }
    if (options.bootstrap == 0 || options.resample != Resample::kMc) continue;
    // One that cannot be described is left for the fitter to report.
    const auto description = Access::Of(likelihood).Describe();
    if (!description.ok() && !internal::WasRefused(description.status())) {
      return description.status();
    }
    if (description.ok() && !HasSimulation(**description)) {
      return absl::InvalidArgumentError("resample is kMc, but a likelihood has no simulation");
    }
  }
  return absl::OkStatus();
}

absl::Status AddStarts(const FitManyOptions& options, const Stream& stream, Study& study) {
  for (const Point& start : options.start_points) {
    GW_RETURN_IF_ERROR(study.CheckStart(start));
    study.AddTask(start).mutable_minimum();
  }
  for (uint32_t k = 0; k < options.starts && options.start_points.empty(); ++k) {
    v1::Minimum& minimum = *study.AddTask({}).mutable_minimum();
    if (k > 0) stream.Name(k, *minimum.mutable_random_start());
  }
  for (v1::FitTask& task : study.tasks) {
    task.mutable_minimum()->set_may_leave_out_simulation(study.tasks.size() > 1);
  }
  return absl::OkStatus();
}

void AddBootstrap(const FitManyOptions& options, const Stream& stream, const Point& best,
                  Study& study) {
  const Description& description = *study.description;
  const bool simulation = options.resample != Resample::kData && HasSimulation(description);
  for (uint32_t k = 0; k < options.bootstrap; ++k) {
    v1::BootstrapSample& sample = *study.AddTask(best).mutable_bootstrap();
    stream.Name(k, *sample.mutable_draw());
    sample.set_data(options.resample != Resample::kMc);
    sample.set_simulation(simulation);
  }
}

absl::StatusOr<std::vector<FitResult>> ResultsOf(const Study& study) {
  std::vector<FitResult> results;
  results.reserve(study.tasks.size());
  for (size_t task = 0; task < study.tasks.size(); ++task) {
    GW_ASSIGN_OR_RETURN(FitResult result, internal::ResultOf(study, task));
    results.push_back(std::move(result));
  }
  return results;
}

// Adds a fit from each minimum that matters, if its simulation was left out. Returns, for each, the
// results whose place it takes.
std::vector<std::vector<size_t>> AddCompletions(const FitSet& set, Study& study) {
  const auto is_incomplete = [](const FitResult& result) {
    return result.simulation == Simulation::kLeftOut;
  };
  if (std::ranges::none_of(set.results, is_incomplete)) return {};
  const auto result_at = [&](size_t k) -> const FitResult& { return set.results[k]; };
  std::vector<std::vector<size_t>> groups = internal::GroupSolutions(set.results);
  const FitResult* best = set.best();
  std::erase_if(groups, [&](const std::vector<size_t>& group) {
    return std::ranges::none_of(group, is_incomplete, result_at) ||
           !(internal::Rise(*best, result_at(group[0])) < kExcluded);
  });
  for (const auto& group : groups) study.AddTask(result_at(group[0]).values).mutable_minimum();
  return groups;
}

absl::Status Complete(internal::Fitter& fitter, std::vector<Study>& studies,
                      std::vector<FitSet>& sets) {
  for (;;) {
    std::vector<std::vector<std::vector<size_t>>> places;
    for (size_t k = 0; k < sets.size(); ++k) {
      studies[k].tasks.clear();
      places.push_back(AddCompletions(sets[k], studies[k]));
    }
    if (std::ranges::all_of(places, [](const auto& own) { return own.empty(); }))
      return absl::OkStatus();
    GW_RETURN_IF_ERROR(fitter.Run(studies));
    for (size_t k = 0; k < sets.size(); ++k) {
      GW_ASSIGN_OR_RETURN(const std::vector<FitResult> results, ResultsOf(studies[k]));
      for (size_t task = 0; task < results.size(); ++task) {
        for (const size_t place : places[k][task]) sets[k].results[place] = results[task];
      }
    }
  }
}

// Reviews each minimum that matters. Gives a likelihood with finer quadratures, if one needs that.
absl::StatusOr<std::optional<Likelihood>> ReviewAll(const Likelihood& likelihood, FitSet& set) {
  const auto& samples = Access::Of(likelihood).samples;
  if (std::ranges::all_of(samples, [](const auto& sample) { return !sample.ranged; })) {
    return std::nullopt;
  }
  // A coarse rule may be why a fit failed, or why it went lower than any that converged.
  FitResult& lowest = *std::ranges::min_element(set.results, {}, [](const FitResult& result) {
    return std::isnan(result.objective) ? HUGE_VAL : result.objective;
  });
  if (!lowest.converged()) {
    GW_ASSIGN_OR_RETURN(auto finer, internal::Review(likelihood, lowest));
    if (finer) return finer;
  }
  for (const std::vector<size_t>& group : internal::GroupSolutions(set.results)) {
    FitResult& first = set.results[group.front()];
    if (!(internal::Rise(*set.best(), first) < kExcluded)) break;
    GW_ASSIGN_OR_RETURN(auto finer, internal::Review(likelihood, first));
    if (finer) return finer;
    for (const size_t other : group) {
      if (first.converged()) break;
      set.results[other].status = first.status;
      set.results[other].notes = first.notes;
    }
  }
  return std::nullopt;
}

// The starts near the true minimum may all fall into a spike, and leave a false one the best.
void MarkUndercut(FitSet& set, const FitResult& best) {
  size_t lower = 0;
  double furthest = 0;
  for (const FitResult& result : set.results) {
    if (result.status == FitStatus::kImpossible ||
        !(internal::Rise(best, result) < -internal::kAsLow))
      continue;
    ++lower;
    furthest = std::max(furthest, best.objective - result.objective);
  }
  for (FitResult& result : set.results) {
    if (lower == 0 || !result.converged()) continue;
    result.status = FitStatus::kUndercut;
    result.notes.push_back(absl::StrFormat(
        "%d of %d starts went lower, by up to %.3g, but into a spike or to no minimum, so this may "
        "be a false minimum far from the true one",
        lower, set.results.size(), furthest));
  }
}

// The reasons to distrust a bootstrap.
void AddDoubts(const FitSet& set, FitResult& best) {
  const std::vector<FitResult>& samples = set.bootstrap_samples;
  const size_t lost = samples.size() - std::ranges::count_if(samples, &FitResult::converged);
  if (lost > kMostLost * samples.size()) {
    best.notes.push_back(absl::StrCat(
        lost, " of ", samples.size(),
        " bootstrap samples did not converge, and the bootstrap's errors, which leave them out, "
        "may be too small"));
  }
  const auto& terms = Access::Of(best.likelihood).terms;
  if (!samples.empty() && std::ranges::count(best.notes, kUnknownTerm) == 0 &&
      std::ranges::count(terms, v1::PART_FORM_EXPRESSION, &internal::AddedTerm::form) > 0) {
    best.notes.emplace_back(kUnknownTerm);
  }
}

// The sample covariance, row after row. NaN with fewer than two points.
std::vector<double> CovarianceOf(const std::vector<Point>& points, size_t side) {
  std::vector<double> means(side), covariance(side * side, points.size() < 2 ? kNaN : 0);
  for (const Point& point : points) {
    for (size_t i = 0; i < side; ++i) means[i] += point[i];
  }
  for (double& mean : means) mean /= points.size();
  for (const Point& point : points) {
    for (size_t k = 0; k < covariance.size(); ++k) {
      const size_t i = k / side, j = k % side;
      covariance[k] += (point[i] - means[i]) * (point[j] - means[j]);
    }
  }
  for (double& element : covariance) element /= points.size() - 1.0;
  return covariance;
}

// Whether parameter `k` varies so little only because some parameter is held at a bound: a step of
// one error off that bound moves it by several times its spread.
bool IsSetByABound(const FitResult& best, size_t k, double error) {
  constexpr double kSeveral = 3, kRounding = 1e-12;
  const std::vector<double>& steps = best.spread.steps_off_bounds;
  for (size_t place = k; place < steps.size(); place += best.values.size()) {
    if (std::abs(steps[place]) > kSeveral * error + kRounding * std::abs(best.values[k])) {
      return true;
    }
  }
  return false;
}

void AddBootstrapErrors(FitSet& set) {
  const FitResult* best = set.best();
  const std::vector<std::string>& names = set.results.front().likelihood.parameters().names();
  const size_t side = names.size();
  std::vector<Point> points;
  for (const FitResult& sample : set.bootstrap_samples) {
    if (sample.converged()) internal::FollowPhases(*best, points.emplace_back(sample.values));
  }
  std::vector<double>& covariance = set.bootstrap_covariance = CovarianceOf(points, side);
  for (size_t k = 0; k < side; ++k) {
    if (best != nullptr && (std::ranges::count(best->undetermined, names[k]) > 0 ||
                            IsSetByABound(*best, k, std::sqrt(covariance[k * side + k])))) {
      for (size_t j = 0; j < side; ++j) covariance[k * side + j] = covariance[j * side + k] = kNaN;
    }
    set.bootstrap_errors.push_back(std::sqrt(covariance[k * side + k]));
  }
}

}  // namespace

const FitResult* FitSet::best() const {
  const FitResult* best = nullptr;
  for (const FitResult& result : results) {
    if (result.converged() && (best == nullptr || result.objective < best->objective)) {
      best = &result;
    }
  }
  return best;
}

absl::StatusOr<std::vector<FitSet>> FitMany(const std::vector<Likelihood>& likelihoods,
                                            const FitManyOptions& options) {
  GW_RETURN_IF_ERROR(CheckOptions(likelihoods, options));
  std::vector<FitSet> sets(likelihoods.size());
  if (sets.empty()) return sets;
  const uint64_t seed = options.seed ? *options.seed : std::random_device()();
  std::vector<Study> studies;
  for (uint32_t k = 0; k < sets.size(); ++k) {
    GW_ASSIGN_OR_RETURN(Study study, Study::Of(likelihoods[k], options.fixed, options.errors));
    GW_RETURN_IF_ERROR(AddStarts(options, {seed, k}, study));
    studies.push_back(std::move(study));
  }
  internal::Fitter fitter(*Access::Of(likelihoods.front()).cluster, options.on_progress);
  GW_RETURN_IF_ERROR(fitter.Run(studies));

  for (uint32_t k = 0; k < sets.size(); ++k) {
    sets[k].seed = seed;
    GW_ASSIGN_OR_RETURN(sets[k].results, ResultsOf(studies[k]));
  }
  GW_RETURN_IF_ERROR(Complete(fitter, studies, sets));
  std::vector<Likelihood> refined = likelihoods;
  bool changed = false;
  for (size_t k = 0; k < sets.size(); ++k) {
    GW_ASSIGN_OR_RETURN(const std::optional<Likelihood> finer, ReviewAll(likelihoods[k], sets[k]));
    changed |= finer.has_value();
    refined[k] = finer.value_or(likelihoods[k]);
  }
  if (changed) {
    FitManyOptions again = options;
    again.seed = seed;
    return FitMany(refined, again);
  }
  for (uint32_t k = 0; k < sets.size(); ++k) {
    if (const auto* best = sets[k].best())
      AddBootstrap(options, {seed, k}, best->values, studies[k]);
  }
  GW_RETURN_IF_ERROR(fitter.Run(studies));

  for (size_t k = 0; k < sets.size(); ++k) {
    FitSet& set = sets[k];
    if (const FitResult* lowest = set.best()) {
      FitResult& best = set.results[lowest - set.results.data()];
      GW_ASSIGN_OR_RETURN(set.bootstrap_samples, ResultsOf(studies[k]));
      AddDoubts(set, best);
      MarkUndercut(set, best);
    }
    if (options.bootstrap > 0) AddBootstrapErrors(set);
  }
  return sets;
}

absl::StatusOr<FitSet> FitMany(const Likelihood& likelihood, const FitManyOptions& options) {
  GW_ASSIGN_OR_RETURN(auto sets, FitMany(std::vector{likelihood}, options));
  return std::move(sets.front());
}

}  // namespace gradwire
