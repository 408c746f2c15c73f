#include "server/runtime/evaluation.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <utility>

#include "gradwire/ir/text.h"
#include "gradwire/status_macros.h"

namespace gradwire::runtime {
namespace {

constexpr int64_t kMessageBytes = 1 << 20;

// The first few names, as a hint to what was expected.
std::string ParameterNames(const ir::Kernel& kernel, bool fixed) {
  constexpr uint32_t kMostListed = 4;
  std::string names;
  for (const ir::Parameter& parameter : kernel.parameters()) {
    if (parameter.fixed != fixed || parameter.position > kMostListed) continue;
    absl::StrAppend(&names, names.empty() ? " (" : ", ",
                    parameter.position < kMostListed ? ir::Quoted(parameter.name) : "...");
  }
  return names.empty() ? names : names + ")";
}

// Event after event, each with one `Number` from every part.
template <typename Number>
std::string Interleave(std::span<double* const> parts, int64_t from, int64_t count) {
  std::string bytes(count * parts.size() * sizeof(Number), '\0');
  char* out = bytes.data();
  for (int64_t row = from; row < from + count; ++row) {
    for (const double* part : parts) {
      const auto number = static_cast<Number>(std::bit_cast<uint64_t>(part[row]));
      std::memcpy(out, &number, sizeof(number));
      out += sizeof(number);
    }
  }
  return bytes;
}

}  // namespace

absl::Status CheckPoints(const ir::Kernel& kernel, const backends::Points& points) {
  if (points.count == 0) return absl::InvalidArgumentError("there must be at least one point");
  if (points.free.size() != points.count * kernel.free_count()) {
    return absl::InvalidArgumentError(absl::StrCat(
        "the kernel has ", kernel.free_count(), " free parameters", ParameterNames(kernel, false),
        ", so ", points.count, points.count == 1 ? " point needs " : " points need ",
        points.count * kernel.free_count(), " values, but ", points.free.size(), " were given"));
  }
  if (points.fixed.size() != kernel.fixed_count()) {
    return absl::InvalidArgumentError(absl::StrCat(
        "the kernel has ", kernel.fixed_count(), " fixed parameters", ParameterNames(kernel, true),
        ", but ", points.fixed.size(), " fixed values were given"));
  }
  return absl::OkStatus();
}

Evaluation::Evaluation(Runtime& runtime, const Caller& caller,
                       std::shared_ptr<const ir::Kernel> kernel, backends::Use use,
                       std::shared_ptr<const backends::Program> program)
    : caller_(caller),
      kernel_(std::move(kernel)),
      program_(std::move(program)),
      memory_(std::make_unique<Reservation>(runtime.call_memory.Of(caller.tenant))) {
  for (const ir::Output& output : kernel_->outputs()) {
    const ir::Kind kind = kernel_->KindOf(output.value);
    is_real_.insert(is_real_.end(), kind.parts(), !kind.is_int() && !kind.is_bool());
  }
  is_real_.resize(compiler::ResultParts(*kernel_, use), true);
}

absl::StatusOr<Evaluation> Evaluation::Prepare(Runtime& runtime, const Caller& caller,
                                               const KnownKernel& kernel, backends::Yield yield) {
  const backends::Use use{.yield = yield};
  GW_ASSIGN_OR_RETURN(auto prepared, runtime.kernels.Prepare(caller, kernel, use));
  return Evaluation(runtime, caller, kernel.kernel, use, std::move(prepared.program));
}

int64_t Evaluation::rows_per_message() const {
  return std::max<int64_t>(1, kMessageBytes / (is_real_.size() * sizeof(double)));
}

absl::Status Evaluation::ForEachRun(const backends::Events& events, const backends::Points& points,
                                    absl::FunctionRef<absl::Status(const Run&)> take) {
  using backends::kPlanePadding;
  const int64_t longest =
      std::max(kPlanePadding, rows_per_message() / kPlanePadding * kPlanePadding);
  const int64_t stride = backends::Padded(std::min(longest, events.count));
  std::vector<double*> parts(is_real_.size());
  if (buffer_.size() < stride * std::ssize(parts)) {
    // That of an ordinary run is too small to be counted.
    GW_RETURN_IF_ERROR(memory_->ResizeBytes(stride * parts.size() * sizeof(double)));
    buffer_ = backends::Plane(stride * parts.size());
  }
  for (size_t k = 0; k < parts.size(); ++k) parts[k] = buffer_.data() + k * stride;

  for (int64_t first = 0; first < events.count; first += longest) {
    const backends::Rows rows{first, std::min(longest, events.count - first)};
    for (size_t point = 0; point < points.count; ++point) {
      GW_RETURN_IF_ERROR(caller_.cancellation.Check());
      GW_RETURN_IF_ERROR(
          program_->Evaluate(events, rows, points[point], parts, caller_.cancellation));
      caller_.CountEvents(rows.count);
      GW_RETURN_IF_ERROR(take({point, rows, parts}));
    }
  }
  return absl::OkStatus();
}

InvalidEvents Evaluation::FindInvalid(const Run& run, int64_t from, int64_t count) const {
  std::vector<uint8_t> bad(count);
  for (size_t k = 0; k < run.parts.size(); ++k) {
    if (!is_real_[k]) continue;
    const double* part = run.parts[k] + from;
    for (int64_t row = 0; row < count; ++row) bad[row] |= std::isfinite(part[row]) ? 0 : 1;
  }
  InvalidEvents invalid;
  for (int64_t row = 0; row < count; ++row) {
    if (bad[row] != 0) invalid.Add(run.rows.first + from + row);
  }
  return invalid;
}

std::vector<std::string> Evaluation::Encode(const Run& run, int64_t from, int64_t count) const {
  std::vector<std::string> columns;
  std::span<double* const> rest = run.parts;
  for (const ir::Output& output : kernel_->outputs()) {
    const ir::Kind kind = kernel_->KindOf(output.value);
    const auto interleave = kind.is_bool() ? Interleave<uint8_t> : Interleave<uint64_t>;
    columns.push_back(interleave(rest.first(kind.parts()), from, count));
    rest = rest.subspan(kind.parts());
  }
  columns.push_back(Interleave<uint64_t>(rest, from, count));
  return columns;
}

}  // namespace gradwire::runtime
