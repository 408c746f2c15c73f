// A channel with the rules for trying again: see docs/protocol.md.

#pragma once

#include <chrono>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "client/cpp/channel.h"
#include "client/cpp/failures.h"
#include "gradwire/client.h"

namespace gradwire::internal {

// The size that large data is cut to, in both directions.
inline constexpr uint64_t kChunkBytes = 1 << 20;

// Something that a server may lose: a kernel or a dataset.
class Resource {
 public:
  virtual ~Resource() = default;
  virtual const std::string& id() const = 0;
  virtual absl::Status Resend() const = 0;
};

// Safe to share between threads.
class Connection final : public Channel {
 public:
  // Returns once the server has accepted a call.
  static absl::StatusOr<std::shared_ptr<const Connection>> Open(const std::string& address,
                                                                const ConnectOptions& options);

  // Repeats `attempt` while the server is away or overloaded, or lacks one of `needs`, each within
  // a bound. Every use of the channel belongs in an attempt.
  absl::Status Retry(const std::vector<const Resource*>& needs,
                     absl::FunctionRef<absl::Status()> attempt) const;

  // Brief, for destructors. A hold that outlives it ends by its idle time.
  void Release(const v1::ReleaseRequest& request) const;

  // The least of `wanted` and the limit of that name, as the server last gave it.
  uint64_t Within(const char* limit, uint64_t wanted) const;

 private:
  Connection(const std::string& address, const Credentials& credentials,
             const ConnectOptions& options);

  absl::Status Greet(std::chrono::milliseconds wait) const;
  absl::Status AskStatus(Clock::time_point end) const;
  // Returns once a server answers, even with a refusal. Takes the time that passes off `wait_left`.
  absl::Status AwaitServer(const absl::Status& failure, Backoff& backoff,
                           std::chrono::milliseconds& wait_left) const;
  // Reads the token's file again, once a call, since a withdrawn token may have been replaced.
  absl::Status RenewToken(const absl::Status& refusal, bool& renewed) const;

  const std::string address_;
  const Credentials credentials_;
  const std::chrono::milliseconds restart_wait_, overload_wait_;
  mutable std::mutex mutex_;
  mutable std::map<std::string, uint64_t> limits_;  // Guarded by `mutex_`.
};

}  // namespace gradwire::internal
