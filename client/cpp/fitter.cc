#include "client/cpp/fitter.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "absl/strings/str_cat.h"
#include "client/cpp/loose_likelihood.h"
#include "client/cpp/relay.h"
#include "gradwire/ir/text.h"
#include "gradwire/status_macros.h"

namespace gradwire::internal {
namespace {

// Of one call, and well under a server's limit on a message.
constexpr uint64_t kHeaderBytes = 8 << 20;
// Bounds on the bytes of a parameter's settings, and of a shard's id and hold.
constexpr uint64_t kSettingsBytes = 64, kReferenceBytes = 128;

// A fixed parameter may be held anywhere, so its bounds do not travel.
void WriteSettings(const Study& study, v1::Likelihood& message) {
  int position = 0;
  for (const auto& [name, settings] : study.likelihood.parameters().all()) {
    const ParameterOptions& options = settings.options;
    v1::LikelihoodParameter& parameter = *message.mutable_parameters(position++);
    parameter.set_value(options.fixed ? study.fixed.at(name) : settings.start);
    if (options.fixed) continue;
    parameter.set_periodic(options.periodic);
    if (std::isfinite(options.lower) || std::isfinite(options.upper)) {
      parameter.mutable_bounds()->set_low(options.lower);
      parameter.mutable_bounds()->set_high(options.upper);
    }
    if (options.start_range) {
      parameter.mutable_start_range()->set_low(options.start_range->first);
      parameter.mutable_start_range()->set_high(options.start_range->second);
    }
  }
}

// What is left of a header's room: see the limits in docs/internals/protocol.md.
struct HeaderRoom {
  explicit HeaderRoom(const Cluster& cluster) : fits(cluster.Within("fits", kHeaderBytes)) {
    for (const char* limit : {"values", "parameters", "terms"}) {
      list_entries += cluster.Within(limit, kHeaderBytes);
    }
  }

  // These return whether there was room.
  bool Take(const Description& description) {
    const v1::Likelihood& message = description.message;
    bytes -= message.ByteSizeLong() + kSettingsBytes * message.parameters_size() +
             kReferenceBytes * description.shards.size();
    list_entries -= 1 + message.parameters_size() + message.datasets_size() +
                    message.integrals_size() + message.parts_size() + description.shards.size();
    return bytes >= 0 && list_entries >= 0;
  }
  bool Take(const v1::FitTask& task) {
    constexpr uint64_t kFraming = 16;  // Its tag and length, and its likelihood's position.
    bytes -= task.ByteSizeLong() + kFraming;
    return --fits >= 0 && --list_entries >= 0 && bytes >= 0;
  }

  int64_t fits, bytes = kHeaderBytes, list_entries = 0;
};

// Cuts a lane's hands into those of each call. A fit that is larger than the room goes alone.
std::vector<std::vector<Hand>> CutIntoCalls(const Cluster& cluster, const std::vector<Hand>& hands,
                                            std::span<const Study> studies) {
  const HeaderRoom whole(cluster);
  HeaderRoom room = whole;
  std::vector<std::vector<Hand>> calls(1);
  for (const Hand& hand : hands) {
    bool listed = false;
    for (const size_t task : hand.tasks) {
      const auto take = [&] {
        return (listed || room.Take(*hand.description)) &&
               room.Take(studies[hand.study].tasks[task]);
      };
      if (!take() && !calls.back().empty()) {
        calls.emplace_back();
        room = whole;
        listed = false;
        take();
      }
      if (!std::exchange(listed, true)) {
        calls.back().push_back({hand.study, hand.description, hand.holdings});
      }
      calls.back().back().tasks.push_back(task);
    }
  }
  return calls;
}

std::vector<size_t> Unfinished(const Study& study) {
  std::vector<size_t> tasks;
  for (size_t task = 0; task < study.tasks.size(); ++task) {
    if (!study.outcomes[task]) tasks.push_back(task);
  }
  return tasks;
}

// Returns how many of the tasks had no outcome yet.
uint64_t Refuse(const std::vector<size_t>& tasks, const absl::Status& refusal, Study& study) {
  uint64_t count = 0;
  for (const size_t task : tasks) {
    if (study.outcomes[task]) continue;
    study.outcomes[task].emplace(refusal);
    ++count;
  }
  return count;
}

// Whether another round, with the replicas as they then are, could get past it.
bool IsPassing(const absl::Status& status) {
  return WasInterrupted(status) || RoomIn(status) != Room::kNotTheCause;
}

}  // namespace

absl::StatusOr<Study> Study::Of(const Likelihood& likelihood, const NamedValues& fixed,
                                ErrorMethod errors) {
  const ParameterList& parameters = likelihood.parameters();
  if (parameters.names().empty()) {
    return absl::InvalidArgumentError("the likelihood has no free parameters to fit");
  }
  GW_ASSIGN_OR_RETURN(const std::vector<double> values, parameters.FixedValuesWith(fixed));
  const Likelihood held = likelihood.Held();
  Study study{.likelihood = held, .loose = Loose(held), .errors = errors};
  for (size_t k = 0; k < values.size(); ++k) study.fixed[parameters.fixed_names()[k]] = values[k];
  return study;
}

absl::Status Study::CheckStart(const Point& start) const {
  const ParameterList& parameters = likelihood.parameters();
  if (start.size() != parameters.names().size()) {
    return absl::InvalidArgumentError(absl::StrCat("a start has ", start.size(),
                                                   " values but the likelihood has ",
                                                   parameters.names().size(), " free parameters"));
  }
  auto next = start.begin();
  for (const auto& [name, settings] : parameters.all()) {
    const ParameterOptions& options = settings.options;
    if (options.fixed) continue;
    const double value = *next++;
    const bool within = options.periodic || (options.lower <= value && value <= options.upper);
    if (std::isfinite(value) && within) continue;
    return absl::InvalidArgumentError(absl::StrCat(
        "parameter ", ir::Quoted(name), " starts at ", ir::ShortestText(value), ", outside [",
        ir::ShortestText(options.lower), ", ", ir::ShortestText(options.upper), "]"));
  }
  return absl::OkStatus();
}

v1::FitTask& Study::AddTask(const Point& start) {
  tasks.emplace_back().mutable_start()->Add(start.begin(), start.end());
  return tasks.back();
}

// The attempts at one Fit call. All that it is given must outlive it.
class Fitter::Call {
 public:
  Call(Fitter& fitter, const Lane& lane, std::span<const Hand> hands, std::span<Study> studies)
      : fitter_(fitter), lane_(lane), hands_(hands), studies_(studies), relay_(fitter.cluster_) {
    for (const Hand& hand : hands) {
      if (lane.relayed) relay_.Add(*hand.description);
    }
  }

