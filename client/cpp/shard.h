// Shards: how each is sent, where it lies, and how work reaches it. A whole dataset is one shard.

#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "client/cpp/cluster.h"

namespace gradwire::internal {

class Holding;
class Shard;

// How to put a shard on any replica, under any hold. Immutable.
struct Recipe {
  std::string id;
  std::string whole_id;       // That of its dataset.
  std::string label;          // What messages call it.
  uint32_t idle_seconds = 0;  // Zero for a hold that is renewed.
  uint64_t first_row = 0;     // In the upload that it came from.
  uint64_t slot = 0;
  // A derived shard keeps its source's recipe but not its hold, so the server can drop the source.
  std::shared_ptr<const Recipe> source;
  std::weak_ptr<const Shard> users_source;
  // `source` is null for an upload, and otherwise on the same replica, though perhaps not yet sent.
  std::function<absl::StatusOr<v1::DatasetInfo>(const Connection&, const v1::Hold&,
                                                const Holding* source)>
      send;
};

// One claim on a shard on one replica, dropped on destruction. Safe to share between threads.
class Holding final : public Resource {
 public:
  // Sends nothing yet.
  Holding(std::shared_ptr<const Connection> replica, std::shared_ptr<const Recipe> recipe);
  Holding(const Holding&) = delete;
  Holding& operator=(const Holding&) = delete;
  ~Holding() override;

  const std::string& id() const override { return recipe_->id; }
  const Connection& replica() const { return *replica_; }
  const v1::DatasetReference& reference() const { return reference_; }
  uint64_t first_row() const { return recipe_->first_row; }

  absl::StatusOr<v1::DatasetInfo> Send() const;
  absl::Status Resend(const Connection& replica) const override;
  // Whether the replica lost the shard, and then had no room for it.
  bool out_of_room() const { return out_of_room_; }

 private:
  const std::shared_ptr<const Connection> replica_;
  const std::shared_ptr<const Recipe> recipe_;
  v1::DatasetReference reference_;
  mutable std::atomic<bool> out_of_room_ = false;
};

// A user's hold on a shard, which moves as replicas come and go. Safe to share between threads.
class Shard {
 public:
  // Sends nothing yet.
  explicit Shard(Recipe recipe) : recipe_(std::make_shared<Recipe>(std::move(recipe))) {}
  // The same, for one that a server has described before.
  Shard(std::shared_ptr<const Recipe> recipe, v1::DatasetInfo info)
      : recipe_(std::move(recipe)), info_(std::move(info)) {}

  // A loose shard holds nothing itself. It uses the hold of `shard` while that lives, and after
  // that is sent for each call that settles it.
  static std::shared_ptr<const Shard> Loose(const std::shared_ptr<const Shard>& shard);
  // The same events as a shard that is not loose.
  static std::shared_ptr<const Shard> Held(const std::shared_ptr<const Shard>& shard);

  const std::shared_ptr<const Recipe>& recipe() const { return recipe_; }
  // As a server first gave it. Only for a shard that has been settled.
  const v1::DatasetInfo& info() const { return info_; }

  // Null until it has been settled.
  std::shared_ptr<const Holding> holding() const;
  // The same, but null too if it may have to move under this roster.
  std::shared_ptr<const Holding> HoldingIfSettled(const Roster& roster) const;
  // Sends it to where it belongs, unless it is there. A call that still uses an earlier holding
  // keeps that alive.
  absl::StatusOr<std::shared_ptr<const Holding>> Settle(const Roster& roster) const;

 private:
  absl::StatusOr<std::shared_ptr<const Holding>> Move(
      const Roster& roster, const std::shared_ptr<const Holding>& current) const;
  absl::StatusOr<std::vector<std::shared_ptr<const Connection>>> Choices(
      const Roster& roster) const;

  const std::shared_ptr<const Recipe> recipe_;
  std::optional<std::weak_ptr<const Shard>> followed_;  // Set in a loose one.
  mutable v1::DatasetInfo info_;  // Written once, before any other thread can see the shard.
  mutable std::mutex mutex_;      // Guards the rest.
  mutable std::condition_variable moved_;
  mutable bool moving_ = false;
  mutable uint64_t epoch_ = 0;  // That of the roster under which it was last settled.
  mutable std::shared_ptr<const Holding> holding_;
};

// One for each of some shards, in their order.
using Holdings = std::vector<std::shared_ptr<const Holding>>;

// A server names a row by its shard's id, which the user has never seen. This puts the id of the
// whole dataset in its place.
void NameWholes(const Shard& shard, std::string& message);

// Settles them all, in one round of Cluster::Persist.
absl::StatusOr<Holdings> SettleShards(const Roster& roster, std::span<const Shard* const> shards);

// The same, in as many rounds as it takes.
absl::Status SendShards(const Cluster& cluster, std::span<const Shard* const> shards);

// One of the shards that were asked for, and its hold on the replica that is to work on it.
struct Assignment {
  size_t index;
  std::shared_ptr<const Holding> holding;
};

// Settles the shards, and gives each replica's to `task`, all at once. A task that fails with its
// replica is repeated in full, wherever its shards go. OK means that each shard was in exactly one
// task that succeeded, and in none after that.
absl::Status OnEveryShard(
    const Cluster& cluster, std::span<const Shard* const> shards,
    absl::FunctionRef<absl::Status(const Connection&, std::span<const Assignment>)> task);

}  // namespace gradwire::internal
