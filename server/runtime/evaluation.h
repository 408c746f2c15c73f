// Per-event results, a run of events at a time, in bounded memory.

#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "server/backends/backend.h"
#include "server/runtime/runtime.h"

namespace gradwire::runtime {

// Fails unless `points` has a value for each of the kernel's parameters, and no more.
absl::Status CheckPoints(const ir::Kernel& kernel, const backends::Points& points);

struct InvalidEvents {
  uint64_t count = 0;
  int64_t first_row = 0;

  // Rows must come in rising order.
  void Add(int64_t row) {
    if (count++ == 0) first_row = row;
  }
};

// The results of consecutive events at one point.
struct Run {
  size_t point;
  backends::Rows rows;
  std::span<double* const> parts;  // As compiler/use.h lays them out, each indexed from zero.
};

// Not thread-safe. Keeps a reference to the caller.
class Evaluation {
 public:
  static absl::StatusOr<Evaluation> Prepare(Runtime& runtime, const Caller& caller,
                                            const KnownKernel& kernel, backends::Yield yield);

  // Cuts the events into runs of about 1 MiB of results, and hands each to `take` at every point.
  absl::Status ForEachRun(const backends::Events& events, const backends::Points& points,
                          absl::FunctionRef<absl::Status(const Run&)> take);

  // These take `count` events of the run, from `from`.
  InvalidEvents FindInvalid(const Run& run, int64_t from, int64_t count) const;
  // One entry for each output and a last for the gradients, all laid out as on the wire.
  std::vector<std::string> Encode(const Run& run, int64_t from, int64_t count) const;

  // How many events have about 1 MiB of results. At least one.
  int64_t rows_per_message() const;

 private:
  Evaluation(Runtime& runtime, const Caller& caller, std::shared_ptr<const ir::Kernel> kernel,
             backends::Use use, std::shared_ptr<const backends::Program> program);

  const Caller& caller_;
  std::shared_ptr<const ir::Kernel> kernel_;
  std::shared_ptr<const backends::Program> program_;
  std::vector<bool> is_real_;  // By part. The rest are ints and bools.
  std::unique_ptr<Reservation> memory_;
  backends::Plane buffer_{0};
};

}  // namespace gradwire::runtime
