// Columns that were checked, cut into the batches of the wire.

#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "gradwire/columns.h"
#include "gradwire/ir/kernel.h"
#include "gradwire/v1/data.pb.h"

namespace gradwire::internal {

// Protobuf carries only UTF-8, and refuses anything else without saying where.
absl::Status CheckUtf8(const char* role, const std::string& name);

// Arrays that fit their kinds, all of one length.
class Events {
 public:
  static absl::StatusOr<Events> Of(const Columns& columns, const std::optional<Array>& weights);
  // Checks all the columns, and keeps those that `kernel` reads.
  static absl::StatusOr<Events> ReadBy(const ir::Kernel& kernel, const Columns& columns);

  const std::vector<ir::ColumnSchema>& schemas() const { return schemas_; }
  bool weighted() const { return weights_.has_value(); }
  uint64_t row_count() const { return row_count_; }

  // The events from `first` up to `end`, in the same memory.
  Events Slice(uint64_t first, uint64_t end) const;

  // Reads every byte.
  // Fails only if the deadline passes.
  absl::StatusOr<std::string> Id() const;

  // Of one event on the wire.
  uint64_t row_bytes() const;

  // Fills `batch` with about kChunkBytes of the events from `first_row` on, and at least one if any
  // are left.
  void FillBatch(uint64_t first_row, v1::Batch& batch) const;

 private:
  Events() = default;

  std::vector<ir::ColumnSchema> schemas_;
  std::vector<Array> arrays_;
  std::optional<Array> weights_;
  uint64_t row_count_ = 0;
};

}  // namespace gradwire::internal