  // OK means that every task has its outcome, or that the fitter has stopped.
  absl::Status Run() {
    while (fitter_.stopped().ok() && WriteHeader()) {
      GW_RETURN_IF_ERROR(lane_.server->Retry(needs_, [&] {
        const absl::Status status = Attempt();
        // After any outcome the header is out of date, and the bounds on retries start again.
        const bool got_some = unanswered_ < outcomes_.size();
        return got_some && !absl::IsInternal(status) ? absl::OkStatus() : status;
      }));
    }
    return absl::OkStatus();
  }

 private:
  // Returns whether any task is left.
  bool WriteHeader() {
    needs_.clear();
    outcomes_.clear();
    request_.Clear();
    v1::FitHeader& header = *request_.mutable_header();
    header.set_relayed(lane_.relayed);
    // A response is also what lets a lane see that another has stopped the fitter.
    header.set_report_progress(fitter_.on_progress_ != nullptr || fitter_.cluster_.replicated());
    for (const Hand& hand : hands_) {
      Study& study = studies_[hand.study];
      const size_t before = outcomes_.size();
      for (const size_t task : hand.tasks) {
        if (study.outcomes[task]) continue;
        (*header.add_tasks() = study.tasks[task]).set_likelihood(header.likelihoods_size());
        outcomes_.push_back(&study.outcomes[task]);
      }
      if (outcomes_.size() == before) continue;
      v1::Likelihood& message = *header.add_likelihoods() = hand.description->message;
      WriteSettings(study, message);
      message.set_errors(static_cast<v1::ErrorMethod>(study.errors));
      NameHoldings(*hand.description, hand.holdings, message, needs_);
    }
    unanswered_ = outcomes_.size();
    return unanswered_ > 0;
  }

  // To drop the stream unfinished cancels the call.
  absl::Status Attempt() {
    if (!fitter_.stopped().ok()) return absl::OkStatus();
    const std::unique_ptr<FitWire> wire = lane_.server->OpenFit();
    GW_RETURN_IF_ERROR(lane_.relayed ? wire->Write(request_) : wire->WriteLast(request_));
    for (uint64_t steps = 0; unanswered_ > 0;) {
      v1::FitResponse response;
      GW_RETURN_IF_ERROR(wire->Read(response));
      for (v1::FitOutcome& outcome : *response.mutable_outcomes()) {
        if (outcome.task() >= outcomes_.size() || outcomes_[outcome.task()]->has_value()) {
          return BadAnswer(absl::StrCat("it ends fit ", outcome.task(), " out of turn"));
        }
        auto* place = outcomes_[outcome.task()];
        place->emplace(std::move(outcome));
        --unanswered_;
      }
      const uint64_t more_steps = std::max(response.steps(), steps) - steps;
      steps += more_steps;
      fitter_.Report(response.outcomes_size(), more_steps);
      if (!response.wanted().empty()) GW_RETURN_IF_ERROR(Answer(response, *wire));
      if (!fitter_.stopped().ok()) return absl::OkStatus();
    }
    wire->Finish().IgnoreError();  // It no longer matters if the server goes.
    return absl::OkStatus();
  }

