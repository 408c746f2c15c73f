#include "server/fit/scheduler.h"

#include <algorithm>
#include <chrono>
#include <map>
#include <optional>
#include <set>
#include <utility>

#include "gradwire/status_macros.h"
#include "server/fit/local_sums.h"
#include "server/fit/probe.h"
#include "server/fit/studies.h"
#include "server/runtime/work.h"

namespace gradwire::fit {
namespace {

using Clock = std::chrono::steady_clock;

// Long beside a round of small fits, so that few lanes wait for the others at its end.
constexpr std::chrono::milliseconds kSliceOfFits(25);
// On a CPU, more points in a pass gain little. A device or a network has a delay to share.
constexpr size_t kFitsAHostLane = 32, kFitsADistantLane = 1024;
// A sum over this many events keeps one more thread busy by itself.
constexpr uint64_t kRowsAThread = 200'000;
// A fit with an objective of its own, as in a bootstrap, may have its own weights and stored
// columns. A lane takes on such fits up to this many rows, so that those stay in their caches.
constexpr uint64_t kMostDistinctRows = 4 << 20;
// Toys share no events, so a CPU takes only as many at once as stay in a core's own cache.
constexpr uint64_t kCostOfToyRow = 64;
// A device draws up to so many numbers for the toys that come next. It gives each toy one thread,
// so the host is quicker for fewer toys than fill a warp.
constexpr double kMostWordsAhead = 4 << 20;
constexpr size_t kFewestToysAhead = 32;
// A call takes this part of its tenant's memory at most, unless one fit alone needs more.
constexpr double kShareOfMemory = 0.125;

// Beside its sums a fit holds a few Hessians and their factors, and its outcome twice.
double BytesPerFit(const Likelihood& likelihood) {
  constexpr double kMatrices = 12, kVectors = 192, kRecords = 4096;
  const double side = likelihood.free_count();
  return BytesToEvaluate(likelihood, 2, 1) + BytesToAudit(likelihood) + kRecords +
         sizeof(double) * side * (kMatrices * side + kVectors);
}

uint64_t RowsOf(const Likelihood& likelihood) {
  uint64_t rows = 0;
  for (const Dataset& dataset : likelihood.datasets) {
    for (const Shard& shard : dataset.shards) rows += shard.events ? shard.events->row_count : 0;
  }
  return rows;
}

bool HaveOneHypothesis(const v1::FitTask& a, const v1::FitTask& b) {
  const v1::PseudoData &first = a.pseudo_data(), &second = b.pseudo_data();
  return a.likelihood() == b.likelihood() && first.has_truth() == second.has_truth() &&
         first.truth() == second.truth() && std::ranges::equal(first.values(), second.values()) &&
         std::ranges::equal(first.truth_values(), second.truth_values());
}

size_t CeilDiv(size_t a, size_t b) { return (a + b - 1) / b; }

}  // namespace

struct Scheduler::Fit {
  Fit(int number, const v1::FitTask& task, const Objective& objective,
      std::unique_ptr<Experiment> own)
      : number(number),
        task(task),
        experiment(std::move(own)),
        probe(experiment ? experiment->objective : objective),
        study(RunStudy(probe, task)) {
    if (experiment) probe.Tilt(experiment->tilt, experiment->origin);
  }

  const int number;
  const v1::FitTask& task;
  const std::unique_ptr<Experiment> experiment;  // If it is of pseudo-data.
  Probe probe;
  Task<v1::FitOutcome> study;
};

struct Scheduler::Lane {
  void End(std::unique_ptr<Fit>& fit, v1::FitOutcome outcome) {
    outcome.set_task(fit->number);
    outcome.set_steps(fit->probe.steps());
    outcome.set_hessians(fit->probe.hessians());
    outcomes.push_back(std::move(outcome));
    fit = nullptr;
  }

