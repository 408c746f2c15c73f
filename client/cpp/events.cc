#include "client/cpp/events.h"

#include <algorithm>
#include <bit>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "client/cpp/connection.h"
#include "gradwire/ir/ids.h"
#include "gradwire/ir/text.h"
#include "gradwire/status_macros.h"

namespace gradwire::internal {
namespace {

bool IsUtf8(const std::string& text) {
  for (size_t at = 0; at < text.size();) {
    const auto lead = static_cast<unsigned char>(text[at++]);
    const int length = std::countl_one(lead);
    if (length == 0) continue;
    if (length == 1 || length > 4) return false;
    uint32_t code = lead & (0x7F >> length);
    for (int k = 1; k < length; ++k) {
      if (at == text.size() || (text[at] & 0xC0) != 0x80) return false;
      code = code << 6 | (text[at++] & 0x3F);
    }
    constexpr uint32_t kLeast[] = {0x80, 0x800, 0x10000};
    const bool surrogate = code >= 0xD800 && code <= 0xDFFF;
    if (code < kLeast[length - 2] || code > 0x10FFFF || surrogate) return false;
  }
  return true;
}

absl::StatusOr<uint64_t> CountRows(const ir::ColumnSchema& schema, const Array& array) {
  GW_RETURN_IF_ERROR(CheckUtf8("column", schema.name));
  GW_RETURN_IF_ERROR(ir::CheckSchema(schema));
  // Past 2^32 numbers the size of an event could overflow.
  if (schema.kind.elements() >> 32 != 0 || array.bytes().size() % schema.bytes_per_event() != 0) {
    return absl::InvalidArgumentError(absl::StrCat(
        "column ", ir::Quoted(schema.name), " is ", ir::ToString(schema.kind), ", but its ",
        array.bytes().size(), " bytes are no whole number of such events"));
  }
  return array.bytes().size() / schema.bytes_per_event();
}

absl::Status MissingColumn(const std::string& name, const Columns& columns) {
  constexpr size_t kMostListed = 20;
  std::vector<std::string> names;
  for (const auto& column : columns) names.push_back(ir::Quoted(column.first));
  if (names.size() > kMostListed) {
    names.resize(kMostListed);
    names.emplace_back("...");
  }
  return absl::InvalidArgumentError(absl::StrCat("the kernel reads column ", ir::Quoted(name),
                                                 ", which is missing from [",
                                                 absl::StrJoin(names, ", "), "]"));
}

void CopyRows(const Array& array, uint64_t row_bytes, uint64_t first, uint64_t count,
              std::string& out) {
  out.assign(reinterpret_cast<const char*>(array.bytes().data()) + first * row_bytes,
             count * row_bytes);
}

}  // namespace

absl::Status CheckUtf8(const char* role, const std::string& name) {
  if (IsUtf8(name)) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("the name of ", role, " \"", absl::CHexEscape(name), "\" is not UTF-8"));
}

absl::StatusOr<Events> Events::Of(const Columns& columns, const std::optional<Array>& weights) {
  if (columns.empty() && !weights) {
    return absl::InvalidArgumentError("there are no columns, so the number of events is unknown");
  }
  Events events;
  for (const auto& [name, array] : columns) {
    events.schemas_.push_back({name, array.kind(), array.encoding()});
    events.arrays_.push_back(array);
    GW_ASSIGN_OR_RETURN(const uint64_t rows, CountRows(events.schemas_.back(), array));
    if (events.arrays_.size() > 1 && rows != events.row_count_) {
      return absl::InvalidArgumentError(
          absl::StrCat("column ", ir::Quoted(name), " has ", rows, " events but column ",
                       ir::Quoted(columns.begin()->first), " has ", events.row_count_));
    }
    events.row_count_ = rows;
  }
  if (weights) {
    if (weights->kind() != ir::Kind::Real() || weights->encoding() != ir::Encoding::kFloat64) {
      return absl::InvalidArgumentError("the weights must be an array of double");
    }
    GW_ASSIGN_OR_RETURN(const uint64_t rows,
                        CountRows({"weights", weights->kind(), weights->encoding()}, *weights));
    if (!columns.empty() && rows != events.row_count_) {
      return absl::InvalidArgumentError(
          absl::StrCat("there are ", rows, " weights but ", events.row_count_, " events"));
    }
    events.row_count_ = rows;
    events.weights_ = weights;
  }
  return events;
}

absl::StatusOr<Events> Events::ReadBy(const ir::Kernel& kernel, const Columns& columns) {
  Events events;
  for (const ir::Input& input : kernel.inputs()) {
    if (ir::IsSupplied(input.name)) continue;
    const auto column = columns.find(input.name);
    if (column == columns.end()) return MissingColumn(input.name, columns);
    events.schemas_.push_back({input.name, column->second.kind(), column->second.encoding()});
    events.arrays_.push_back(column->second);
  }
  GW_ASSIGN_OR_RETURN(const Events all, Of(columns, std::nullopt));
  events.row_count_ = all.row_count_;
  return events;
}

Events Events::Slice(uint64_t first, uint64_t end) const {
  const auto cut = [&](const Array& array, uint64_t row_bytes) {
    return Array(std::make_shared<Array>(array),
                 array.bytes().subspan(first * row_bytes, (end - first) * row_bytes), array.kind(),
                 array.encoding());
  };
  Events slice = *this;
  slice.row_count_ = end - first;
  if (slice.row_count_ == row_count_) return slice;
  for (size_t k = 0; k < arrays_.size(); ++k) {
    slice.arrays_[k] = cut(arrays_[k], schemas_[k].bytes_per_event());
  }
  if (weights_) slice.weights_ = cut(*weights_, sizeof(double));
  return slice;
}

absl::StatusOr<std::string> Events::Id() const {
  ir::DatasetHasher hasher(schemas_, weighted());
  for (size_t k = 0; k < arrays_.size() + weighted(); ++k) {
    const bool is_column = k < arrays_.size();
    for (auto rest = (is_column ? arrays_[k] : *weights_).bytes(); !rest.empty();) {
      GW_RETURN_IF_ERROR(CheckDeadline());
      const size_t size = std::min<size_t>(rest.size(), kChunkBytes);
      is_column ? hasher.AddColumn(k, rest.data(), size) : hasher.AddWeights(rest.data(), size);
      rest = rest.subspan(size);
    }
  }
  return hasher.Id(row_count_);
}

uint64_t Events::row_bytes() const {
  uint64_t bytes = weights_ ? sizeof(double) : 0;
  for (const ir::ColumnSchema& schema : schemas_) bytes += schema.bytes_per_event();
  return bytes;
}

void Events::FillBatch(uint64_t first_row, v1::Batch& batch) const {
  // The server widens every number to eight bytes.
  const uint64_t fitting = kChunkBytes / std::max<uint64_t>(row_bytes(), sizeof(double));
  const uint64_t count = std::min(std::max<uint64_t>(fitting, 1), row_count_ - first_row);
  batch.Clear();
  batch.set_row_count(count);
  for (size_t k = 0; k < arrays_.size(); ++k) {
    CopyRows(arrays_[k], schemas_[k].bytes_per_event(), first_row, count, *batch.add_columns());
  }
  if (weights_) CopyRows(*weights_, sizeof(double), first_row, count, *batch.mutable_weights());
}

}  // namespace gradwire::internal
