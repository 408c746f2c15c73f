// Weighted sums over a dataset.

#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "server/runtime/dataset.h"
#include "server/runtime/evaluation.h"
#include "server/runtime/event_source.h"
#include "server/runtime/runtime.h"

namespace gradwire::runtime {

using backends::MatrixRows;

// With Yield::kHessianProduct it asks for the Hessian itself, and its points have no directions.
struct SumTask {
  KnownKernel kernel;
  std::shared_ptr<const Dataset> dataset;
  backends::Points points;
  backends::Use use;  // A sum.
  uint64_t first_row = 0;
  bool moments = false;
  std::optional<MatrixRows> matrix_rows;  // Of the Hessian and the moments. Absent for all.
  std::optional<Bootstrap> bootstrap;
  bool skip_invalid_search = false;  // Leaves PointSum::invalid empty.
  Weighting weighting = Weighting::kPlain;
  bool once = false;          // It will not be repeated, so it stores no columns.
  bool only_moments = false;  // With `moments`: all else is left at zero.
};

struct PointSum {
  std::vector<double> parts;    // The value and any gradient, as compiler/use.h lays them out.
  InvalidEvents invalid;        // Its row is an index into the dataset's events.
  std::vector<double> hessian;  // Row after row, each laid out as the gradient is.
  // The sum of w^2, those of w^2 g, and then the rows of those of w^2 g g'.
  std::vector<double> moments;
};

// Fails if the term asks for what its kernel does not have, or is past a limit.
absl::Status CheckTerm(const SumTask& term, const CallLimits& limits);
// How many numbers a PointSum of a checked term holds.
uint64_t NumbersPerPoint(const SumTask& term);

// Roughly the nanoseconds of one core that a point of a sum takes over `rows` events, with the
// whole Hessian if the use has one. It is counted from the plan's operations, so on one kind of
// backend it depends on nothing but these arguments. Only the first call plans, and none compiles.
absl::StatusOr<double> CountedCost(Runtime& runtime, const Caller& caller,
                                   const KnownKernel& kernel, backends::Use use, uint64_t rows);

// After any bootstrap and weighting.
absl::StatusOr<double> WeightSum(Runtime& runtime, const Caller& caller, const SumTask& term);

// One for each of the term's points.
absl::StatusOr<std::vector<PointSum>> Sum(Runtime& runtime, const Caller& caller,
                                          const SumTask& term);

// Hands `take` what Sum gives for each term in turn, and stops at the first that fails. Neighbours
// share one pass where they can, whatever their kernels and points.
using TakeSums = absl::FunctionRef<absl::Status(const SumTask&, std::span<const PointSum>)>;
absl::Status SumEach(Runtime& runtime, const Caller& caller, std::span<const SumTask> terms,
                     TakeSums take);

}  // namespace gradwire::runtime
