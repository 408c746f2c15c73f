#include "server/service/list_entries.h"

#include <google/protobuf/descriptor.h>
#include <google/protobuf/io/coded_stream.h>

#include <algorithm>
#include <map>
#include <string>

#include "absl/strings/str_cat.h"

namespace gradwire::service {
namespace {

using google::protobuf::Descriptor;
using google::protobuf::FieldDescriptor;
using google::protobuf::io::CodedInputStream;
using Counts = std::map<const FieldDescriptor*, uint64_t>;  // Null for unknown fields.

enum WireType { kVarint = 0, kFixed64 = 1, kDelimited = 2, kFixed32 = 5 };

// No message of the protocol contains itself, so the recursion is shallow.
bool Count(CodedInputStream& in, const Descriptor& type, Counts& counts) {
  while (const uint32_t tag = in.ReadTag()) {
    const FieldDescriptor* field = type.FindFieldByNumber(static_cast<int>(tag >> 3));
    const uint32_t wire = tag & 7;
    const bool has_length = field != nullptr && (field->message_type() != nullptr ||
                                                 field->cpp_type() == field->CPPTYPE_STRING);
    const bool fits =
        field != nullptr && (wire == kDelimited ? has_length || field->is_packable() : !has_length);
    if (!fits) ++counts[nullptr];
    if (fits && has_length && field->is_repeated()) ++counts[field];

    if (uint64_t number = 0; wire == kVarint && !in.ReadVarint64(&number)) return false;
    if ((wire == kFixed64 && !in.Skip(8)) || (wire == kFixed32 && !in.Skip(4))) return false;
    if (wire != kDelimited) continue;
    int length = 0;
    if (!in.ReadVarintSizeAsInt(&length)) return false;
    if (fits && field->message_type() != nullptr) {
      const CodedInputStream::Limit outer = in.PushLimit(length);
      if (!Count(in, *field->message_type(), counts)) return false;
      in.PopLimit(outer);
    } else if (!in.Skip(length)) {
      return false;
    }
  }
  return true;
}

}  // namespace

uint64_t MostListEntries(const runtime::Runtime& runtime) {
  constexpr uint64_t kSpare = 1024;
  const ir::Limits& limits = runtime.limits;
  return kSpare + limits.values + limits.parameters + 2 * uint64_t{limits.column_parts} +
         runtime.call_limits.terms + runtime.call_limits.fits;
}

uint64_t ParsedBytes(uint64_t length, uint64_t entries) {
  constexpr uint64_t kUsualBatchBytes = 1 << 20;
  constexpr uint64_t kCopies = 2;  // The message's numbers, and the runtime's copy of them.
  constexpr uint64_t kEntryBytes = 200;
  return kCopies * (length - std::min(length, kUsualBatchBytes)) + kEntryBytes * entries;
}

absl::StatusOr<uint64_t> CountListEntries(google::protobuf::io::ZeroCopyInputStream& bytes,
                                          const Descriptor& type, uint64_t most) {
  CodedInputStream in(&bytes);
  Counts counts;
  Count(in, type, counts);
  uint64_t total = 0;
  for (const auto& [field, count] : counts) total += count;
  if (total <= most) return total;
  const auto& [field, count] = *std::ranges::max_element(counts, {}, &Counts::value_type::second);
  return absl::ResourceExhaustedError(absl::StrCat(
      "the request has ", count, " ", field ? std::string(field->name()) : "unknown fields",
      " and ", total - count, " entries in other lists, but the limits on values, parameters, ",
      "columns and terms allow ", most, " in all"));
}

}  // namespace gradwire::service
