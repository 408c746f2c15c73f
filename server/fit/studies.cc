#include "server/fit/studies.h"

#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "gradwire/ir/text.h"
#include "gradwire/status_macros.h"
#include "server/fit/draws.h"
#include "server/fit/errors.h"
#include "server/fit/hypothesis_test.h"
#include "server/fit/noise.h"
#include "server/fit/profile.h"
#include "server/fit/settle.h"

namespace gradwire::fit {
namespace {

constexpr int kRetreats = 10;
constexpr double kSameValue = 1e-3;
constexpr double kDearAudit = 1e6;  // In nanoseconds.

Vector StartOf(const Likelihood& likelihood, const v1::FitTask& task) {
  if (!task.start().empty()) return {task.start().begin(), task.start().end()};
  Vector start;
  start.reserve(likelihood.free_count());
  for (const uint32_t k : likelihood.free) start.push_back(likelihood.parameters[k].value);
  return start;
}

absl::Status CheckWithin(const Parameter& parameter, const char* verb, double value) {
  if (std::isfinite(value) && parameter.limits().Contains(value)) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat(
      "parameter ", parameter.Quoted(), " ", verb, " at ", ir::ShortestText(value), ", outside [",
      ir::ShortestText(parameter.bounds.low), ", ", ir::ShortestText(parameter.bounds.high), "]"));
}

bool IsFree(const Likelihood& likelihood, uint32_t parameter) {
  return parameter < likelihood.parameters.size() && !likelihood.parameters[parameter].fixed;
}

absl::Status CheckProfile(const Likelihood& likelihood, const v1::ProfilePoint& profile) {
  if (profile.parameter() >= likelihood.parameters.size()) {
    return absl::InvalidArgumentError(absl::StrCat("the profile holds parameter ",
                                                   profile.parameter(), ", but there are ",
                                                   likelihood.parameters.size()));
  }
  if (const size_t size = profile.covariance_size(); size != 0 && size != likelihood.free_count()) {
    return absl::InvalidArgumentError(absl::StrCat("the profile has ", size, " covariances for ",
                                                   likelihood.free_count(), " free parameters"));
  }
  return CheckWithin(likelihood.parameters[profile.parameter()], "is held", profile.value());
}

absl::Status CheckInterval(const Likelihood& likelihood, const v1::ProfileInterval& interval) {
  for (const double number : {interval.rise(), interval.step()}) {
    if (number > 0 && number < kInfinity) continue;
    return absl::InvalidArgumentError(absl::StrCat(
        "an interval's rise and step must be positive and finite, but one is ", number));
  }
  const v1::ProfilePoint& centre = interval.centre();
  GW_RETURN_IF_ERROR(CheckProfile(likelihood, centre));
  if (!interval.has_companion()) return absl::OkStatus();
  const Parameter& held = likelihood.parameters[centre.parameter()];
  const auto is_finite = [](double number) { return std::isfinite(number); };
  if (IsFree(likelihood, interval.companion()) && interval.companion() != centre.parameter() &&
      !held.fixed && !centre.covariance().empty() && centre.covariance(held.position) > 0 &&
      std::ranges::all_of(centre.covariance(), is_finite)) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(
      "a contour needs two free parameters, and a finite covariance with a positive variance");
}

absl::Status CheckTest(const Likelihood& likelihood, const v1::HypothesisTest& test) {
  if (!IsFree(likelihood, test.parameter())) {
    return absl::InvalidArgumentError("a test must name a free parameter");
  }
  Parameter tested = likelihood.parameters[test.parameter()];
  if (tested.periodic) return absl::InvalidArgumentError("a periodic parameter cannot be tested");
  if (!(test.null_value() < tested.bounds.high)) {
    return absl::InvalidArgumentError(absl::StrCat("parameter ", tested.Quoted(),
                                                   " must be able to rise above ",
                                                   ir::ShortestText(test.null_value())));
  }
  GW_RETURN_IF_ERROR(CheckWithin(tested, "is tested", test.null_value()));
  tested.bounds.low = test.null_value();
  for (const double value : test.values())
    GW_RETURN_IF_ERROR(CheckWithin(tested, "is tested", value));
  return absl::OkStatus();
}

absl::Status CheckBootstrap(const Likelihood& likelihood, const v1::BootstrapSample& sample) {
  if (!sample.data() && !sample.simulation()) {
    return absl::InvalidArgumentError("its bootstrap varies neither the data nor the simulation");
  }
  for (const Part& part : likelihood.parts) {
    if (!sample.data() || !part.data || part.scale == 1 || likelihood.TakesSandwich(part)) continue;
    return absl::InvalidArgumentError(absl::StrCat(
        "the likelihood's scale counts each unweighted event ", ir::ShortestText(part.scale),
        " times, but a bootstrap draws it once: remove the scale, or give the events weights"));
  }
  return absl::OkStatus();
}

// With each periodic parameter within its bounds.
Vector Wrapped(const Likelihood& likelihood, Vector point) {
  for (size_t k = 0; k < point.size(); ++k) {
    const Range bounds = likelihood.Free(k).bounds;
    if (!likelihood.Free(k).periodic || bounds.Contains(point[k])) continue;
    const double rest = std::fmod(point[k] - bounds.low, bounds.width());
    point[k] = std::min(bounds.low + (rest < 0 ? rest + bounds.width() : rest), bounds.high);
  }
  return point;
}

// It has no note yet, since that of the ending comes after those on the errors.
v1::FitOutcome Bare(const Ending& ending, const Vector& values) {
  v1::FitOutcome outcome;
  outcome.set_status(ending.status);
  outcome.set_objective(ending.value);
  outcome.mutable_values()->Add(values.begin(), values.end());
  if (ending.verdict) {
    for (const uint32_t k : ending.verdict->Undetermined()) outcome.add_undetermined(k);
  }
  if (const auto& spike = ending.spike) {
    outcome.mutable_spike()->set_part(spike->part);
    outcome.mutable_spike()->mutable_at()->Add(spike->at.begin(), spike->at.end());
    outcome.mutable_spike()->mutable_beside()->Add(spike->beside.begin(), spike->beside.end());
  }
  return outcome;
}

v1::FitOutcome WithoutErrors(const Ending& ending, const Vector& values) {
  v1::FitOutcome outcome = Bare(ending, values);
  if (!ending.note.empty()) outcome.add_notes(ending.note);
  return outcome;
}

// With no data, nothing tells a simulation among the integrals' datasets from the rest.
v1::Simulation SimulationOf(const Likelihood& likelihood) {
  const auto is_exact = [](const Dataset& dataset) {
    return dataset.is_simulation && dataset.exact;
  };
  if (!likelihood.has_data) return v1::SIMULATION_NONE;
  if (std::ranges::any_of(likelihood.datasets, is_exact)) {
    return likelihood.has_noise() ? v1::SIMULATION_MIXED : v1::SIMULATION_EXACT;
  }
  return likelihood.has_noise() ? v1::SIMULATION_RANDOM : v1::SIMULATION_NONE;
}

bool HasObservables(const Likelihood& likelihood) {
  return std::ranges::any_of(likelihood.parts,
                             [](const Part& part) { return !part.observables.empty(); });
}

Task<Vector> ValidRandomStart(Probe& probe, const Box& box, Vector refuge, const v1::Draw& draw) {
  Vector drawn = RandomStart(probe.likelihood(), refuge, draw);
  for (int halvings = 0; halvings < kRetreats; ++halvings) {
    Vector point = drawn;
    const double share = 1 - std::ldexp(1, -halvings);
    for (size_t k = 0; k < point.size(); ++k) point[k] += share * (refuge[k] - drawn[k]);
    Local local = co_await probe.At(box.Clipped(std::move(point)), Want::kGradient);
    if (local.valid()) co_return std::move(local.point);
  }
  co_return drawn;
}

Task<v1::FitOutcome> FindMinimum(Probe& probe, Vector start, const v1::Minimum& task) {
  const Likelihood& likelihood = probe.likelihood();
  const Box box(likelihood);
  if (task.has_random_start()) {
    start = co_await ValidRandomStart(probe, box, std::move(start), task.random_start());
  }
  Ending ending = co_await Settle(probe, box, std::move(start), Purpose::kErrors);
  if (ending.verdict && ending.plateau) {
    ending.status = v1::FIT_STATUS_UNCONVERGED;
    ending.verdict.reset();
    ending.note =
        absl::StrCat("the fit ended on a plateau: ", likelihood.Free(*ending.plateau).Quoted(),
                     " has no effect here, though it has at other values");
  }
  Vector values = Wrapped(likelihood, ending.point);
  if (!ending.verdict) co_return WithoutErrors(ending, values);

  // The values must be those at which the objective and the errors were found.
  std::vector<uint32_t> unwrapped;
  if (values != ending.point) {
    const Local there = co_await probe.At(values, Want::kGradient);
    if (!(std::abs(there.value - ending.value) < kSameValue * ending.verdict->evidence().unit)) {
      for (uint32_t k = 0; k < values.size(); ++k) {
        if (values[k] != ending.point[k]) unwrapped.push_back(k);
      }
      values = ending.point;
    }
  }
  v1::FitOutcome outcome = Bare(ending, values);
  outcome.set_simulation(SimulationOf(likelihood));
  Audit audit;
  if (task.may_leave_out_simulation() && outcome.simulation() != v1::SIMULATION_NONE &&
      CostOfAudit(likelihood) > kDearAudit) {
    outcome.set_simulation(v1::SIMULATION_LEFT_OUT);
  } else if (outcome.simulation() != v1::SIMULATION_NONE || HasObservables(likelihood)) {
    Local there = co_await probe.At(ending.point, Want::kAudit);
    if (!there.audit || !AllFinite(there.audit->noise.entries)) {
      outcome.set_status(v1::FIT_STATUS_INVALID);
      outcome.set_simulation(v1::SIMULATION_NONE);
      outcome.add_notes("the fit ended where the noise of the simulation is not finite");
      co_return outcome;
    }
    audit = *std::move(there.audit);
    if (outcome.simulation() != v1::SIMULATION_NONE) {
      outcome.set_effective_mc_size(audit.effective_size);
    }
  }
  for (const std::string& fault : {likelihood.beyond_simulation, audit.negative_density}) {
    if (fault.empty()) continue;
    outcome.set_status(v1::FIT_STATUS_IMPOSSIBLE);
    outcome.add_notes(fault);
  }
  AddErrors(likelihood, ending, audit.noise, outcome);
  if (!ending.note.empty()) outcome.add_notes(ending.note);
  if (!unwrapped.empty()) {
    outcome.add_notes(
        "left outside their bounds, because the likelihood does not repeat with the period that "
        "they declare: " +
        ListNames(likelihood, unwrapped));
  }
  co_return outcome;
}

// It has no errors, since its weights are counts, which the sandwich would square.
Task<v1::FitOutcome> FitBootstrapSample(Probe& probe, Vector best,
                                        const v1::BootstrapSample& task) {
  const Likelihood& likelihood = probe.likelihood();
  const auto has_data = [](const Part& part) { return part.data || part.yield_of; };
  // Another experiment would have had other constraints too. Moving a Gaussian's mean by its own
  // error adds a gradient whose variance is the Gaussian's curvature.
  if (task.data() && !std::ranges::all_of(likelihood.parts, has_data)) {
    const Local constraints = co_await probe.At(best, Want::kConstraints);
    if (constraints.valid()) probe.Tilt(RandomGradient(constraints.hessian, task.draw()), best);
  }
  Objective resampled = probe.objective();
  resampled.resampling = {BootstrapKey(task.draw()), task.data(), task.simulation()};
  probe.Change(std::move(resampled));
  const Box box(likelihood);
  const Ending ending = co_await Settle(probe, box, std::move(best), Purpose::kValues);
  co_return WithoutErrors(ending, Wrapped(likelihood, ending.point));
}

Task<v1::FitOutcome> FitProfilePoint(Probe& probe, Vector best, const v1::ProfilePoint& task) {
  Profile profile(probe, task);
  const Ending ending = co_await profile.At(task.value(), std::move(best));
  co_return WithoutErrors(ending, ending.point);
}

Task<v1::FitOutcome> FindInterval(Probe& probe, Vector best, const v1::ProfileInterval& task) {
  Profile profile(probe, task.centre());
  const auto [lowest, ends] = co_await profile.FindInterval(std::move(best), task);
  v1::FitOutcome outcome = WithoutErrors(lowest, lowest.point);
  outcome.mutable_interval()->set_low(ends.low);
  outcome.mutable_interval()->set_high(ends.high);
  co_return outcome;
}

Task<v1::FitOutcome> RunTest(Probe& probe, Vector start, const v1::FitTask& task) {
  const bool is_asimov = task.has_pseudo_data() && !task.pseudo_data().has_draw();
  const TestResult found = co_await TestHypotheses(probe, std::move(start), task.test(), is_asimov);
  v1::FitOutcome outcome = WithoutErrors(found.best, Wrapped(probe.likelihood(), found.best.point));
  outcome.mutable_undetermined()->Add(found.undetermined.begin(), found.undetermined.end());
  outcome.mutable_rises()->Add(found.rises.begin(), found.rises.end());
  outcome.set_effective_events(found.effective_events);
  co_return outcome;
}

Task<v1::FitOutcome> Refuse(const Likelihood& likelihood, const v1::FitTask& task) {
  co_return Failure(likelihood, task, likelihood.refusal);
}

}  // namespace

