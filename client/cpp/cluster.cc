#include "client/cpp/cluster.h"

#include <algorithm>
#include <iostream>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "client/cpp/sharding.h"
#include "gradwire/status_macros.h"

namespace gradwire::internal {
namespace {

using namespace std::chrono_literals;

// In one call. Each restart is two changes.
constexpr uint64_t kMostChangesPerSeat = 16;

// Why the replicas that are down are, after any other `reasons`.
std::string WhoIsDown(const Roster& roster, std::vector<std::string> reasons = {}) {
  constexpr size_t kMostListed = 3;
  for (size_t seat = 0; seat < roster.replicas.size(); ++seat) {
    if (!roster.up[seat]) reasons.emplace_back(roster.replicas[seat]->WhyDown().message());
  }
  if (const size_t count = reasons.size(); count > kMostListed) {
    reasons.resize(kMostListed);
    reasons.push_back(absl::StrCat("and ", count - kMostListed, " more"));
  }
  return absl::StrJoin(reasons, "; ");
}

// The pauses of one wait, whose time starts with the first.
class Wait {
 public:
  explicit Wait(std::chrono::milliseconds time) : time_(time) {}

  // Returns false once the time is up.
  bool Pause() {
    if (end_ == kNever) end_ = After(time_);
    if (Clock::now() >= end_) return false;
    backoff_.Pause(std::min(end_, CurrentDeadline()));
    return true;
  }

  double seconds() const { return time_.count() / 1e3; }

