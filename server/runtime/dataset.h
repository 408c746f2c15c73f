// Named columns in memory, and how a kernel's inputs find theirs.

#pragma once

#include <bit>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "gradwire/ir/kernel.h"
#include "gradwire/ir/schema.h"
#include "server/backends/plane.h"
#include "server/runtime/memory_budget.h"

namespace gradwire::runtime {

struct Dataset;

// Immutable and thread-safe.
class Column {
 public:
  // A widened copy is charged to `budget`.
  Column(ir::ColumnSchema schema, std::vector<backends::SharedPlane> planes,
         MemoryBudget::Share& budget)
      : schema_(std::move(schema)), planes_(std::move(planes)), budget_(budget) {}

  const ir::ColumnSchema& schema() const { return schema_; }
  const std::vector<backends::SharedPlane>& planes() const { return planes_; }

  // The planes that an input of `kind` reads. Fails if the column cannot feed one exactly; the
  // message names the row as `owner` does.
  absl::StatusOr<std::vector<backends::SharedPlane>> As(ir::Kind kind, const Dataset& owner,
                                                        uint64_t first_row) const;

 private:
  absl::StatusOr<backends::SharedPlane> Widened(const Dataset& owner, uint64_t first_row) const;

  const ir::ColumnSchema schema_;
  const std::vector<backends::SharedPlane> planes_;
  MemoryBudget::Share& budget_;
  // An int column's values as reals, or a real column's imaginary parts. Made on first need.
  mutable std::mutex widened_mutex_;
  mutable backends::SharedPlane widened_;
};

// A row as a message names it, in the form that docs/internals/protocol.md promises.
std::string NameRow(uint64_t row, const std::string& dataset_id);

// A resident dataset, or one batch of a stream. Those of the same events share their columns.
struct Dataset {
  std::string id;  // Empty for a batch.
  int64_t row_count = 0;
  std::map<std::string, std::shared_ptr<const Column>> columns;
  backends::SharedPlane weights;  // Null if all are 1.
  double weight_sum = 0;
  bool has_zero_weight = false;
  // Each event's row in the upload that it came from, as a rising int. Null if that is its index.
  backends::SharedPlane source_rows;

  // The row number to report for an event, if the upload's first row has the number `first_row`.
  uint64_t RowOf(int64_t event, uint64_t first_row) const {
    return first_row + (source_rows ? std::bit_cast<uint64_t>(source_rows->data()[event]) : event);
  }
  // The same for a message.
  std::string NameRow(int64_t event, uint64_t first_row) const {
    return runtime::NameRow(RowOf(event, first_row), id);
  }
};

// Shares `planes`, and holds `reservation` until the last of them is let go.
std::vector<backends::SharedPlane> SharePlanes(std::vector<backends::Plane> planes,
                                               std::shared_ptr<const Reservation> reservation);

// The planes of ir::kWeightInput and ir::kRowInput. Each may be null if it is not read.
struct SuppliedInputs {
  backends::SharedPlane weights, rows;
};

// Finds the planes for each of the kernel's inputs. EventSource makes the supplied ones.
absl::StatusOr<backends::Events> Bind(const ir::Kernel& kernel, const Dataset& dataset,
                                      uint64_t first_row, const SuppliedInputs& supplied = {});

}  // namespace gradwire::runtime
