#include "server/runtime/dataset_writer.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "gradwire/ir/text.h"
#include "gradwire/status_macros.h"

namespace gradwire::runtime {
namespace {

using backends::Plane;

// Far more than memory holds, and small enough that no sum of row numbers wraps.
constexpr uint64_t kMostRows = uint64_t{1} << 48;

// Widens each event's parts, and deals them out to `planes` from `first` on.
template <typename Narrow, typename Wide>
void Deal(std::string_view bytes, std::span<Plane> planes, uint64_t first) {
  const size_t stride = planes.size() * sizeof(Narrow);
  const size_t count = bytes.size() / stride;
  for (size_t part = 0; part < planes.size(); ++part) {
    double* out = planes[part].data() + first;
    const char* in = bytes.data() + part * sizeof(Narrow);
    for (size_t row = 0; row < count; ++row) {
      Narrow number;
      std::memcpy(&number, in + row * stride, sizeof(number));
      out[row] = std::bit_cast<double>(static_cast<Wide>(number));
    }
  }
}

void Decode(ir::Encoding encoding, std::string_view bytes, std::span<Plane> planes,
            uint64_t first) {
  switch (encoding) {
    case ir::Encoding::kFloat32:
      return Deal<float, double>(bytes, planes, first);
    case ir::Encoding::kInt32:
      return Deal<int32_t, int64_t>(bytes, planes, first);
    case ir::Encoding::kBool8:
      return Deal<uint8_t, int64_t>(bytes, planes, first);
    default:
      return Deal<int64_t, int64_t>(bytes, planes, first);
  }
}

absl::Status CheckLength(const std::string& what, uint64_t bytes, uint64_t bytes_per_event,
                         uint64_t row_count) {
  if (bytes % bytes_per_event == 0 && bytes / bytes_per_event == row_count) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat(
      what, " has ", bytes, " bytes, which is ", static_cast<double>(bytes) / bytes_per_event,
      " events, but the batch has ", row_count, " rows"));
}

}  // namespace

absl::Status CheckColumns(std::span<const ir::ColumnSchema> columns, const ir::Limits& limits) {
  absl::flat_hash_set<std::string> names;
  uint64_t parts = 0;
  for (const ir::ColumnSchema& column : columns) {
    GW_RETURN_IF_ERROR(ir::CheckSchema(column));
    const std::string label = "column " + ir::Quoted(column.name);
    if (column.name.size() > limits.name_bytes) {
      return absl::InvalidArgumentError(absl::StrCat(label, " has a name of ", column.name.size(),
                                                     " bytes, but the limit is ",
                                                     limits.name_bytes));
    }
    if (!names.insert(column.name).second) {
      return absl::InvalidArgumentError(label + " is declared twice");
    }
    // Twice the elements could wrap, so they are capped first.
    parts += column.kind.elements() > limits.column_parts ? limits.column_parts + 1
                                                          : column.kind.parts();
    if (parts > limits.column_parts) {
      return absl::ResourceExhaustedError(absl::StrCat(
          label, " is ", ir::ToString(column.kind), ", which takes the columns past the limit of ",
          limits.column_parts, " numbers an event (--max_column_parts)"));
    }
  }
  return absl::OkStatus();
}

DatasetWriter::DatasetWriter(std::vector<ir::ColumnSchema> columns, bool weighted,
                             MemoryBudget::Share& budget, uint64_t first_row)
    : columns_(std::move(columns)),
      weighted_(weighted),
      first_row_(first_row),
      reservation_(std::make_shared<Reservation>(budget)) {
  size_t count = weighted ? 1 : 0;
  for (const ir::ColumnSchema& column : columns_) count += column.kind.parts();
  planes_.reserve(count);
  while (planes_.size() < count) planes_.emplace_back(0);
}

absl::Status DatasetWriter::Resize(uint64_t row_count) {
  GW_RETURN_IF_ERROR(reservation_->Resize(row_count, planes_.size()));
  for (Plane& plane : planes_) plane.Resize(row_count);
  capacity_ = row_count;
  return absl::OkStatus();
}

absl::Status DatasetWriter::Reserve(uint64_t row_count) {
  return Resize(std::max(row_count, capacity_));
}

