// Puts the pieces of an Evaluate stream together, and checks that every row is answered once.

#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "client/cpp/connection.h"
#include "gradwire/calls.h"
#include "gradwire/ir/kernel.h"

namespace gradwire::internal {

// The part of a call that one batch, or one shard, asks of one stream.
struct Block {
  size_t first_point;
  uint32_t point_count;
  uint64_t first_row;  // As the server numbers it.
  uint64_t row_count;
  uint64_t place = 0;  // That of its first event among the call's results.
};

class Assembly {
 public:
  // Makes room for the whole call. `kernel` must outlive the assembly.
  Assembly(const ir::Kernel& kernel, Derivatives derivatives, const Block& whole);

  // Reads until all of `block` is answered. After a failure, the same block can be read again.
  // Several threads may read at once, each its own blocks.
  absl::Status Read(EvaluateWire& wire, const Block& block);

  std::vector<Evaluation> Take() &&;

 private:
  absl::Status Place(const v1::EvaluateResponse& response, const Block& block);

  const ir::Kernel& kernel_;
  std::vector<ir::ColumnSchema> outputs_;
  uint64_t derivatives_per_event_ = 0;
  std::vector<Evaluation> results_;
  // For each point, the memory of a cache kernel's outputs, which `results_` owns.
  std::vector<std::vector<std::byte*>> output_bytes_;
  std::mutex mutex_;
  // By point and place, so that a block which is read again is not counted twice.
  std::map<std::pair<size_t, uint64_t>, InvalidEvents> invalid_;  // Guarded by `mutex_`.
};

}  // namespace gradwire::internal
