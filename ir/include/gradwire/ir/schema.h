// How a column is laid out on the wire.

#pragma once

#include <cstdint>
#include <string>

#include "absl/status/status.h"
#include "gradwire/ir/kind.h"

namespace gradwire::ir {

// The numbers are those of the wire.
enum class Encoding : int { kFloat64 = 1, kFloat32, kInt64, kInt32, kUint64, kBool8 };

// Inputs that the server supplies to any kernel, a real and an int. No column can take their names.
inline constexpr char kWeightInput[] = "@weight";
inline constexpr char kRowInput[] = "@row";
inline bool IsSupplied(const std::string& name) {
  return name == kWeightInput || name == kRowInput;
}

struct ColumnSchema {
  std::string name;
  Kind kind;
  Encoding encoding;

  // The schema must pass CheckSchema.
  uint64_t bytes_per_event() const;

  friend bool operator==(const ColumnSchema&, const ColumnSchema&) = default;
};

// The encoding that holds every value of `kind`, and that the server answers in.
Encoding WidestEncoding(Kind kind);

// Fails unless the column has a name of its own, a well-formed kind, and an encoding that suits it.
absl::Status CheckSchema(const ColumnSchema& schema);

}  // namespace gradwire::ir
