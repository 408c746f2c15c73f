#include "server/runtime/invalid_events.h"

#include <cmath>
#include <vector>

#include "gradwire/status_macros.h"

namespace gradwire::runtime {
namespace {

bool TermIsFinite(const Run& run, int64_t row, double weight, backends::Reduction reduction) {
  const bool logarithm = reduction == backends::Reduction::kSumOfLogs;
  const double value = run.parts[0][row];
  // The gradient of a logarithm starts from this, which overflows when the value is subnormal.
  if (logarithm && run.parts.size() > 1 && !std::isfinite(weight * (1 / value))) return false;
  for (size_t k = 0; k < run.parts.size(); ++k) {
    const double part = compiler::SummandPart(reduction, value, k, run.parts[k][row]);
    if (!std::isfinite(weight * part)) return false;
  }
  return true;
}

}  // namespace

absl::StatusOr<InvalidEvents> FindInvalidEvents(Runtime& runtime, const Caller& caller,
                                                const KnownKernel& kernel, backends::Use use,
                                                const backends::Events& events,
                                                backends::Point point) {
  GW_ASSIGN_OR_RETURN(Evaluation evaluation,
                      Evaluation::Prepare(runtime, caller, kernel, use.yield));
  // A direction of all ones takes in every element of the Hessian.
  std::vector<double> free(point.free.begin(), point.free.end());
  if (use.order() == 2) free.resize(2 * free.size(), 1.0);

  InvalidEvents invalid;
  GW_RETURN_IF_ERROR(evaluation.ForEachRun(events, {1, free, point.fixed}, [&](const Run& run) {
    for (int64_t row = 0; row < run.rows.count; ++row) {
      const double weight = events.weights ? events.weights->data()[run.rows.first + row] : 1.0;
      if (weight != 0 && !TermIsFinite(run, row, weight, use.reduction)) {
        invalid.Add(run.rows.first + row);
      }
    }
    return absl::OkStatus();
  }));
  return invalid;
}

}  // namespace gradwire::runtime
