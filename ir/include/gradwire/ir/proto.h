// The IR to and from its wire messages.

#pragma once

#include "absl/status/statusor.h"
#include "gradwire/ir/builder.h"
#include "gradwire/ir/diagnostic.h"
#include "gradwire/ir/kernel.h"
#include "gradwire/ir/schema.h"

namespace gradwire::v1 {
class ColumnSchema;
class Diagnostic;
class Kernel;
class Kind;
}  // namespace gradwire::v1

namespace gradwire::ir {

inline constexpr uint32_t kKernelFormatVersion = 1;

// The limits on values and parameters, which take no time to check.
absl::Status CheckCounts(const v1::Kernel& message, const Limits& limits);

// Validates. A failure carries the Diagnostic of the first fault.
absl::StatusOr<Kernel> FromProto(const v1::Kernel& message, const Limits& limits = {});
v1::Kernel ToProto(const Kernel& kernel);

// These do not validate: see Kind::IsWellFormed and CheckSchema.
Kind FromProto(const v1::Kind& message);
ColumnSchema FromProto(const v1::ColumnSchema& message);
Diagnostic FromProto(const v1::Diagnostic& message);

v1::Kind ToProto(Kind kind);
v1::ColumnSchema ToProto(const ColumnSchema& schema);
v1::Diagnostic ToProto(const Diagnostic& diagnostic);

}  // namespace gradwire::ir
