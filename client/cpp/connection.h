// A channel with the rules for trying again: see docs/internals/protocol.md.

#pragma once

#include <atomic>
#include <chrono>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "client/cpp/channel.h"
#include "client/cpp/failures.h"
#include "client/cpp/together.h"
#include "gradwire/client.h"

namespace gradwire::internal {

// The size that large data is cut to, in both directions.
inline constexpr uint64_t kChunkBytes = 1 << 20;

// Counts the comings and goings of a cluster's replicas.
using Epoch = std::atomic<uint64_t>;

class Connection;

// Something that a server may lose: a kernel or a dataset.
class Resource {
 public:
  virtual ~Resource() = default;
  virtual const std::string& id() const = 0;
  virtual absl::Status Resend(const Connection& connection) const = 0;
};

// Safe to share between threads.
class Connection final : public Channel {
 public:
  // With an `epoch` the server is a replica, which starts as down. Without, it is always up.
  Connection(const std::string& address, const std::string& name, Credentials credentials,
             const ConnectOptions& options, std::shared_ptr<Epoch> epoch);
  ~Connection();

  const std::string& address() const { return address_; }

  // Returns once a lone server has accepted a call.
  absl::Status Greet(std::chrono::milliseconds wait) const;
  // Marks a replica up or down. One that is too busy to accept a call is not waited for, but is up.
  absl::Status GreetOnce(Clock::time_point answer_by) const;

  // Repeats `attempt` while the server is away or overloaded, or lacks one of `needs`, each within
  // a bound. Every use of the channel belongs in an attempt. A replica that is away is not waited
  // for, but marked down.
  absl::Status Retry(const std::vector<const Resource*>& needs,
                     absl::FunctionRef<absl::Status()> attempt) const;
  // The same for making a dataset. A replica with no room is not waited for either: see RoomIn.
  absl::Status RetryToStore(const std::vector<const Resource*>& needs,
                            absl::FunctionRef<absl::Status()> attempt) const;

  // Gives the hold a short idle time, and renews it in the background until its release, so that it
  // lapses soon after this process ends. With a server that cannot renew, it does nothing.
  void Lease(v1::DatasetReference& reference) const;
  // Brief, for destructors. A server that misses it is told when it next answers a call or, if it
  // is a replica, its watch. A hold that outlives all that ends by its idle time.
  void Release(const v1::ReleaseRequest& request) const;
  bool owes_releases() const;

  bool up() const { return up_; }
  absl::Status WhyDown() const;
  // Asks a replica for a sign of life, and marks it up or down.
  void Watch() const;
  // Cancels a replica's calls, and any more until it is up again.
  void MarkDown(const absl::Status& cause) const;

  // Learns the server's limits anew, if it answers soon.
  void AskLimits() const { AskStatus(Clock::now()).IgnoreError(); }
  // The least of `wanted` and the limit of that name, as the server last gave it.
  uint64_t Within(const char* limit, uint64_t wanted) const;
  // Whether the server last named that feature. Absent if it has named none yet.
  std::optional<bool> Has(const char* feature) const;

 private:
  bool is_replica() const { return epoch_ != nullptr; }
  void MarkUp() const;
  // Asks at least once, and again until `end`.
  absl::Status AwaitGreeting(Clock::time_point end, Clock::time_point answer_by) const;
  // Gives the server until `end`, but at least a second and at most a minute.
  absl::Status AskStatus(Clock::time_point end) const;
  // Returns the server's instance, and keeps its limits and features.
  absl::StatusOr<std::string> AskInstance(Clock::time_point end) const;
  // Fails if a load balancer scatters the calls. Asks nothing unless the instance has changed.
  absl::Status CheckOneServer() const;
  // Returns OK if a replica's call is worth repeating there, and otherwise marks it down.
  absl::Status CheckStillThere(const absl::Status& failure, int& interruptions) const;
  // Returns whether the server has heard it.
  bool SendRelease(const v1::ReleaseRequest& request, Clock::time_point end) const;
  void SendOwedReleases(Clock::time_point end) const;
  std::chrono::milliseconds PauseBetweenRenewals() const;
  absl::Status RenewLeases() const;
  // Returns once a server answers, even with a refusal. Takes the time that passes off `wait_left`.
  absl::Status AwaitServer(const absl::Status& failure, Backoff& backoff,
                           std::chrono::milliseconds& wait_left) const;
  // Reads the token's file again, once a call, since a withdrawn token may have been replaced.
  absl::Status RenewToken(const absl::Status& refusal, bool& renewed) const;

  const std::string address_;
  const Credentials credentials_;
  const std::chrono::milliseconds restart_wait_, overload_wait_, replica_timeout_;
  const std::shared_ptr<Epoch> epoch_;
  mutable std::atomic<bool> up_;
  mutable std::atomic<bool> ignoring_releases_ = false;
  mutable std::atomic<uint64_t> explained_changes_ = 0;  // Those of instance that were restarts.
  mutable std::mutex mutex_;                             // Guards the rest, and changes of `up_`.
  mutable std::map<std::string, uint64_t> limits_;
  mutable std::vector<std::string> features_;
  mutable std::string why_down_ = "it has not answered yet";
  mutable std::vector<v1::ReleaseRequest> owed_releases_;
  mutable std::map<std::string, v1::DatasetReference> leases_;  // By holder.
  mutable std::unique_ptr<Routine> renewals_;                   // From the first lease on.
};

}  // namespace gradwire::internal
