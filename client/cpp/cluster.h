// The servers behind a Client, with the rules for carrying on when some are lost.
//
// A single server is a cluster of one seat. It is never down: its connection waits out an outage.
// A replica's connection instead gives up at once, and the work goes to the others.

#pragma once

#include <atomic>
#include <memory>
#include <string>
#include <vector>

#include "client/cpp/seats.h"

namespace gradwire::internal {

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

  // Counts up, for work that any replica can take.
  uint64_t NextTurn() const { return turn_++; }

 private:
  Cluster(std::unique_ptr<Seats> seats, bool replicated, const ConnectOptions& options);

  absl::Status Greet(const std::vector<std::string>& addresses,
                     std::chrono::milliseconds wait) const;

  const std::unique_ptr<Seats> seats_;
  const bool replicated_;
  const std::chrono::milliseconds restart_wait_, overload_wait_;
  mutable std::atomic<uint64_t> turn_ = 0;
};

}  // namespace gradwire::internal
