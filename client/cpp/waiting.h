// Deadlines, and the pauses between the attempts of a call.

#pragma once

#include <chrono>

#include "absl/status/status.h"

namespace gradwire::internal {

using Clock = std::chrono::steady_clock;

inline constexpr Clock::time_point kNever = Clock::time_point::max();

// That of this thread's Deadline, or kNever.
Clock::time_point CurrentDeadline();

// For a thread that does part of another's call.
void AdoptDeadline(Clock::time_point deadline);

// Fails once this thread's deadline has passed.
absl::Status CheckDeadline();

// So long from now. The longest duration, meant as "for ever", does not overflow the clock.
Clock::time_point After(std::chrono::milliseconds time);

// Pauses that double, and are random so that clients refused together do not return together.
class Backoff {
 public:
  // Never sleeps past `end`. Returns false, at once, if that has come.
  bool Pause(Clock::time_point end);

 private:
  std::chrono::microseconds ceiling_ = std::chrono::milliseconds(20);
};

}  // namespace gradwire::internal
