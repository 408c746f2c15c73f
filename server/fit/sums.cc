#include "server/fit/sums.h"

#include <algorithm>
#include <utility>

#include "gradwire/status_macros.h"
#include "server/fit/survey.h"
#include "server/overload.h"

namespace gradwire::fit {
namespace {

backends::Yield YieldOf(int order) {
  using enum backends::Yield;
  return order == 0 ? kValue : order == 1 ? kGradient : kHessianProduct;
}

}  // namespace

backends::Use Sum::use() const {
  if (dataset == nullptr) return {.yield = YieldOf(order), .interpreted = true};
  return {reduction, YieldOf(order)};
}

void Sum::Clear() {
  const size_t count = points.rows, square = side() * side();
  totals = {.values = Vector(count),
            .gradients = Matrix(count, order > 0 ? side() : 0),
            .hessians = Matrix(count, order > 1 ? square : 0),
            .moments = Matrix(count, moments ? 1 + side() + square : 0),
            .invalid = std::vector<InvalidRows>(find_invalid ? count : 0)};
}

Sum Sum::AtOnly(size_t point) const {
  Sum one{.kernel = kernel,
          .made = made,
          .dataset = dataset,
          .reduction = reduction,
          .order = order,
          .weighting = weighting,
          .bootstrap = bootstrap,
          .points = Matrix(1, side()),
          .fixed = fixed};
  std::ranges::copy(points[point], one.points.entries.begin());
  return one;
}

void WantedSurvey::Add(const v1::Survey& survey, uint64_t row_count) {
  rows += row_count;
  if (shards++ == 0) {
    found = survey;
  } else {
    Merge(request, found, survey);
  }
}

bool IsRefusal(const absl::Status& status) {
  return absl::IsInvalidArgument(status) || absl::IsUnimplemented(status) ||
         (absl::IsResourceExhausted(status) && !WaitingMayHelp(status));
}

absl::Status Sums::Take(std::span<Sum* const> sums) {
  std::vector<Sum*> over_events;
  over_events.reserve(sums.size());
  for (Sum* sum : sums) {
    sum->Clear();
    if (sum->dataset != nullptr) {
      over_events.push_back(sum);
    } else if (absl::Status status = Interpret(*sum); !status.ok()) {
      if (!IsRefusal(status)) return status;
      sum->totals.refusal = status;
    }
  }
  GW_RETURN_IF_ERROR(AddShards(over_events));
  for (Sum* sum : over_events) {
    if (sum->points.rows > 1 && absl::IsResourceExhausted(sum->totals.refusal)) {
      GW_RETURN_IF_ERROR(TakePointByPoint(*sum));
    }
  }
  return absl::OkStatus();
}

absl::Status Sums::TakeOne(Sum& sum) {
  Sum* const wanted = &sum;
  GW_RETURN_IF_ERROR(Take({&wanted, 1}));
  return sum.totals.refusal;
}

absl::StatusOr<runtime::KnownKernel> Sums::Made(
    const std::string& key, absl::FunctionRef<ir::ValueId(KernelWriter&)> write) {
  // They may outlive their place in the cache, where their memory is counted.
  constexpr size_t kMostKept = 64;
  if (const auto kept = made_.find(key); kept != made_.end()) return kept->second;
  KernelWriter writer(runtime_.limits);
  const ir::ValueId root = write(writer);
  GW_ASSIGN_OR_RETURN(ir::Kernel kernel, writer.Finish(root));
  GW_ASSIGN_OR_RETURN(runtime::KnownKernel known, runtime_.kernels.Add(caller_, std::move(kernel)));
  if (made_.size() == kMostKept) made_.clear();
  return made_[key] = std::move(known);
}

// The points may be those of many fits, and none is to be refused because of the others.
absl::Status Sums::TakePointByPoint(Sum& sum) {
  sum.Clear();
  Totals totals = std::exchange(sum.totals, {});
  Sum one = sum;
  one.points = Matrix(1, sum.side());
  Sum* const wanted = &one;
  for (size_t k = 0; k < sum.points.rows && totals.refusal.ok(); ++k) {
    std::ranges::copy(sum.points[k], one.points[0].begin());
    one.Clear();
    GW_RETURN_IF_ERROR(AddShards({&wanted, 1}));
    totals.refusal = one.totals.refusal;
    totals.rows = one.totals.rows;
    totals.weight_sum = one.totals.weight_sum;
    totals.values[k] = one.totals.values[0];
    std::ranges::copy(one.totals.gradients[0], totals.gradients[k].begin());
    std::ranges::copy(one.totals.hessians[0], totals.hessians[k].begin());
    std::ranges::copy(one.totals.moments[0], totals.moments[k].begin());
    if (sum.find_invalid) totals.invalid[k] = one.totals.invalid[0];
  }
  sum.totals = std::move(totals);
  return absl::OkStatus();
}

// A Hessian's rows are its products with the unit vectors.
absl::Status Sums::Interpret(Sum& sum) {
  GW_ASSIGN_OR_RETURN(const auto prepared,
                      runtime_.kernels.Prepare(caller_, *sum.kernel, sum.use()));
  const size_t side = sum.side();
  const size_t runs = sum.order == 2 ? std::max<size_t>(side, 1) : 1;
  const size_t width = sum.order == 2 ? 2 * side : side, parts = 1 + sum.order * side;
  constexpr size_t kAtOnce = 8;  // The host takes a few side by side.
  for (size_t first = 0; first < sum.points.rows * runs; first += kAtOnce) {
    Matrix free(std::min(kAtOnce, sum.points.rows * runs - first), width);
    for (size_t run = 0; run < free.rows; ++run) {
      std::ranges::copy(sum.points[(first + run) / runs], free[run].begin());
      if (width > side) free[run][side + (first + run) % runs] = 1;
    }
    GW_ASSIGN_OR_RETURN(const Vector results,
                        prepared.program->Sum({}, nullptr, {free.rows, free.entries, sum.fixed},
                                              caller_.cancellation));
    for (size_t run = 0; run < free.rows; ++run) {
      const size_t k = (first + run) / runs, row = (first + run) % runs;
      const double* result = &results[run * parts];
      sum.totals.values[k] = result[0];
      if (sum.order > 0) std::copy_n(result + 1, side, sum.totals.gradients[k].begin());
      if (sum.order > 1) {
        std::copy_n(result + 1 + side, side, sum.totals.hessians[k].begin() + row * side);
      }
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<double> Sums::Cost(const Sum& sum, int order) {
  const bool by_differences = order == 2 && sum.order < 2;
  backends::Use use = sum.use();
  use.yield = YieldOf(by_differences ? 1 : order);
  GW_ASSIGN_OR_RETURN(const double cost,
                      runtime::CountedCost(runtime_, caller_, *sum.kernel, use, sum.totals.rows));
  // Differences take two gradients a parameter, for each of about three lengths of step.
  if (by_differences) return 6 * sum.side() * cost;
  return order == 2 && use.interpreted ? sum.side() * cost : cost;
}

bool Sums::HasExactHessian(const Sum& sum) const {
  return sum.kernel->kernel->form() == ir::Form::kScalar &&
         (sum.dataset == nullptr || runtime_.backend.has_hessians()) &&
         (refused_hessians_.empty() || !refused_hessians_.contains(KeyOf(sum)));
}

}  // namespace gradwire::fit
