// The steps by which one term is summed, alone or in a pass that it shares.

#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "server/runtime/event_source.h"
#include "server/runtime/summation.h"

namespace gradwire::runtime {

MatrixRows RowsOf(const SumTask& term);

// For the length of one call. It keeps references to all that it is given.
class TermSum {
 public:
  using Numbers = std::vector<double>;
  using Held = std::vector<std::shared_ptr<const backends::StoredColumns>>;
  using Time = SharedCache::Clock::time_point;

  // Its stored columns evict none that its tenant has used since its request `began`. Otherwise
  // terms that do not fit together would evict each other at every step.
  TermSum(Runtime& runtime, const Caller& caller, const SumTask& term, Time began);

  // Comes first, so that a missing column is refused before anything is compiled.
  absl::Status Check();

  // All the rest, alone.
  absl::StatusOr<std::vector<PointSum>> Run();
  absl::StatusOr<std::vector<PointSum>> Run(const KernelCache::Prepared& prepared);

  // For a shared pass: whether one run of the program's loop gives all that the term asks for, and
  // the points of that run, which last as long as this does.
  bool LoopsOnce(const KernelCache::Prepared& prepared) const;
  backends::Points PointsOfLoop(const backends::Program& program);
  // The input lasts as long as this does and `held` is kept.
  absl::StatusOr<backends::PassInput> InputFor(const KernelCache::Prepared& prepared, Held& held);
  absl::StatusOr<std::vector<PointSum>> AfterPass(const backends::Program& program,
                                                  Numbers results);

 private:
  using Stored = absl::StatusOr<std::shared_ptr<const backends::StoredColumns>>;

  absl::Status NeedEvents();
  // One after another. That of a Hessian ends with the rows that the points ask for.
  absl::StatusOr<Numbers> Results(backends::Use use, backends::Points points);
  absl::StatusOr<Numbers> Results(const KernelCache::Prepared& prepared, backends::Use use,
                                  backends::Points points);
  bool GoesByRows(const backends::Program& program) const;
  size_t MostDirections() const;  // In one pass.
  absl::StatusOr<Numbers> RowByRow(const KernelCache::Prepared& prepared, backends::Use use,
                                   backends::Points points);
  // The program's own results, for the points that it takes.
  absl::StatusOr<Numbers> Pass(const KernelCache::Prepared& prepared, backends::Use use,
                               backends::Points points);
  absl::Status Mend(const backends::Program& program, backends::Use use, backends::Points points,
                    Numbers& results);
  absl::Status MendHessian(backends::Points point, std::span<double> result);
  absl::StatusOr<std::vector<PointSum>> Finish(const Numbers& results);
  absl::Status AddMoments(backends::Point point, PointSum& sum);
  absl::StatusOr<Numbers> Products(const backends::Program& program, backends::Point point);
  std::string Key(const char* kind, const std::string& storage, bool with_weights) const;
  // Null if there is nothing to store, or no room for it.
  Stored Store(const backends::Program& program);
  Stored Reduce(const backends::Program& basis);
  absl::Status StartPass(const backends::Program& program, size_t points);

  Runtime& runtime_;
  const Caller& caller_;
  const SumTask& term_;
  const Time began_;
  const ir::Kernel& kernel_;
  const EventSource source_;
  Reservation memory_;  // For the pass in progress.
  backends::Events events_;
  bool has_events_ = false;
  Numbers directed_;  // The points of a shared pass, if they have directions.
};

}  // namespace gradwire::runtime
