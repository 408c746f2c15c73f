#include "server/backends/planned_program.h"

#include "gradwire/status_macros.h"
#include "server/compiler/explain.h"

namespace gradwire::backends {
namespace {

// A sum that reads no event.
class LooplessProgram : public PlannedProgram {
 public:
  using PlannedProgram::PlannedProgram;

  absl::Status Evaluate(const Events&, Rows, Point, std::span<double* const>,
                        const Cancellation&) const override {
    return absl::InternalError("a sum's program was asked for each event's result");
  }

  absl::StatusOr<std::vector<double>> Sum(const Events& events, const StoredColumns* stored,
                                          const Points& points,
                                          const Cancellation& cancellation) const override {
    PassInput input{&events, stored, points.products};
    for (size_t k = 0; k < points.count; ++k) {
      GW_RETURN_IF_ERROR(cancellation.Check());
      AppendResults(points, k, 1, nullptr, input);
    }
    return std::move(input.results);
  }

  absl::StatusOr<std::vector<double>> Products(const Events&, const StoredColumns*, Point,
                                               const Cancellation&) const override {
    return std::vector<double>();
  }
};

}  // namespace

Draft StartDraft(const ir::Kernel& kernel, Use use,
                 const std::shared_ptr<const compiler::Plan>& plan) {
  Draft draft{.plan = compiler::Describe(kernel, use, *plan),
              .factorised = plan->factorised(),
              .host_bytes = plan->SizeInBytes()};
  if (plan->per_event.body.outputs.empty()) {
    draft.load = [plan](const std::string& /*code*/) {
      return std::make_shared<const LooplessProgram>(plan);
    };
  }
  return draft;
}

}  // namespace gradwire::backends
