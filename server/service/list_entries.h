// Bounds what parsing allocates: two bytes of a request can become a message of a hundred.

#pragma once

#include <cstdint>

#include "absl/status/statusor.h"
#include "server/runtime/runtime.h"

namespace google::protobuf {
class Descriptor;
namespace io {
class ZeroCopyInputStream;
}
}  // namespace google::protobuf

namespace gradwire::service {

// More than the lists of any request within the limits hold, leaving out those of numbers.
uint64_t MostListEntries(const runtime::Runtime& runtime);

// What a request of `length` bytes takes once parsed, by estimate. A batch of the usual size counts
// for nothing, so that a long upload is not refused halfway: the limit on calls bounds those.
uint64_t ParsedBytes(uint64_t length, uint64_t entries);

// Counts without parsing, and fails past `most`. Bytes that are no `type` at all are left for the
// parser to refuse.
absl::StatusOr<uint64_t> CountListEntries(google::protobuf::io::ZeroCopyInputStream& bytes,
                                          const google::protobuf::Descriptor& type, uint64_t most);

}  // namespace gradwire::service
