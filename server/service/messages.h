// Wire messages to and from the runtime's types. What is read points into its message.

#pragma once

#include <cstdint>
#include <vector>

#include "gradwire/v1/service.pb.h"
#include "server/runtime/dataset_store.h"
#include "server/runtime/dataset_writer.h"
#include "server/runtime/evaluation.h"

namespace gradwire::service {

runtime::Hold ReadHold(const v1::Hold& hold);
runtime::Batch ReadBatch(const v1::Batch& batch);
backends::Points ReadPoints(const v1::Points& points);
absl::Status CheckPointCount(uint64_t count, const runtime::CallLimits& limits);
absl::Status CheckResultBytes(double bytes, const runtime::CallLimits& limits);
absl::StatusOr<backends::Use> ReadEventUse(v1::Derivatives derivatives);
absl::StatusOr<backends::Use> ReadUse(const v1::Use& use);
backends::Use ReadSumUse(v1::Summand summand, v1::Derivatives derivatives);
// Fails if there are too many to be worth reading. See runtime::CheckColumns for the rest.
absl::StatusOr<std::vector<ir::ColumnSchema>> ReadColumns(
    const google::protobuf::RepeatedPtrField<v1::ColumnSchema>& columns, const ir::Limits& limits);

v1::Signature SignatureOf(const ir::Kernel& kernel);
v1::DatasetInfo InfoOf(const runtime::Dataset& dataset);

// Sets the message's `invalid` if there are any, with the row that the event was uploaded in.
template <typename Message>
void WriteInvalid(const runtime::InvalidEvents& invalid, const runtime::Dataset& dataset,
                  uint64_t first_row, Message& message) {
  if (invalid.count == 0) return;
  message.mutable_invalid()->set_count(invalid.count);
  message.mutable_invalid()->set_first_row(dataset.RowOf(invalid.first_row, first_row));
}

}  // namespace gradwire::service
