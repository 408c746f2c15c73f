// Runs a compiler in a child process, where it can be capped, cancelled, and crash alone.
//
// The child is this same executable, so there is one binary to deploy and its two halves are always
// of one version.

#pragma once

#include <sys/types.h>

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "server/backends/backend.h"
#include "server/runtime/compile_memory.h"

namespace gradwire::runtime {

struct CompileLimits {
  std::chrono::milliseconds time = std::chrono::minutes(5);
  uint64_t memory_bytes = uint64_t{8} << 30;  // Of all compiles together. Zero for no limit.
  std::string root;                           // Stands for "/" in tests.
};

// Times a compile from its construction.
class CompileTimer {
 public:
  explicit CompileTimer(std::chrono::milliseconds limit) : limit_(limit) {}

  // Fails once the limit has passed. Before that, it lowers the priority of the thread or process
  // of a compile that has proved long. A short one keeps its own, since a fit is waiting for it.
  absl::Status Check(pid_t worker) const;

  bool proved_long() const;

 private:
  std::chrono::milliseconds limit_;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

// Fails if compiling on could get the server killed along with the compiler. A short compile is
// unlikely to be the cause, so it may be tried again.
absl::Status CheckRoomToCompile(const CompileLimits& limits, const CompileTimer& timer);

// Returns object code or a cubin. `timer` and `claim` are those of a compile that has already
// begun.
absl::StatusOr<std::string> CompileInChild(const backends::CompileJob& job,
                                           const CompileLimits& limits,
                                           const backends::Cancellation& cancellation,
                                           std::optional<CompileTimer> timer = std::nullopt,
                                           CompileMemory::Claim* claim = nullptr);

// The first call of every main() that compiles. If this process is such a child, it does the job
// and returns the code to exit with.
std::optional<int> RunAsCompileChild(int argc, char** argv);

}  // namespace gradwire::runtime
