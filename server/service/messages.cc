#include "server/service/messages.h"

#include <utility>

#include "gradwire/ir/proto.h"

namespace gradwire::service {
namespace {

std::span<const double> View(const google::protobuf::RepeatedField<double>& values) {
  if (values.empty()) return {};
  return {values.data(), static_cast<size_t>(values.size())};
}

backends::Yield ReadYield(v1::Derivatives derivatives) {
  if (derivatives == v1::DERIVATIVES_HESSIAN) return backends::Yield::kHessianProduct;
  return derivatives == v1::DERIVATIVES_GRADIENT ? backends::Yield::kGradient
                                                 : backends::Yield::kValue;
}

}  // namespace

runtime::Hold ReadHold(const v1::Hold& hold) {
  return {hold.holder(), std::chrono::seconds(hold.idle_seconds())};
}

runtime::Batch ReadBatch(const v1::Batch& batch) {
  return {batch.row_count(), {batch.columns().begin(), batch.columns().end()}, batch.weights()};
}

backends::Points ReadPoints(const v1::Points& points) {
  return {points.count(), View(points.free_values()), View(points.fixed_values())};
}

absl::Status CheckPointCount(uint64_t count, const runtime::CallLimits& limits) {
  if (count <= limits.points) return absl::OkStatus();
  return absl::ResourceExhaustedError(absl::StrCat(
      "the call has ", count, " points, but the limit is ", limits.points, " (--max_points)"));
}

absl::Status CheckResultBytes(double bytes, const runtime::CallLimits& limits) {
  if (bytes <= limits.result_bytes) return absl::OkStatus();
  return absl::ResourceExhaustedError(
      absl::StrCat("the response would take ", runtime::InMebibytes(bytes), ", but the limit is ",
                   runtime::InMebibytes(limits.result_bytes),
                   " (--max_result_mib): ask for fewer points or matrix rows at once"));
}

backends::Use ReadSumUse(v1::Summand summand, v1::Derivatives derivatives) {
  using enum backends::Reduction;
  if (summand == v1::SUMMAND_HALF_SQUARE) return {kSumOfHalfSquares, ReadYield(derivatives)};
  return {summand == v1::SUMMAND_LOG ? kSumOfLogs : kSum, ReadYield(derivatives)};
}

absl::StatusOr<backends::Use> ReadEventUse(v1::Derivatives derivatives) {
  if (derivatives == v1::DERIVATIVES_HESSIAN) {
    return absl::InvalidArgumentError("a Hessian is computed only for a sum, not for each event");
  }
  return backends::Use{.yield = ReadYield(derivatives)};
}

absl::StatusOr<backends::Use> ReadUse(const v1::Use& use) {
  if (!use.has_summand()) return ReadEventUse(use.derivatives());
  return ReadSumUse(use.summand(), use.derivatives());
}

absl::StatusOr<std::vector<ir::ColumnSchema>> ReadColumns(
    const google::protobuf::RepeatedPtrField<v1::ColumnSchema>& columns, const ir::Limits& limits) {
  if (std::cmp_greater(columns.size(), limits.column_parts)) {
    return absl::ResourceExhaustedError(
        absl::StrCat("the header has ", columns.size(), " columns, but the limit is ",
                     limits.column_parts, " numbers an event (--max_column_parts)"));
  }
  std::vector<ir::ColumnSchema> read;
  read.reserve(columns.size());
  for (const v1::ColumnSchema& column : columns) read.push_back(ir::FromProto(column));
  return read;
}

v1::Signature SignatureOf(const ir::Kernel& kernel) {
  v1::Signature signature;
  for (const ir::Input& input : kernel.inputs()) {
    v1::Input& out = *signature.add_inputs();
    out.set_name(input.name);
    *out.mutable_kind() = ir::ToProto(input.kind);
  }
  for (const ir::Parameter& parameter : kernel.parameters()) {
    *(parameter.fixed ? signature.add_fixed_parameters() : signature.add_free_parameters()) =
        parameter.name;
  }
  for (const ir::Output& output : kernel.outputs()) {
    const ir::Kind kind = kernel.KindOf(output.value);
    *signature.add_outputs() = ir::ToProto({output.name, kind, ir::WidestEncoding(kind)});
  }
  if (kernel.form() != ir::Form::kCache) {
    *signature.mutable_derivative_kind() = ir::ToProto(kernel.derivative_kind());
  }
  return signature;
}

v1::DatasetInfo InfoOf(const runtime::Dataset& dataset) {
  v1::DatasetInfo info;
  info.set_id(dataset.id);
  info.set_row_count(dataset.row_count);
  for (const auto& [name, column] : dataset.columns) {
    *info.add_columns() = ir::ToProto(column->schema());
  }
  info.set_weighted(dataset.weights != nullptr);
  info.set_weight_sum(dataset.weight_sum);
  return info;
}

}  // namespace gradwire::service
