// A limit on how long calls may take.

#pragma once

#include <chrono>

namespace gradwire {

// While it lives, the calls that this thread makes must end within `time` of its making, waits and
// retries included. After that the server stops their work, and they fail with DEADLINE_EXCEEDED.
// Make it a local variable. An inner one cannot extend an outer one.
class [[nodiscard]] Deadline {
 public:
  explicit Deadline(std::chrono::milliseconds time);
  Deadline(const Deadline&) = delete;
  Deadline& operator=(const Deadline&) = delete;
  ~Deadline();

 private:
  const std::chrono::steady_clock::time_point outer_;
};

}  // namespace gradwire
