#include "server/backends/formula.h"

#include <memory>
#include <vector>

#include "server/backends/planned_program.h"
#include "server/compiler/pipeline.h"

namespace gradwire::backends {
namespace {

// With no column to read, the whole kernel is among the loop's uniforms.
class Formula final : public PlannedProgram {
 public:
  using PlannedProgram::PlannedProgram;

  absl::StatusOr<std::vector<double>> Sum(const Events&, const StoredColumns*, const Points& points,
                                          const Cancellation& cancellation) const override {
    const compiler::Graph& body = plan().per_event.body;
    std::vector<double> results;
    results.reserve(points.count * body.outputs.size());
    GW_RETURN_IF_ERROR(cancellation.Check());
    const std::vector<double> uniforms = EventUniforms(points, 0, points.count);
    for (size_t k = 0; k < points.count; ++k) {
      const double* own = uniforms.data() + k * (uniforms.size() / points.count);
      for (const compiler::NodeId output : body.outputs) {
        const compiler::Node& node = body[output];
        results.push_back(node.opcode == compiler::Opcode::kUniform ? own[node.literal]
                                                                    : node.real());
      }
    }
    return results;
  }

  absl::Status Evaluate(const Events&, Rows, Point, std::span<double* const>,
                        const Cancellation&) const override {
    return absl::InternalError("a formula was asked for each event's result");
  }

  absl::StatusOr<std::vector<double>> Products(const Events&, const StoredColumns*, Point,
                                               const Cancellation&) const override {
    return absl::InternalError("a formula was asked for products");
  }
};

}  // namespace

Draft DraftFormula(const ir::Kernel& kernel, Yield yield) {
  const auto plan =
      std::make_shared<const compiler::Plan>(compiler::Lower(kernel, {.yield = yield}));
  Draft draft{.host_bytes = plan->SizeInBytes()};
  draft.cost = compiler::CostOf(*plan);
  draft.load = [plan](const std::string& /*code*/) {
    return std::make_shared<const Formula>(plan);
  };
  return draft;
}

}  // namespace gradwire::backends
