#include "client/cpp/waiting.h"

#include <algorithm>
#include <random>
#include <thread>

#include "gradwire/deadline.h"

namespace gradwire {
namespace {

using namespace std::chrono_literals;

thread_local internal::Clock::time_point current_deadline = internal::kNever;

}  // namespace

Deadline::Deadline(std::chrono::milliseconds time) : outer_(current_deadline) {
  current_deadline = std::min(outer_, internal::After(time));
}

Deadline::~Deadline() { current_deadline = outer_; }

namespace internal {

Clock::time_point CurrentDeadline() { return current_deadline; }

void AdoptDeadline(Clock::time_point deadline) { current_deadline = deadline; }

absl::Status CheckDeadline() {
  if (Clock::now() < current_deadline) return absl::OkStatus();
  return absl::DeadlineExceededError("the deadline has passed");
}

Clock::time_point After(std::chrono::milliseconds time) {
  return Clock::now() + std::clamp<std::chrono::milliseconds>(time, 0ms, 24h * 365);
}

bool Backoff::Pause(Clock::time_point end) {
  const Clock::time_point now = Clock::now();
  if (now >= end) return false;
  std::random_device source;
  const std::chrono::microseconds pause(
      std::uniform_int_distribution(ceiling_.count() / 2, ceiling_.count())(source));
  std::this_thread::sleep_until(std::min(now + pause, end));
  ceiling_ = std::min<std::chrono::microseconds>(2 * ceiling_, 1s);
  return true;
}

}  // namespace internal
}  // namespace gradwire
