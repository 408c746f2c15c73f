// The servers behind a Client, with the rules for carrying on when some are lost.
//
// A single server is a cluster of one seat. It is never down: its connection waits out an outage.
// A replica's connection instead gives up at once, and the work goes to the others.

#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#include "client/cpp/seats.h"

namespace gradwire::internal {

// The names that were most recently used, up to a bound. Safe to share between threads.
class RecentNames {
 public:
  // Counts as a use of them if it is true.
  bool HasAll(const std::vector<std::string>& names);
  void Add(const std::vector<std::string>& names);

 private:
  std::mutex mutex_;
  std::set<std::string> newer_, older_;  // Guarded by `mutex_`. A full `newer_` replaces `older_`.
};

// Safe to share between threads.
class Cluster {
 public:
  // Returns once a server has accepted a call. `listed` says that the user gave a list.
  static absl::StatusOr<std::shared_ptr<const Cluster>> Open(
      const std::vector<std::string>& addresses, bool listed, const ConnectOptions& options,
      const Resolver& resolver);

  bool replicated() const { return replicated_; }

  // Repeats `round` while it fails for want of replicas or of room on them, within bounds. It is
  // given a roster with at least one replica up. Every use of a connection belongs in a round.
  absl::Status Persist(absl::FunctionRef<absl::Status(const Roster&)> round) const;

  // Runs `task` once, even if no replica is up.
  absl::Status Survey(absl::FunctionRef<void(const Roster&)> task) const;

  // The least of `wanted` and every replica's limit of that name.
  uint64_t Within(const char* limit, uint64_t wanted) const;

  // Whether a replica that is up has listed its features, and not that one.
  bool Lacks(const char* feature) const;

  // Counts up, for work that any replica can take.
  uint64_t NextTurn() const { return turn_++; }

  // The code that the servers have been asked for. One that has lost it says so when it is called.
  RecentNames& compiled() const { return compiled_; }

 private:
  Cluster(std::unique_ptr<Seats> seats, bool replicated, const ConnectOptions& options);

  absl::Status Greet(const std::vector<std::string>& addresses,
                     std::chrono::milliseconds wait) const;

  const std::unique_ptr<Seats> seats_;
  const bool replicated_;
  const std::chrono::milliseconds restart_wait_, overload_wait_;
  mutable std::atomic<uint64_t> turn_ = 0;
  mutable RecentNames compiled_;
};

}  // namespace gradwire::internal