  runtime::Usage usage;
  runtime::Caller caller;  // With the cancellation of whichever thread runs this slice.
  std::unique_ptr<Sums> sums;
  Clock::time_point end_of_slice;
  std::vector<std::unique_ptr<Fit>> fits;
  std::vector<v1::FitOutcome> outcomes;
  // That of the last task with pseudo-data. Each lane makes its own, so that none waits.
  const v1::FitTask* hypothesis_of = nullptr;
  absl::StatusOr<Hypothesis> hypothesis;
  // The toys that a device has drawn, by task, and the first task that it has yet to be offered.
  std::map<int, Hypothesis::Drawn> ahead;
  std::optional<runtime::Reservation> memory_ahead;
  int first_not_offered = 0;
};

Scheduler::Scheduler(runtime::Runtime& runtime, const runtime::Caller& caller,
                     std::span<const Likelihood> likelihoods, const Tasks& tasks,
                     const MakeSums& relay)
    : runtime_(runtime),
      caller_(caller),
      tasks_(tasks),
      relayed_(relay != nullptr),
      memory_(runtime.call_memory.Of(caller.tenant)) {
  for (const Likelihood& likelihood : likelihoods) {
    objectives_.push_back({&likelihood, likelihood.fixed_values});
    rows_.push_back(RowsOf(likelihood));
  }
  const uint64_t threads = relayed_ ? 1 : runtime.backend.host_threads();
  const uint64_t threads_a_lane = std::max<uint64_t>(std::ranges::max(rows_) / kRowsAThread, 1);
  lanes_.resize(std::clamp<uint64_t>(threads / threads_a_lane, 1, tasks.size()));
  for (std::unique_ptr<Lane>& lane : lanes_) {
    lane = std::make_unique<Lane>();
    lane->caller = {.tenant = caller.tenant, .usage = &lane->usage};
    lane->sums =
        relayed_ ? relay(lane->caller) : std::make_unique<LocalSums>(runtime, lane->caller);
  }
}

Scheduler::~Scheduler() = default;

absl::Status Scheduler::Reserve() {
  double bytes = 0;
  for (const Objective& objective : objectives_) {
    bytes = std::max(bytes, BytesPerFit(*objective.likelihood));
  }
  const size_t room = std::max(kShareOfMemory * memory_.share().capacity() / bytes, 1.0);
  lanes_.resize(std::min(lanes_.size(), room));
  const bool distant = relayed_ || runtime_.backend.host_threads() == 0;
  fits_a_lane_ = std::min({distant ? kFitsADistantLane : kFitsAHostLane, room / lanes_.size(),
                           CeilDiv(tasks_.size(), lanes_.size())});
  return memory_.ResizeBytes(bytes * lanes_.size() * fits_a_lane_);
}

absl::StatusOr<std::vector<v1::FitOutcome>> Scheduler::RunSlice() {
  // Neighbours stay together, since they are likely to be of one likelihood.
  for (size_t k = 0; k < waiting_.size(); ++k) {
    lanes_[k * lanes_.size() / waiting_.size()]->fits.push_back(std::move(waiting_[k]));
  }
  waiting_.clear();

  const Clock::time_point end_of_slice = Clock::now() + kSliceOfFits;
  const auto run = [&](int64_t index, const backends::Cancellation& cancellation) {
    Lane& lane = *lanes_[index];
    lane.caller.cancellation = cancellation;
    lane.end_of_slice = end_of_slice;
    return Run(lane);
  };
  const runtime::Work work(runtime_.backend, caller_);
  const absl::Status status =
      runtime_.backend.ForEach(lanes_.size(), work.caller().cancellation, run);

  std::vector<v1::FitOutcome> outcomes;
  for (const std::unique_ptr<Lane>& lane : lanes_) {
    const runtime::Usage usage = std::exchange(lane->usage, {});
    if (caller_.usage != nullptr) *caller_.usage += usage;
    std::ranges::move(lane->fits, std::back_inserter(waiting_));
    std::ranges::move(lane->outcomes, std::back_inserter(outcomes));
    lane->fits.clear();
    lane->outcomes.clear();
  }
  GW_RETURN_IF_ERROR(status);
  return outcomes;
}

absl::Status Scheduler::Run(Lane& lane) {
  do {
    GW_RETURN_IF_ERROR(lane.caller.cancellation.Check());
    GW_RETURN_IF_ERROR(Admit(lane));
    if (lane.fits.empty()) break;
    GW_RETURN_IF_ERROR(Round(lane));
  } while (Clock::now() < lane.end_of_slice);
  return absl::OkStatus();
}

// It is only for speed, so whatever is refused here is left for each toy to try on its own.
absl::Status Scheduler::DrawAhead(Lane& lane, int first) {
  const double words = lane.hypothesis->WordsOnDevice();
  if (runtime_.backend.host_threads() > 0 || words == 0 || first < lane.first_not_offered) {
    return absl::OkStatus();
  }
  const double room = kShareOfMemory * memory_.share().capacity() / sizeof(double);
  const double most = std::min(std::min(kMostWordsAhead, room) / words, 1.0 * kFitsADistantLane);
  std::vector<const v1::Draw*> draws;
  for (int k = first; k < tasks_.size() && k + 1 - first <= most; ++k) {
    if (!tasks_[k].pseudo_data().has_draw() || !HaveOneHypothesis(tasks_[first], tasks_[k])) break;
    draws.push_back(&tasks_[k].pseudo_data().draw());
  }
  lane.first_not_offered = first + static_cast<int>(draws.size());
  lane.ahead.clear();
  runtime::Reservation& memory = lane.memory_ahead.emplace(memory_.share());
  if (draws.size() < kFewestToysAhead ||
      !memory.ResizeBytes(words * draws.size() * sizeof(double)).ok()) {
    return absl::OkStatus();
  }
  auto drawn = lane.hypothesis->DrawOnDevice(*lane.sums, draws);
  if (absl::IsResourceExhausted(drawn.status())) return absl::OkStatus();
  GW_RETURN_IF_ERROR(drawn.status());
  for (Hypothesis::Drawn& toy : *drawn) lane.ahead[first++] = std::move(toy);
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<Experiment>> Scheduler::ExperimentFor(Lane& lane, int number) {
  const v1::FitTask& task = tasks_[number];
  if (!task.has_pseudo_data()) return nullptr;
  const v1::PseudoData& wanted = task.pseudo_data();
  if (lane.hypothesis_of == nullptr || !HaveOneHypothesis(*lane.hypothesis_of, task)) {
    const Likelihood& fitted = *objectives_[task.likelihood()].likelihood;
    const Likelihood* truth = wanted.has_truth() ? objectives_[wanted.truth()].likelihood : nullptr;
    lane.hypothesis = absl::UnknownError("");  // Its memory is given back first.
    lane.hypothesis = Hypothesis::Of(*lane.sums, fitted, truth, wanted);
    lane.hypothesis_of = &task;
  }
  GW_RETURN_IF_ERROR(lane.hypothesis.status());
  if (!wanted.has_draw()) return lane.hypothesis->Run(*lane.sums, nullptr, {});
  GW_RETURN_IF_ERROR(DrawAhead(lane, number));
  const auto drawn = lane.ahead.extract(number);
  if (!drawn) return lane.hypothesis->Run(*lane.sums, &wanted.draw(), {});
  return lane.hypothesis->Run(*lane.sums, &wanted.draw(), drawn.mapped());
}

absl::Status Scheduler::Admit(Lane& lane) {
  if (lane.fits.size() >= fits_a_lane_ || next_task_ >= tasks_.size()) return absl::OkStatus();
  const uint64_t cost_of_own_row = runtime_.backend.host_threads() > 0 ? kCostOfToyRow : 1;
  uint64_t rows = 0;
  std::set<const Objective*> seen;
  const auto count = [&](const Fit& fit) {
    if (fit.experiment) {
      rows += cost_of_own_row * fit.experiment->rows;
      return;
    }
    const bool is_new = seen.insert(&fit.probe.objective()).second;
    if (is_new || fit.task.has_bootstrap()) rows += rows_[fit.task.likelihood()];
  };
  for (const std::unique_ptr<Fit>& fit : lane.fits) count(*fit);
  while (lane.fits.size() < fits_a_lane_ && rows * lanes_.size() < kMostDistinctRows) {
    const int number = next_task_++;
    if (number >= tasks_.size()) break;
    const v1::FitTask& task = tasks_[number];
    const Objective& objective = objectives_[task.likelihood()];
    auto experiment = ExperimentFor(lane, number);
    if (!experiment.ok()) {
      if (!IsRefusal(experiment.status())) return experiment.status();
      lane.outcomes.push_back(Failure(*objective.likelihood, task, experiment.status()));
      lane.outcomes.back().set_task(number);
      break;  // The next may take as long to be refused.
    }
    auto fit = std::make_unique<Fit>(number, task, objective, *std::move(experiment));
    fit->study.Start();
    if (fit->study.done()) {
      lane.End(fit, fit->study.TakeResult());
    } else {
      count(*lane.fits.emplace_back(std::move(fit)));
    }
  }
  return absl::OkStatus();
}

absl::Status Scheduler::Round(Lane& lane) {
  std::vector<Query> queries;
  std::vector<size_t> query_of;
  query_of.reserve(lane.fits.size());
  std::map<std::pair<const Objective*, Want>, size_t> places;
  for (const std::unique_ptr<Fit>& fit : lane.fits) {
    Probe::Question& question = fit->probe.question();
    const Objective* objective = &fit->probe.objective();
    const auto [place, is_new] = places.try_emplace({objective, question.want()}, queries.size());
    if (is_new) queries.push_back({objective, question.want()});
    queries[place->second].points.push_back(&question.local());
    query_of.push_back(place->second);
  }
  GW_RETURN_IF_ERROR(Evaluate(*lane.sums, queries));
  steps_ += lane.fits.size();

  for (size_t k = 0; k < lane.fits.size(); ++k) {
    GW_RETURN_IF_ERROR(lane.caller.cancellation.Check());
    std::unique_ptr<Fit>& fit = lane.fits[k];
    const Query& query = queries[query_of[k]];
    if (!query.refusal.ok()) {
      lane.End(fit, Failure(fit->probe.likelihood(), fit->task, query.refusal));
      continue;
    }
    fit->probe.Resume();
    if (fit->study.done()) lane.End(fit, fit->study.TakeResult());
  }
  std::erase(lane.fits, nullptr);
  return absl::OkStatus();
}

}  // namespace gradwire::fit
