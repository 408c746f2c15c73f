// Bounds what parsing allocates: two bytes of a request can become a message of a hundred.

#pragma once

#include <cstdint>

#include "absl/status/status.h"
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

// Counts without parsing. Bytes that are no `type` at all are left for the parser to refuse.
absl::Status CheckListEntries(google::protobuf::io::ZeroCopyInputStream& bytes,
                              const google::protobuf::Descriptor& type, uint64_t most);

}  // namespace gradwire::service