absl::Status CheckTask(const Likelihood& likelihood, const v1::FitTask& task) {
  const size_t size = likelihood.free_count();
  if (size == 0) return absl::InvalidArgumentError("the model has no free parameters to fit");
  if (task.study_case() == v1::FitTask::STUDY_NOT_SET) {
    return absl::InvalidArgumentError("it names no study");
  }
  const Vector start = StartOf(likelihood, task);
  if (start.size() != size) {
    return absl::InvalidArgumentError(
        absl::StrCat("its start has ", start.size(), " values for ", size, " free parameters"));
  }
  for (size_t k = 0; k < size; ++k) {
    GW_RETURN_IF_ERROR(CheckWithin(likelihood.Free(k), "starts", start[k]));
  }
  if (task.has_bootstrap()) return CheckBootstrap(likelihood, task.bootstrap());
  if (task.has_test()) return CheckTest(likelihood, task.test());
  if (task.has_interval()) return CheckInterval(likelihood, task.interval());
  return task.has_profile() ? CheckProfile(likelihood, task.profile()) : absl::OkStatus();
}

Task<v1::FitOutcome> RunStudy(Probe& probe, const v1::FitTask& task) {
  if (!probe.likelihood().refusal.ok()) return Refuse(probe.likelihood(), task);
  Vector start = StartOf(probe.likelihood(), task);
  if (task.has_minimum()) return FindMinimum(probe, std::move(start), task.minimum());
  if (task.has_bootstrap()) return FitBootstrapSample(probe, std::move(start), task.bootstrap());
  if (task.has_test()) return RunTest(probe, std::move(start), task);
  if (task.has_profile()) return FitProfilePoint(probe, std::move(start), task.profile());
  return FindInterval(probe, std::move(start), task.interval());
}

v1::FitOutcome Failure(const Likelihood& likelihood, const v1::FitTask& task,
                       const absl::Status& refusal) {
  const Ending ending{v1::FIT_STATUS_FAILED, {}, kNaN, std::string(refusal.message())};
  v1::FitOutcome outcome = WithoutErrors(ending, Wrapped(likelihood, StartOf(likelihood, task)));
  outcome.set_failure_code(static_cast<uint32_t>(refusal.code()));
  return outcome;
}

}  // namespace gradwire::fit