absl::Status DatasetWriter::CheckSizes(const Batch& batch) const {
  if (batch.columns.size() != columns_.size()) {
    return absl::InvalidArgumentError(absl::StrCat("the batch has ", batch.columns.size(),
                                                   " columns, but the header declares ",
                                                   columns_.size()));
  }
  for (size_t k = 0; k < columns_.size(); ++k) {
    GW_RETURN_IF_ERROR(CheckLength("column " + ir::Quoted(columns_[k].name),
                                   batch.columns[k].size(), columns_[k].bytes_per_event(),
                                   batch.row_count));
  }
  if (weighted_) {
    return CheckLength("the weight column", batch.weights.size(), sizeof(double), batch.row_count);
  }
  if (!batch.weights.empty()) {
    return absl::InvalidArgumentError("the batch has weights, but the header declares none");
  }
  if (batch.row_count > kMostRows) {
    return absl::ResourceExhaustedError(
        absl::StrCat("the batch has ", batch.row_count, " rows, but the limit is ", kMostRows));
  }
  return absl::OkStatus();
}

absl::Status DatasetWriter::Append(const Batch& batch) {
  GW_RETURN_IF_ERROR(CheckSizes(batch));
  if (batch.row_count == 0) return absl::OkStatus();  // The planes may have no memory yet.
  // Doubling keeps the copying linear when no size was announced. Near the limit, each step takes
  // at least half of the room that is left, or every batch would copy all the earlier ones.
  const uint64_t needed = row_count_ + batch.row_count;
  for (uint64_t step = capacity_; needed > capacity_; step /= 2) {
    const uint64_t wanted = std::max(needed, capacity_ + step);
    if (absl::Status status = Resize(wanted); !status.ok() && wanted == needed) return status;
  }

  std::span<Plane> planes = planes_;
  for (size_t k = 0; k < columns_.size(); ++k) {
    const ir::ColumnSchema& column = columns_[k];
    const std::string_view bytes = batch.columns[k];
    if (column.kind.is_bool()) {
      const size_t row = bytes.find_first_not_of(std::string_view("\0\1", 2));
      if (row != std::string_view::npos) {
        return absl::InvalidArgumentError(absl::StrCat("bool column ", ir::Quoted(column.name),
                                                       " is neither 0 nor 1 at row ",
                                                       first_row_ + row_count_ + row));
      }
    }
    Decode(column.encoding, bytes, planes.first(column.kind.parts()), row_count_);
    planes = planes.subspan(column.kind.parts());
  }
  if (weighted_) GW_RETURN_IF_ERROR(AppendWeights(batch));
  row_count_ = needed;
  return absl::OkStatus();
}

absl::Status DatasetWriter::AppendWeights(const Batch& batch) {
  Decode(ir::Encoding::kFloat64, batch.weights, {&planes_.back(), 1}, row_count_);
  for (uint64_t row = row_count_; row < row_count_ + batch.row_count; ++row) {
    const double weight = planes_.back().data()[row];
    if (!std::isfinite(weight)) {
      return absl::InvalidArgumentError(absl::StrCat("the weight of row ", first_row_ + row, " is ",
                                                     weight, ", but weights must be finite"));
    }
    weight_sum_ += weight;
    has_zero_weight_ |= weight == 0;
  }
  return absl::OkStatus();
}

Dataset DatasetWriter::Finish() && {
  Resize(row_count_).IgnoreError();  // Giving memory back cannot be refused.
  MemoryBudget::Share& budget = reservation_->share();
  const auto planes = SharePlanes(std::move(planes_), std::move(reservation_));
  Dataset dataset{.row_count = static_cast<int64_t>(row_count_),
                  .weights = weighted_ ? planes.back() : nullptr,
                  .weight_sum = static_cast<double>(weighted_ ? weight_sum_ : row_count_),
                  .has_zero_weight = has_zero_weight_};
  auto next = planes.begin();
  for (const ir::ColumnSchema& schema : columns_) {
    const auto first = std::exchange(next, next + schema.kind.parts());
    dataset.columns[schema.name] =
        std::make_shared<Column>(schema, std::vector(first, next), budget);
  }
  return dataset;
}

}  // namespace gradwire::runtime
