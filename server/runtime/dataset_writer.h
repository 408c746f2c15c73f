// Turns batches, as they are on the wire, into a dataset.

#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "gradwire/ir/builder.h"
#include "gradwire/ir/schema.h"
#include "server/runtime/dataset.h"
#include "server/runtime/memory_budget.h"

namespace gradwire::runtime {

struct Batch {
  uint64_t row_count = 0;
  std::vector<std::string_view> columns;
  std::string_view weights;
};

// Fails unless each schema is valid, no name is used twice, and all are within the limits.
absl::Status CheckColumns(std::span<const ir::ColumnSchema> columns, const ir::Limits& limits);

class DatasetWriter {
 public:
  // `columns` must pass CheckColumns. Messages number rows from `first_row`.
  DatasetWriter(std::vector<ir::ColumnSchema> columns, bool weighted, MemoryBudget::Share& budget,
                uint64_t first_row = 0);

  // Makes room for `row_count` events in all, if there is not room already.
  absl::Status Reserve(uint64_t row_count);

  // After a failure the writer is of no further use.
  absl::Status Append(const Batch& batch);

  uint64_t row_count() const { return row_count_; }

  // Leaves the id empty.
  Dataset Finish() &&;

 private:
  absl::Status CheckSizes(const Batch& batch) const;
  absl::Status Resize(uint64_t row_count);
  absl::Status AppendWeights(const Batch& batch);

  std::vector<ir::ColumnSchema> columns_;
  bool weighted_;
  uint64_t first_row_;
  std::shared_ptr<Reservation> reservation_;
  std::vector<backends::Plane> planes_;  // Each column's parts, then the weights.
  uint64_t capacity_ = 0;
  uint64_t row_count_ = 0;
  long double weight_sum_ = 0;
  bool has_zero_weight_ = false;
};

}  // namespace gradwire::runtime
