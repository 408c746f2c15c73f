#include "server/backends/planned_program.h"

#include <algorithm>

#include "gradwire/status_macros.h"
#include "server/compiler/explain.h"

namespace gradwire::backends {
namespace {

// How many points, or rows of a Hessian, a tape takes between two checks of the cancellation: as
// many as have about so many steps, and at least enough to fill its lanes.
size_t RunLength(const compiler::HostTape& tape) {
  constexpr size_t kStepsBetweenChecks = 100'000, kLeast = 4, kMost = 64;
  return std::clamp(kStepsBetweenChecks / (tape.steps() + 1) / kLeast * kLeast, kLeast, kMost);
}

double* Extend(std::vector<double>& numbers, size_t more) {
  numbers.resize(numbers.size() + more);
  return numbers.data() + numbers.size() - more;
}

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
    GW_RETURN_IF_ERROR(AppendResults(points, 0, points.count, nullptr, input, cancellation));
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
              .host_bytes = plan->SizeInBytes(),
              .cost = compiler::CostOf(*plan)};
  if (plan->per_event.body.outputs.empty()) {
    draft.load = [plan](const std::string& /*code*/) {
      return std::make_shared<const LooplessProgram>(plan);
    };
  }
  return draft;
}

compiler::HostInputs PlannedProgram::InputsOf(const Points& points, size_t first) const {
  const size_t stride = points.free.size() / points.count;
  return {.tables = plan_->tables,
          .fixed = points.fixed,
          .free = points.free.subspan(first * stride),
          .free_stride = stride};
}

std::vector<double> PlannedProgram::EventUniforms(const Points& points, size_t first,
                                                  size_t count) const {
  const compiler::HostTape& tape = plan_->per_event.uniforms_tape;
  std::vector<double> uniforms(count * tape.output_count());
  tape.Run(InputsOf(points, first), count, uniforms.data());
  return uniforms;
}

absl::Status PlannedProgram::AppendResults(const Points& points, size_t first, size_t count,
                                           const double* totals, PassInput& input,
                                           const Cancellation& cancellation) const {
  const compiler::HostTape& tape = plan_->after_sum_tape;
  const size_t width = tape.output_count(), total_count = plan_->total_count();
  const size_t head = plan_->head_parts;
  const size_t row_parts = points.hessian_rows.count * plan_->per_row_tape.output_count();
  input.results.reserve(points.count * (whole_hessian() ? head + row_parts : width));
  std::vector<double> heads, fixed;
  if (centre_count() > 0) {
    const std::span<const double> centres = input.products.last(centre_count());
    fixed.assign(points.fixed.begin(), points.fixed.end());
    fixed.insert(fixed.end(), centres.begin(), centres.end());
  }
  for (size_t done = 0, run = 0; done < count; done += run) {
    GW_RETURN_IF_ERROR(cancellation.Check());
    run = std::min(RunLength(tape), count - done);
    compiler::HostInputs inputs = InputsOf(points, first + done);
    inputs.products = input.products;
    if (centre_count() > 0) inputs.fixed = fixed;
    inputs.totals = {totals + done * total_count, run * total_count};
    inputs.totals_stride = total_count;
    heads.clear();
    tape.Run(inputs, run, Extend(whole_hessian() ? heads : input.results, run * width));
    for (size_t k = 0; whole_hessian() && k < run; ++k) {
      const std::span<const double> own(&heads[k * width], width);
      input.results.insert(input.results.end(), own.begin(), own.begin() + head);
      GW_RETURN_IF_ERROR(AppendRows(points.hessian_rows,
                                    {.tables = plan_->tables,
                                     .totals = inputs.totals.subspan(k * total_count),
                                     .products = input.products,
                                     .uniforms = own.subspan(head)},
                                    input.results, cancellation));
    }
  }
  return absl::OkStatus();
}

absl::Status PlannedProgram::AppendRows(MatrixRows rows, compiler::HostInputs inputs,
                                        std::vector<double>& results,
                                        const Cancellation& cancellation) const {
  const compiler::HostTape& tape = plan_->per_row_tape;
  const size_t size = plan_->hessian_rows;
  std::vector<double> directions;
  for (size_t done = 0, run = 0; done < rows.count; done += run) {
    if (done > 0) GW_RETURN_IF_ERROR(cancellation.Check());
    run = std::min(RunLength(tape), rows.count - done);
    directions.assign(run * size, 0.0);
    for (size_t k = 0; k < run; ++k) directions[k * size + rows.first + done + k] = 1;
    inputs.free = directions;
    inputs.free_stride = size;
    tape.Run(inputs, run, Extend(results, run * tape.output_count()));
  }
  return absl::OkStatus();
}

}  // namespace gradwire::backends
