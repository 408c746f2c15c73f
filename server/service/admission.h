// The calls that are open: it bounds their number, and ends them when they stall or the server
// stops.
//
// Each holds a thread for as long as it is open, so an idle stream counts like any other call.

#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <list>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"

namespace gradwire::service {

// Thread-safe. It must outlive its tickets.
class Admission {
 public:
  using Clock = std::chrono::steady_clock;

  struct Limits {
    uint32_t calls;
    uint32_t tenant_calls;
    std::chrono::seconds stall;  // The longest that a call may wait for its client.
  };

  enum class Activity { kWorking, kReading, kWriting };

  // One call's place, from Enter until it is destroyed.
  class Ticket {
   public:
    // `interrupt` is called at most once, from another thread, to wake the call and fail it.
    Ticket(Admission& admission, std::function<void(const absl::Status&)> interrupt)
        : admission_(admission), interrupt_(std::move(interrupt)) {}
    Ticket(const Ticket&) = delete;
    Ticket& operator=(const Ticket&) = delete;
    ~Ticket();

    absl::Status Enter(const std::string& tenant);
    void Begin(Activity activity);

    // Why the call was interrupted, or OK.
    absl::Status interruption() const { return interrupted_ ? reason_ : absl::OkStatus(); }

   private:
    friend Admission;

    Admission& admission_;
    const std::function<void(const absl::Status&)> interrupt_;
    std::optional<std::list<Ticket*>::iterator> place_;
    std::string tenant_;
    std::atomic<Activity> activity_ = Activity::kWorking;
    std::atomic<Clock::time_point> since_;
    std::atomic<bool> interrupted_ = false;
    absl::Status reason_;  // Written once, before `interrupted_`.
  };

  explicit Admission(const Limits& limits) : limits_(limits) {}

  size_t open_calls() const;

  // UNAVAILABLE once Close has been called.
  absl::Status CheckOpen() const;
  void Close() { closed_ = true; }

  // Interrupts the calls that have waited too long for their clients. Once closed, any wait for a
  // request is too long, since the request would be refused.
  void InterruptStalled();
  void InterruptAll();

  // Whether no call is open, by the end of `patience` at the latest.
  bool AwaitEmpty(Clock::duration patience);

 private:
  void InterruptIf(absl::FunctionRef<bool(const Ticket&)> chosen, const absl::Status& reason);

  const Limits limits_;
  std::atomic<bool> closed_ = false;
  mutable std::mutex mutex_;
  std::condition_variable emptied_;
  std::list<Ticket*> tickets_;
  std::map<std::string, uint32_t> calls_of_tenant_;  // No count is 0.
};

}  // namespace gradwire::service
