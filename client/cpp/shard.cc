#include "client/cpp/shard.h"

#include <algorithm>
#include <map>
#include <random>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "client/cpp/sharding.h"
#include "gradwire/status_macros.h"

namespace gradwire::internal {
namespace {

using namespace std::chrono_literals;

std::string RandomHolder() {
  std::random_device source;
  std::string holder;
  for (int k = 0; k < 4; ++k) absl::StrAppend(&holder, absl::Hex(source(), absl::kZeroPad8));
  return holder;
}

absl::Status CannotResend(const Recipe& recipe, const absl::Status& status) {
  const char* reason = absl::IsDataLoss(status) ? ", because its events have changed" : "";
  return WithContext(
      absl::StrCat("the server lost ", recipe.label, ", and it cannot be sent again", reason),
      status);
}

absl::Status NamingWholes(const Shard& shard, const absl::Status& status) {
  std::string message(status.message());
  NameWholes(shard, message);
  return WithMessage(message, status);
}

// Settles those of `wanted` that need it, on a thread for each replica that they will try first.
// Of several failures it gives that of the first shard, and so names the first row at fault.
absl::Status SettleAll(const Roster& roster, std::span<const Shard* const> shards,
                       std::vector<Assignment>& wanted) {
  std::map<size_t, std::vector<size_t>> by_seat;
  for (size_t k = 0; k < wanted.size(); ++k) {
    const Shard& shard = *shards[wanted[k].index];
    wanted[k].holding = shard.HoldingIfSettled(roster);
    if (wanted[k].holding != nullptr) continue;
    by_seat[SeatsFor(shard.recipe()->slot, roster.up).front()].push_back(k);
  }
  if (by_seat.empty()) return absl::OkStatus();
  std::vector<absl::Status> outcomes(wanted.size());
  Together(by_seat.size(), [&](size_t queue) {
    for (const size_t k : std::next(by_seat.begin(), queue)->second) {
      const Shard& shard = *shards[wanted[k].index];
      auto holding = shard.Settle(roster);
      if (!holding.ok()) return outcomes[k] = NamingWholes(shard, holding.status());
      wanted[k].holding = *std::move(holding);
    }
    return absl::OkStatus();
  });
  return FirstFailure(outcomes);
}

std::vector<std::vector<Assignment>> ByReplica(std::vector<Assignment> assignments) {
  std::vector<std::vector<Assignment>> groups;
  for (Assignment& assignment : assignments) {
    const auto group = std::ranges::find(groups, &assignment.holding->replica(), [](auto& others) {
      return &others.front().holding->replica();
    });
    (group == groups.end() ? groups.emplace_back() : *group).push_back(std::move(assignment));
  }
  return groups;
}

}  // namespace

Holding::Holding(std::shared_ptr<const Connection> replica, std::shared_ptr<const Recipe> recipe)
    : replica_(std::move(replica)), recipe_(std::move(recipe)) {
  reference_.set_id(recipe_->id);
  reference_.mutable_hold()->set_holder(RandomHolder());
  reference_.mutable_hold()->set_idle_seconds(recipe_->idle_seconds);
  if (recipe_->idle_seconds == 0) replica_->Lease(reference_);
}

Holding::~Holding() {
  v1::ReleaseRequest request;
  request.set_dataset_id(reference_.id());
  request.set_holder(reference_.hold().holder());
  replica_->Release(request);
}

absl::StatusOr<v1::DatasetInfo> Holding::Send() const {
  std::shared_ptr<const Holding> source;
  if (const auto users = recipe_->users_source.lock()) source = users->holding();
  if (recipe_->source != nullptr && (source == nullptr || source->replica_ != replica_)) {
    source = std::make_shared<Holding>(replica_, recipe_->source);
  }
  GW_ASSIGN_OR_RETURN(v1::DatasetInfo info,
                      recipe_->send(*replica_, reference_.hold(), source.get()));
  if (info.id() != id()) return BadAnswer("it names another dataset");
  return info;
}

absl::Status Holding::Resend(const Connection&) const {
  const absl::Status status = Send().status();
  out_of_room_ = RoomIn(status) != Room::kNotTheCause;
  return CannotResend(*recipe_, status);
}

std::shared_ptr<const Shard> Shard::Loose(const std::shared_ptr<const Shard>& shard) {
  if (shard->followed_) return shard;
  const auto loose = std::make_shared<Shard>(shard->recipe_, shard->info_);
  loose->followed_ = shard;
  return loose;
}

std::shared_ptr<const Shard> Shard::Held(const std::shared_ptr<const Shard>& shard) {
  if (!shard->followed_) return shard;
  if (auto followed = shard->followed_->lock()) return followed;
  return std::make_shared<Shard>(shard->recipe_, shard->info_);
}

std::shared_ptr<const Holding> Shard::holding() const {
  if (followed_) {
    const auto followed = followed_->lock();
    return followed == nullptr ? nullptr : followed->holding();
  }
  const std::lock_guard lock(mutex_);
  return holding_;
}

std::shared_ptr<const Holding> Shard::HoldingIfSettled(const Roster& roster) const {
  if (followed_) {
    const auto followed = followed_->lock();
    return followed == nullptr ? nullptr : followed->HoldingIfSettled(roster);
  }
  const std::lock_guard lock(mutex_);
  return epoch_ >= roster.epoch && !holding_->out_of_room() ? holding_ : nullptr;
}

absl::StatusOr<std::shared_ptr<const Holding>> Shard::Settle(const Roster& roster) const {
  if (followed_) {
    const auto followed = followed_->lock();
    return followed == nullptr ? Shard(recipe_, info_).Settle(roster) : followed->Settle(roster);
  }
  // Declared first, so that its release comes after other threads may go on.
  std::shared_ptr<const Holding> current;
  {
    std::unique_lock lock(mutex_);
    while (moving_) {
      GW_RETURN_IF_ERROR(CheckDeadline());
      moved_.wait_until(lock, std::min(After(1min), CurrentDeadline()));
    }
    moving_ = true;
    current = holding_;
  }
  const absl::Cleanup let_others_in = [this] {
    const std::lock_guard lock(mutex_);
    moving_ = false;
    moved_.notify_all();
  };
  if (auto settled = HoldingIfSettled(roster)) return settled;

  auto next = Move(roster, current);
  if (!next.ok()) {
    if (current == nullptr && absl::IsDataLoss(next.status()) && !info_.id().empty()) {
      return CannotResend(*recipe_, next.status());
    }
    if (current == nullptr) return WithContext(recipe_->label, next.status());
    if (current->out_of_room() || !roster.IsLive(current->replica())) {
      return CannotResend(*recipe_, next.status());
    }
    GW_RETURN_IF_ERROR(CheckDeadline());
    next = current;  // The move was only for the sake of balance.
  }
  const std::lock_guard lock(mutex_);
  holding_ = *next;
  epoch_ = std::max(epoch_, roster.epoch);
  return next;
}

absl::StatusOr<std::vector<std::shared_ptr<const Connection>>> Shard::Choices(
    const Roster& roster) const {
  std::vector<std::shared_ptr<const Connection>> choices;
  for (const size_t seat : SeatsFor(recipe_->slot, roster.up)) {
    choices.push_back(roster.replicas[seat]);
  }
  // Beside its nearest source that is still held, it needs no upload and shares that one's columns.
  for (const Recipe* step = recipe_.get(); step != nullptr; step = step->source.get()) {
    const std::shared_ptr<const Shard> source = step->users_source.lock();
    if (source == nullptr) continue;
    GW_ASSIGN_OR_RETURN(const auto beside, source->Settle(roster));
    const auto same =
        std::ranges::find(choices, &beside->replica(), [](auto& c) { return c.get(); });
    if (same != choices.end()) std::rotate(choices.begin(), same, same + 1);
    break;
  }
  return choices;
}

absl::StatusOr<std::shared_ptr<const Holding>> Shard::Move(
    const Roster& roster, const std::shared_ptr<const Holding>& current) const {
  GW_ASSIGN_OR_RETURN(const auto choices, Choices(roster));
  absl::Status refusal;
  for (const auto& replica : choices) {
    if (current != nullptr && !current->out_of_room() && &current->replica() == replica.get()) {
      return current;
    }
    auto holding = std::make_shared<const Holding>(replica, recipe_);
    auto info = holding->Send();
    if (info.ok()) {
      if (info_.id().empty()) info_ = *std::move(info);
      return holding;
    }
    if (RoomIn(info.status()) == Room::kNotTheCause) return info.status();
    // To pass over one that is busy for a moment would leave it idle for the whole fit.
    if (DetailOf(info.status()).too_many_calls()) return WithRoom(Room::kNotYet, info.status());
    if (!WaitingMayHelp(refusal)) refusal = info.status();
  }
  return WithRoom(current == nullptr ? Room::kNotYet : Room::kNoneAnywhere,
                  WithContext("no replica has room", refusal));
}

void NameWholes(const Shard& shard, std::string& message) {
  for (const Recipe* step = shard.recipe().get(); step != nullptr; step = step->source.get()) {
    absl::StrReplaceAll(
        {{"of dataset " + step->id.substr(0, 12), "of dataset " + step->whole_id.substr(0, 12)}},
        &message);
  }
}

absl::StatusOr<Holdings> SettleShards(const Roster& roster, std::span<const Shard* const> shards) {
  std::vector<Assignment> wanted(shards.size());
  for (size_t k = 0; k < shards.size(); ++k) wanted[k].index = k;
  GW_RETURN_IF_ERROR(SettleAll(roster, shards, wanted));
  Holdings holdings;
  for (Assignment& assignment : wanted) holdings.push_back(std::move(assignment.holding));
  return holdings;
}

absl::Status SendShards(const Cluster& cluster, std::span<const Shard* const> shards) {
  return cluster.Persist(
      [&](const Roster& roster) { return SettleShards(roster, shards).status(); });
}

absl::Status OnEveryShard(
    const Cluster& cluster, std::span<const Shard* const> shards,
    absl::FunctionRef<absl::Status(const Connection&, std::span<const Assignment>)> task) {
  std::vector<bool> done(shards.size());
  return cluster.Persist([&](const Roster& roster) -> absl::Status {
    std::vector<Assignment> wanted;
    for (size_t k = 0; k < shards.size(); ++k) {
      if (!done[k]) wanted.push_back({k});
    }
    GW_RETURN_IF_ERROR(SettleAll(roster, shards, wanted));
    const std::vector<std::vector<Assignment>> groups = ByReplica(std::move(wanted));
    std::vector<absl::Status> outcomes = Together(groups.size(), [&](size_t k) {
      return task(groups[k].front().holding->replica(), groups[k]);
    });
    for (size_t k = 0; k < groups.size(); ++k) {
      for (const Assignment& assignment : groups[k]) {
        done[assignment.index] = outcomes[k].ok();
        if (!outcomes[k].ok()) outcomes[k] = NamingWholes(*shards[assignment.index], outcomes[k]);
      }
    }
    return FirstFailure(outcomes);
  });
}

}  // namespace gradwire::internal