 private:
  std::chrono::milliseconds time_;
  Clock::time_point end_ = kNever;
  Backoff backoff_;
};

// Returns OK, after a pause, if the call is worth repeating.
absl::Status OutlastRefusal(const absl::Status& refusal, Wait& overload) {
  if (!WaitingMayHelp(refusal) || overload.seconds() <= 0) return refusal;
  if (overload.Pause()) return absl::OkStatus();
  return WithContext(absl::StrCat("still refused after ", overload.seconds(), " s"), refusal);
}

}  // namespace

bool RecentNames::HasAll(const std::vector<std::string>& names) {
  {
    const std::lock_guard lock(mutex_);
    const auto known = [&](auto& name) { return newer_.contains(name) || older_.contains(name); };
    if (!std::ranges::all_of(names, known)) return false;
  }
  Add(names);
  return true;
}

void RecentNames::Add(const std::vector<std::string>& names) {
  constexpr size_t kMostNewer = 8192;  // Both sets together then take about 2 MiB.
  const std::lock_guard lock(mutex_);
  if (newer_.size() >= kMostNewer) older_ = std::exchange(newer_, {});
  newer_.insert(names.begin(), names.end());
}

Cluster::Cluster(std::unique_ptr<Seats> seats, bool replicated, const ConnectOptions& options)
    : seats_(std::move(seats)),
      replicated_(replicated),
      restart_wait_(options.restart_wait),
      overload_wait_(options.overload_wait) {}

absl::StatusOr<std::shared_ptr<const Cluster>> Cluster::Open(
    const std::vector<std::string>& addresses, bool listed, const ConnectOptions& options,
    const Resolver& resolver) {
  if (addresses.empty()) return absl::InvalidArgumentError("the list of addresses is empty");
  if (options.replica_timeout <= 0ms) {
    return absl::InvalidArgumentError("replica_timeout must be more than 0");
  }
  GW_RETURN_IF_ERROR(CheckNotForked());
  std::vector<Entry> entries;
  for (const std::string& address : addresses) {
    if (address.empty()) {
      return absl::InvalidArgumentError("the address is empty: give host:port or unix:/path");
    }
    if (absl::StrContains(address, ',')) {  // gRPC would quietly use one part.
      return absl::InvalidArgumentError("an address has a comma: give replicas as a list");
    }
    GW_ASSIGN_OR_RETURN(Credentials credentials, FindCredentials(address, options));
    entries.push_back({address, std::move(credentials)});
  }
  std::vector<std::string> unknown;
  for (Entry& entry : entries) {
    entry.found = LookUp(entry.address, resolver);
    if (entry.found.empty()) unknown.push_back("no address is known for " + entry.address);
  }

  if (const Entry& only = entries.front(); !listed && only.found.size() <= 1) {
    auto server = std::make_shared<Connection>(only.address, only.address, only.credentials,
                                               options, nullptr);
    GW_RETURN_IF_ERROR(server->Greet(options.connect_wait));
    return std::shared_ptr<const Cluster>(
        new Cluster(std::make_unique<Seats>(std::move(server)), false, options));
  }
  std::shared_ptr<const Cluster> cluster(
      new Cluster(std::make_unique<Seats>(std::move(entries), options, resolver), true, options));
  GW_RETURN_IF_ERROR(cluster->Greet(addresses, options.connect_wait));
  // If every name was unknown at first, Greet has waited for one of them.
  if (unknown.size() == addresses.size()) unknown.clear();
  if (const std::string down = WhoIsDown(cluster->seats_->roster(), unknown); !down.empty()) {
    std::cerr << "gradwire: warning: carrying on without some replicas: " + down + "\n";
  }
  return cluster;
}

absl::Status Cluster::Greet(const std::vector<std::string>& addresses,
                            std::chrono::milliseconds wait) const {
  Wait patience(wait), overload(overload_wait_);
  const Clock::time_point start = Clock::now(), end = After(wait);
  for (int hang_ups = 0;; seats_->LookUpAgain()) {
    const Roster roster = seats_->roster();
    // Short at first, so that a frozen replica holds up no others. Then longer, for slow ones.
    const Clock::time_point now = Clock::now(), answer_by = std::min(now + 2 * (now - start), end);
    const std::vector<absl::Status> outcomes = Together(roster.replicas.size(), [&](size_t seat) {
      roster.replicas[seat]->WaitUntilConnected(std::min(After(100ms), CurrentDeadline()));
      return roster.replicas[seat]->GreetOnce(answer_by);
    });
    for (const absl::Status& outcome : outcomes) {
      if (!outcome.ok() && !absl::IsUnavailable(outcome) && !WaitingMayHelp(outcome))
        return outcome;
    }
    if (std::ranges::any_of(outcomes, &absl::Status::ok)) return absl::OkStatus();
    GW_RETURN_IF_ERROR(CheckDeadline());
    // One that is busy is up, but has not told its limits.
    if (const auto busy = std::ranges::find_if(outcomes, WaitingMayHelp); busy != outcomes.end()) {
      GW_RETURN_IF_ERROR(OutlastRefusal(*busy, overload));
      continue;
    }
    hang_ups = !outcomes.empty() && std::ranges::all_of(outcomes, HungUp) ? hang_ups + 1 : 0;
    if (hang_ups < kMostHangUps && patience.Pause()) continue;
    if (!outcomes.empty()) return WithContext("no replica answers", outcomes.front());
    return absl::UnavailableError("no address is known for " + absl::StrJoin(addresses, ", "));
  }
}

absl::Status Cluster::Survey(absl::FunctionRef<void(const Roster&)> task) const {
  GW_RETURN_IF_ERROR(CheckNotForked());
  const Seats::Work work(*seats_);
  task(seats_->roster());
  return absl::OkStatus();
}

absl::Status Cluster::Persist(absl::FunctionRef<absl::Status(const Roster&)> round) const {
  GW_RETURN_IF_ERROR(CheckNotForked());
  if (!replicated_) return round(seats_->roster());
  const Seats::Work work(*seats_);
  Wait outage(restart_wait_), overload(overload_wait_);
  for (uint64_t changes = 0, out_of_room = 0;;) {
    GW_RETURN_IF_ERROR(CheckDeadline());
    const Roster roster = seats_->roster();
    const size_t live = std::ranges::count(roster.up, true);
    absl::Status status = live > 0 ? round(roster) : absl::UnavailableError("no replica is up");
    const Room room = RoomIn(status);
    if (!WasInterrupted(status) && room == Room::kNotTheCause) return status;

    if (seats_->epoch() != roster.epoch ||
        (room == Room::kNoneHere && ++out_of_room <= kMostShards)) {
      // The next round sees the change, or moves the shard, so there is nothing to wait for.
    } else if (room == Room::kNotYet || (room == Room::kNoneAnywhere && live == roster.up.size())) {
      GW_RETURN_IF_ERROR(OutlastRefusal(status, overload));
    } else if (!outage.Pause()) {
      const std::string down = live == roster.up.size() ? "" : " (" + WhoIsDown(roster) + ")";
      return absl::UnavailableError(
          absl::StrCat("gave up after ", outage.seconds(), " s: ", status.message(), down));
    }
    if (seats_->epoch() == roster.epoch) continue;
    outage = Wait(restart_wait_);
    if (++changes > kMostChangesPerSeat * roster.up.size()) {
      return absl::UnavailableError(absl::StrCat("replicas came or went ", changes,
                                                 " times during one call: ", status.message()));
    }
  }
}

uint64_t Cluster::Within(const char* limit, uint64_t wanted) const {
  if (!CheckNotForked().ok()) return wanted;  // A lock may be held for ever, and no call follows.
  for (const auto& replica : seats_->roster().replicas) wanted = replica->Within(limit, wanted);
  return wanted;
}

bool Cluster::Lacks(const char* feature) const {
  if (!CheckNotForked().ok()) return false;  // As in Within.
  return std::ranges::any_of(seats_->roster().Live(), [&](const auto& replica) {
    return !replica->Has(feature).value_or(true);
  });
}

}  // namespace gradwire::internal
