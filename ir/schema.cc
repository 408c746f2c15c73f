#include "gradwire/ir/schema.h"

#include "absl/strings/str_cat.h"
#include "gradwire/ir/text.h"

namespace gradwire::ir {
namespace {

struct EncodingInfo {
  const char* name;
  uint64_t bytes;
  Encoding widest;
};

// Null for a number that is no encoding.
const EncodingInfo* Find(Encoding encoding) {
  static constexpr EncodingInfo kTable[] = {
      {"float64", 8, Encoding::kFloat64}, {"float32", 4, Encoding::kFloat64},
      {"int64", 8, Encoding::kInt64},     {"int32", 4, Encoding::kInt64},
      {"uint64", 8, Encoding::kInt64},    {"bool8", 1, Encoding::kBool8},
  };
  const size_t place = static_cast<size_t>(encoding) - 1;
  return place < std::size(kTable) ? &kTable[place] : nullptr;
}

}  // namespace

uint64_t ColumnSchema::bytes_per_event() const { return kind.parts() * Find(encoding)->bytes; }

Encoding WidestEncoding(Kind kind) {
  return kind.is_int() ? Encoding::kInt64 : kind.is_bool() ? Encoding::kBool8 : Encoding::kFloat64;
}

absl::Status CheckSchema(const ColumnSchema& schema) {
  if (schema.name.empty()) return absl::InvalidArgumentError("a column has no name");
  const std::string column = "column " + Quoted(schema.name);
  if (IsSupplied(schema.name)) {
    return absl::InvalidArgumentError(column +
                                      " has the name of an input that the server supplies");
  }
  if (!schema.kind.IsWellFormed()) {
    return absl::InvalidArgumentError(
        absl::StrCat(column, " must have a valid kind, but its kind is ", ToString(schema.kind)));
  }
  const EncodingInfo* info = Find(schema.encoding);
  if (info == nullptr) return absl::InvalidArgumentError(column + " has no encoding");
  if (info->widest != WidestEncoding(schema.kind)) {
    return absl::InvalidArgumentError(absl::StrCat(column, " is ", ToString(schema.kind),
                                                   ", which cannot be encoded as ", info->name));
  }
  return absl::OkStatus();
}

}  // namespace gradwire::ir
