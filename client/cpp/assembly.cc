#include "client/cpp/assembly.h"

#include <cstring>

#include "absl/strings/str_cat.h"
#include "gradwire/status_macros.h"

namespace gradwire::internal {
namespace {

// Copies `count` numbers to place `at`. They are complex if `imag` has room for them.
absl::Status Split(const std::string& bytes, uint64_t count, uint64_t at, std::vector<double>& real,
                   std::vector<double>& imag) {
  const size_t stride = (imag.empty() ? 1 : 2) * sizeof(double);
  if (bytes.size() != count * stride) return BadAnswer("its numbers do not match its rows");
  for (uint64_t k = 0; k < count; ++k) {
    std::memcpy(&real[at + k], &bytes[k * stride], sizeof(double));
    if (!imag.empty()) {
      std::memcpy(&imag[at + k], &bytes[k * stride + sizeof(double)], sizeof(double));
    }
  }
  return absl::OkStatus();
}

void Merge(const InvalidEvents& later, InvalidEvents& total) {
  if (total.count == 0) total.first_row = later.first_row;
  total.count += later.count;
}

}  // namespace

Assembly::Assembly(const ir::Kernel& kernel, Derivatives derivatives, const Block& whole)
    : kernel_(kernel),
      results_(whole.point_count, Evaluation{whole.first_row, whole.row_count}),
      output_bytes_(whole.point_count) {
  for (const ir::Output& output : kernel.outputs()) {
    const ir::Kind kind = kernel.KindOf(output.value);
    outputs_.push_back({output.name, kind, ir::WidestEncoding(kind)});
  }
  if (derivatives != Derivatives::kNone) derivatives_per_event_ = kernel.free_count();
  for (size_t point = 0; point < results_.size(); ++point) {
    Evaluation& result = results_[point];
    if (kernel.form() != ir::Form::kCache) {
      result.values.resize(whole.row_count);
      if (outputs_[0].kind.is_complex()) result.values_imag.resize(whole.row_count);
      result.gradients.resize(whole.row_count * derivatives_per_event_);
      if (kernel.derivative_kind().is_complex()) result.gradients_imag = result.gradients;
      continue;
    }
    for (const ir::ColumnSchema& output : outputs_) {
      const auto bytes =
          std::make_shared<std::vector<std::byte>>(whole.row_count * output.bytes_per_event());
      output_bytes_[point].push_back(bytes->data());
      result.outputs.emplace(output.name, Array(bytes, *bytes, output.kind, output.encoding));
    }
  }
}

absl::Status Assembly::Read(EvaluateWire& wire, const Block& block) {
  std::vector<uint64_t> answered(block.point_count);
  std::vector<InvalidEvents> invalid(block.point_count);
  v1::EvaluateResponse response;
  for (uint64_t left = block.row_count * block.point_count; left > 0;
       left -= response.row_count()) {
    GW_RETURN_IF_ERROR(wire.Read(response));
    const uint32_t point = response.point();
    if (point >= block.point_count || response.first_row() != block.first_row + answered[point] ||
        response.row_count() > block.row_count - answered[point]) {
      return BadAnswer(absl::StrCat(response.row_count(), " events from row ", response.first_row(),
                                    " at point ", point, " were not due"));
    }
    GW_RETURN_IF_ERROR(Place(response, block));
    answered[point] += response.row_count();
    Merge({response.invalid().count(), response.invalid().first_row()}, invalid[point]);
  }
  const std::lock_guard lock(mutex_);
  for (size_t point = 0; point < invalid.size(); ++point) {
    if (invalid[point].count > 0)
      invalid_[{block.first_point + point, block.place}] = invalid[point];
  }
  return absl::OkStatus();
}

std::vector<Evaluation> Assembly::Take() && {
  for (const auto& [where, invalid] : invalid_) Merge(invalid, results_[where.first].invalid);
  return std::move(results_);
}

absl::Status Assembly::Place(const v1::EvaluateResponse& response, const Block& block) {
  if (std::cmp_not_equal(response.outputs_size(), outputs_.size())) {
    return BadAnswer("it has another number of outputs than the kernel");
  }
  const size_t point = block.first_point + response.point();
  Evaluation& result = results_[point];
  const uint64_t row = block.place + (response.first_row() - block.first_row),
                 rows = response.row_count();
  if (kernel_.form() != ir::Form::kCache) {
    GW_RETURN_IF_ERROR(Split(response.outputs(0), rows, row, result.values, result.values_imag));
    return Split(response.gradients(), rows * derivatives_per_event_, row * derivatives_per_event_,
                 result.gradients, result.gradients_imag);
  }
  for (size_t k = 0; k < outputs_.size(); ++k) {
    const std::string& bytes = response.outputs(k);
    const uint64_t row_bytes = outputs_[k].bytes_per_event();
    if (bytes.size() != rows * row_bytes) return BadAnswer("an output does not match its rows");
    std::memcpy(output_bytes_[point][k] + row * row_bytes, bytes.data(), bytes.size());
  }
  return absl::OkStatus();
}

}  // namespace gradwire::internal
