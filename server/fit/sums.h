// The one interface below a fit: kernels at points in, totals out.

#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <tuple>
#include <vector>

#include "absl/status/statusor.h"
#include "server/fit/kernel_writer.h"
#include "server/fit/likelihood.h"
#include "server/fit/matrix.h"
#include "server/runtime/runtime.h"
#include "server/runtime/summation.h"

namespace gradwire::fit {

struct InvalidRows {
  // Shards must come in order.
  void Add(const InvalidRows& later) {
    if (count == 0) {
      *this = later;
    } else {
      count += later.count;
    }
  }

  uint64_t count = 0;
  uint64_t first_row = 0;  // As it was uploaded.
  const Shard* shard = nullptr;
};

// The results of a sum. Each matrix has a row for each point.
struct Totals {
  absl::Status refusal;  // One that waiting will not cure. The rest is then of no use.
  uint64_t rows = 0;
  double weight_sum = 0;
  Vector values;
  Matrix gradients, hessians;
  Matrix moments;                    // As runtime::PointSum lays them out.
  std::vector<InvalidRows> invalid;  // For each point, if they were asked for.
};

// One kernel over one dataset at some points, with derivatives by the kernel's free parameters.
struct Sum {
  backends::Use use() const;
  size_t side() const { return points.columns; }
  // Sizes the totals, and sets them to zero.
  void Clear();
  // The same sum at one of its points, yet to be taken.
  Sum AtOnly(size_t point) const;

  const runtime::KnownKernel* kernel = nullptr;
  bool made = false;  // The kernel is from Sums::Made, so no client or other server has it.
  const Dataset* dataset = nullptr;  // Null for the value of a kernel that reads no column.
  backends::Reduction reduction = backends::Reduction::kSum;
  int order = 0;  // Of the derivatives.
  bool moments = false, only_moments = false, find_invalid = false, once = false;
  runtime::Weighting weighting = runtime::Weighting::kPlain;
  std::optional<runtime::Bootstrap> bootstrap;
  Matrix points;
  Vector fixed;

  Totals totals;
};

// One survey of all a dataset's shards.
struct WantedSurvey {
  // Takes in the next shard's.
  void Add(const v1::Survey& survey, uint64_t row_count);

  const Dataset* dataset = nullptr;
  v1::SurveyRequest request;

  v1::Survey found;
  uint64_t rows = 0, shards = 0;
};

// Whether a failure is one sum's own, and would recur, so that other fits can go on.
bool IsRefusal(const absl::Status& status);

// For one thread. Keeps references to both arguments.
class Sums {
 public:
  Sums(runtime::Runtime& runtime, const runtime::Caller& caller)
      : runtime_(runtime), caller_(caller) {}
  virtual ~Sums() = default;

  // Fills in their totals. It fails only for what ends the whole call, as an overload does.
  absl::Status Take(std::span<Sum* const> sums);
  // It fails for a refusal too.
  absl::Status TakeOne(Sum& sum);

  virtual absl::Status Survey(std::span<WantedSurvey* const> surveys) = 0;

  // The kernel whose root `write` returns. It is not called if `key` has been seen of late.
  absl::StatusOr<runtime::KnownKernel> Made(const std::string& key,
                                            absl::FunctionRef<ir::ValueId(KernelWriter&)> write);

  // Roughly the nanoseconds that a point of a sum which has been taken costs at some order. It is
  // counted and not timed, so that a fit may depend on it.
  absl::StatusOr<double> Cost(const Sum& sum, int order);

  bool HasExactHessian(const Sum& sum) const;
  // Makes that false for sums like this one, since a refusal may have taken a long compile.
  void NoteRefusedHessian(const Sum& sum) { refused_hessians_.insert(KeyOf(sum)); }

  runtime::Runtime& runtime() const { return runtime_; }
  const runtime::Caller& caller() const { return caller_; }
  runtime::MemoryBudget::Share& memory() const { return runtime_.call_memory.Of(caller_.tenant); }
  absl::Status CheckCancelled() const { return caller_.cancellation.Check(); }

 protected:
  // Adds to the cleared totals of sums that have datasets, one shard after another.
  virtual absl::Status AddShards(std::span<Sum* const> sums) = 0;

  runtime::Runtime& runtime_;
  const runtime::Caller& caller_;

 private:
  using Key = std::tuple<std::string, const Dataset*, backends::Reduction>;

  static Key KeyOf(const Sum& sum) { return {sum.kernel->id, sum.dataset, sum.reduction}; }
  absl::Status Interpret(Sum& sum);
  absl::Status TakePointByPoint(Sum& sum);

  std::set<Key> refused_hessians_;
  std::map<std::string, runtime::KnownKernel> made_;
};

}  // namespace gradwire::fit
