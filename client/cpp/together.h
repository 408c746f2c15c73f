// The client's threads: those that share out one call, and those that keep watch between calls.

#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"

namespace gradwire::internal {

// Runs tasks 0 to `count` - 1 at once, under this thread's deadline, and returns when all have
// ended. The first runs on this thread, so a single task costs no other.
std::vector<absl::Status> Together(size_t count, absl::FunctionRef<absl::Status(size_t)> task);

// The first that is not OK, if any.
absl::Status FirstFailure(const std::vector<absl::Status>& outcomes);

// Runs `step` after each `pause`, on a thread of its own. Destruction waits for a step under way.
class Routine {
 public:
  Routine(std::function<std::chrono::milliseconds()> pause, std::function<void()> step);
  ~Routine();

 private:
  struct State;

  std::unique_ptr<State> state_;
};

}  // namespace gradwire::internal