  absl::Status Answer(const v1::FitResponse& response, FitWire& wire) {
    if (!lane_.relayed) return BadAnswer("it wants sums of events that it has");
    auto results = relay_.Sum(response.wanted());
    v1::FitRequest request;
    v1::RelayedSums& sums = *request.mutable_sums();
    if (WasRefused(results.status())) {
      sums.set_failure_code(static_cast<uint32_t>(results.status().code()));
      sums.set_failure_message(std::string(results.status().message()));
    } else if (!results.ok()) {
      // The relay has done its own waiting, and this is no fault of the leader's.
      fitter_.Stop(results.status());
      return absl::OkStatus();
    } else {
      uint64_t bytes = 0;
      for (v1::TermResult& result : *results) {
        if (bytes > kChunkBytes) {
          GW_RETURN_IF_ERROR(wire.Write(request));
          sums.Clear();
          bytes = 0;
        }
        bytes += result.ByteSizeLong();
        *sums.add_results() = std::move(result);
      }
    }
    return wire.Write(request);
  }

  Fitter& fitter_;
  const Lane& lane_;
  const std::span<const Hand> hands_;
  const std::span<Study> studies_;
  Relay relay_;
  v1::FitRequest request_;
  std::vector<const Resource*> needs_;
  // One for each task of the header. No other lane has the same tasks.
  std::vector<std::optional<absl::StatusOr<v1::FitOutcome>>*> outcomes_;
  size_t unanswered_ = 0;
};

absl::Status Fitter::Run(std::span<Study> studies) {
  for (Study& study : studies) {
    study.outcomes.assign(study.tasks.size(), std::nullopt);
    if (study.tasks.empty()) continue;
    const auto description = Access::Of(study.likelihood).Describe();
    if (description.ok()) {
      study.description = *description;
    } else if (WasRefused(description.status())) {
      Report(Refuse(Unfinished(study), description.status(), study), 0);
    } else {
      return description.status();
    }
  }
  const auto has_work = [](const Study& study) { return !Unfinished(study).empty(); };
  while (stopped().ok() && std::ranges::any_of(studies, has_work)) {
    GW_RETURN_IF_ERROR(
        cluster_.Persist([&](const Roster& roster) { return RunRound(roster, studies); }));
  }
  return stopped();
}

absl::Status Fitter::RunRound(const Roster& roster, std::span<Study> studies) {
  const uint64_t finished_before = finished();
  std::vector<Hand> hands;
  for (size_t k = 0; k < studies.size(); ++k) {
    std::vector<size_t> tasks = Unfinished(studies[k]);
    if (tasks.empty()) continue;
    const Description& description = *studies[k].description;
    auto holdings = SettleShards(roster, description.shards);
    if (holdings.ok()) {
      hands.push_back({k, &description, *std::move(holdings), std::move(tasks)});
    } else if (WasRefused(holdings.status())) {
      Report(Refuse(tasks, holdings.status(), studies[k]), 0);
    } else {
      return holdings.status();
    }
  }
  const std::vector<Lane> lanes = dealer_.Deal(roster, hands);
  const absl::Status failure = FirstFailure(Together(lanes.size(), [&](size_t k) {
    absl::Status status = RunLane(lanes[k], studies);
    if (!status.ok() && !(cluster_.replicated() && IsPassing(status))) Stop(status);
    return status;
  }));
  return stopped().ok() && finished() == finished_before ? failure : absl::OkStatus();
}

absl::Status Fitter::RunLane(const Lane& lane, std::span<Study> studies) {
  for (const std::vector<Hand>& hands : CutIntoCalls(cluster_, lane.hands, studies)) {
    GW_RETURN_IF_ERROR(RunHands(lane, hands, studies));
  }
  return absl::OkStatus();
}

absl::Status Fitter::RunHands(const Lane& lane, std::span<const Hand> hands,
                              std::span<Study> studies) {
  absl::Status status = Call(*this, lane, hands, studies).Run();
  if (!WasRefused(status)) return status;
  if (hands.size() == 1) {
    Report(Refuse(hands.front().tasks, status, studies[hands.front().study]), 0);
    return absl::OkStatus();
  }
  GW_RETURN_IF_ERROR(RunHands(lane, hands.first(hands.size() / 2), studies));
  return RunHands(lane, hands.subspan(hands.size() / 2), studies);
}

void Fitter::Report(uint64_t finished, uint64_t steps) {
  const std::lock_guard lock(mutex_);
  progress_.finished += finished;
  progress_.steps += steps;
  if (stopped_.ok() && on_progress_ != nullptr && !on_progress_(progress_)) {
    stopped_ = absl::CancelledError("on_progress cancelled the fits");
  }
}

uint64_t Fitter::finished() const {
  const std::lock_guard lock(mutex_);
  return progress_.finished;
}

void Fitter::Stop(const absl::Status& cause) {
  const std::lock_guard lock(mutex_);
  stopped_.Update(cause);
}

absl::Status Fitter::stopped() const {
  const std::lock_guard lock(mutex_);
  return stopped_;
}

}  // namespace gradwire::internal
