#include "server/backends/reference/reference_backend.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "absl/strings/str_cat.h"
#include "gradwire/status_macros.h"
#include "server/backends/host.h"
#include "server/backends/reference/interpreter.h"

namespace gradwire::backends {
namespace {

constexpr int64_t kRowsBetweenChecks = 64;

// Forward mode may keep a derivative of every number for every parameter, at some 64 bytes each.
absl::Status CheckDerivativeCount(const ir::Kernel& kernel) {
  constexpr uint64_t kMost = 30'000'000;
  uint64_t count = 0;
  for (const ir::Value& value : kernel.values())
    count += value.kind.elements() * kernel.free_count();
  if (count <= kMost) return absl::OkStatus();
  return absl::ResourceExhaustedError(
      absl::StrCat("the gradient may take ", count,
                   " derivatives, but the reference backend's limit is ", kMost));
}

// Forward mode takes each value once, and again for each derivative.
compiler::SumCost CostOf(const ir::Kernel& kernel, Use use) {
  constexpr double kValueNanoseconds = 20;
  const size_t passes = 1 + (use.yield != Yield::kValue ? kernel.free_count() : 0);
  const double event = kValueNanoseconds * kernel.values().size() * passes;
  return {.point = event, .event = event};
}

class ReferenceProgram : public Program {
 public:
  ReferenceProgram(std::shared_ptr<const ir::Kernel> kernel, Use use)
      : kernel_(std::move(kernel)), use_(use) {}

  absl::Status Evaluate(const Events& events, Rows rows, Point point,
                        std::span<double* const> results,
                        const Cancellation& cancellation) const override {
    reference::Interpreter interpreter(*kernel_, events, point, use_.order() > 0);
    for (int64_t row = 0; row < rows.count; ++row) {
      if (row % kRowsBetweenChecks == 0) GW_RETURN_IF_ERROR(cancellation.Check());
      const std::span<const double> result = interpreter.Run(rows.first + row);
      for (size_t k = 0; k < result.size(); ++k) results[k][row] = result[k];
    }
    return absl::OkStatus();
  }

  uint64_t WorkingBytes(const Events& /*events*/, size_t /*points*/) const override {
    const uint64_t size = use_.gives_products() ? 1 + kernel_->free_count() : 0;
    return size * size * (sizeof(long double) + sizeof(double));
  }

  absl::StatusOr<std::vector<double>> Sum(const Events& events, const StoredColumns* /*stored*/,
                                          const Points& points,
                                          const Cancellation& cancellation) const override {
    std::vector<double> results;
    for (size_t point = 0; point < points.count; ++point) {
      reference::Interpreter interpreter(*kernel_, events, points[point], use_.order() > 0);
      std::vector<long double> totals(compiler::ResultParts(*kernel_, use_));
      for (int64_t row = 0; row < events.count; ++row) {
        if (row % kRowsBetweenChecks == 0) GW_RETURN_IF_ERROR(cancellation.Check());
        const double weight = events.weights ? events.weights->data()[row] : 1.0;
        if (weight != 0) Add(weight, interpreter.Run(row), totals);
      }
      results.insert(results.end(), totals.begin(), totals.end());
    }
    return results;
  }

  // Only moments, since nothing is factorised here.
  absl::StatusOr<std::vector<double>> Products(const Events& events,
                                               const StoredColumns* /*stored*/, Point point,
                                               const Cancellation& cancellation) const override {
    reference::Interpreter interpreter(*kernel_, events, point, /*gradient=*/true);
    const size_t size = 1 + kernel_->free_count();
    std::vector<long double> words(size * size + size);
    std::vector<double> g(size, 1.0);
    for (int64_t row = 0; row < events.count; ++row) {
      GW_RETURN_IF_ERROR(cancellation.Check());
      const double weight = events.weights ? events.weights->data()[row] : 1.0;
      if (weight == 0) continue;
      const std::span<const double> result = interpreter.Run(row);
      for (size_t k = 1; k < size; ++k) {
        g[k] =
            compiler::SummandPart(use_.reduction, result[0], k, result[result.size() - size + k]);
      }
      for (size_t k = 0; k < size * size; ++k)
        words[k] += weight * weight * g[k / size] * g[k % size];
    }
    for (size_t k = 0; k < size; ++k) words[size * size + k] = words[k * size + k];
    return std::vector<double>(words.begin(), words.end());
  }

 private:
  void Add(double weight, std::span<const double> result, std::vector<long double>& totals) const {
    for (size_t k = 0; k < totals.size(); ++k) {
      totals[k] += weight * compiler::SummandPart(use_.reduction, result[0], k, result[k]);
    }
  }

  const std::shared_ptr<const ir::Kernel> kernel_;
  const Use use_;
};

class ReferenceBackend : public Backend {
 public:
  ReferenceBackend() : Backend(AllowedCores()) {}

  std::string name() const override { return "reference"; }
  Device device() const override { return {ProcessorName(), "interpreter", 1}; }
  bool has_hessians() const override { return false; }

  absl::StatusOr<Draft> Generate(std::shared_ptr<const ir::Kernel> kernel, Use use) const override {
    if (use.order() == 2) {
      return absl::UnimplementedError("the reference backend computes no Hessians");
    }
    if (use.yield != Yield::kValue && kernel->form() == ir::Form::kScalar) {
      GW_RETURN_IF_ERROR(CheckDerivativeCount(*kernel));
    }
    return Draft{.plan = "Every value is interpreted for each event, as written.\n",
                 .host_bytes = kernel->SizeInBytes(),
                 .cost = CostOf(*kernel, use),
                 .load = [kernel, use](const std::string& /*code*/) {
                   return std::make_shared<const ReferenceProgram>(kernel, use);
                 }};
  }
};

}  // namespace

std::unique_ptr<Backend> MakeReferenceBackend() { return std::make_unique<ReferenceBackend>(); }

}  // namespace gradwire::backends
