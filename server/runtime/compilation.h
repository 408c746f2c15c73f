// One compile, from its wait for a slot to its code, under one limit of time.

#pragma once

#include <optional>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "server/backends/backend.h"
#include "server/runtime/caller.h"
#include "server/runtime/compile_process.h"

namespace gradwire::runtime {

// It takes a slot at its first step and keeps it to the end, since a compile that made way would
// still hold its memory. Meanwhile the caller has no slot for computing. Not thread-safe.
class Compilation {
 public:
  // Keeps references to all four.
  Compilation(backends::Slots& slots, CompileMemory& memory, const CompileLimits& limits,
              const Caller& caller)
      : memory_(memory),
        limits_(limits),
        caller_(caller),
        turn_(slots.Of(caller.tenant), caller.cancellation) {}
  ~Compilation();

  const Caller& caller() const { return caller_; }

  // Waits for the slot, if it has none yet. The steps below begin with this.
  absl::Status Start();

  // Claims the memory for work on the caller's own thread, on a graph of so many nodes.
  absl::Status MakeRoom(uint64_t nodes);

  // Runs `work` on a thread of its own, whose priority can fall, and stops it at a checkpoint (see
  // compiler/checkpoint.h) if the caller goes or a limit is passed. Work that outgrows its claim on
  // memory is run again from the start, with a larger one.
  absl::Status Run(absl::FunctionRef<void()> work);

  absl::StatusOr<std::string> Compile(const backends::CompileJob& job);

 private:
  // Sets `fits` to whether `bytes` were enough.
  absl::Status RunWithin(uint64_t bytes, absl::FunctionRef<void()> work, bool& fits);

  CompileMemory& memory_;
  const CompileLimits& limits_;
  const Caller& caller_;
  backends::Turn turn_;
  std::optional<CompileTimer> timer_;
  std::optional<CompileMemory::Claim> claim_;
};

}  // namespace gradwire::runtime
