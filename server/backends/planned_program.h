// What the two compiled backends share: a plan, and the loops that its code must have.

#pragma once

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "server/backends/backend.h"
#include "server/compiler/plan.h"

namespace gradwire::backends {

// What a loop does with its body's outputs.
enum class Sink {
  kResults,  // Writes them for the caller.
  kStore,    // Writes them as the stored columns that the summing loop reads.
  kSum,
};

constexpr const char* LoopName(Sink sink) {
  return sink == Sink::kResults ? "gw_evaluate" : sink == Sink::kStore ? "gw_store" : "gw_sum";
}

// The loops to generate.
inline std::vector<std::pair<Sink, const compiler::Graph*>> LoopsOf(const compiler::Plan& plan,
                                                                    Use use) {
  if (!use.is_sum() || use.gives_products()) return {{Sink::kResults, &plan.per_event.body}};
  if (plan.stored_count() == 0) return {{Sink::kSum, &plan.per_event.body}};
  return {{Sink::kStore, &plan.per_dataset.body}, {Sink::kSum, &plan.per_event.body}};
}

// All of a draft but its job and its loader. If the plan has no loop, that is the whole of it, and
// `load` is set.
Draft StartDraft(const ir::Kernel& kernel, Use use,
                 const std::shared_ptr<const compiler::Plan>& plan);

// Generated text, and the scratch memory that its loops need for each event in flight.
struct Source {
  std::string text;
  size_t scratch_words = 0;
};

class PlannedProgram : public Program {
 public:
  explicit PlannedProgram(std::shared_ptr<const compiler::Plan> plan)
      : plan_(std::move(plan)), storage_key_(compiler::StorageKey(*plan_)) {}

  bool factorised() const override { return plan_->factorised(); }
  bool rewritten() const override { return plan_->rewritten; }
  bool whole_hessian() const override { return plan_->whole_hessian; }
  size_t centre_count() const override { return plan_->centre_count; }
  std::string StorageKey() const override { return storage_key_; }

  const compiler::Plan& plan() const { return *plan_; }
  // Of the per-event loop.
  size_t output_count() const { return plan_->per_event.body.outputs.size(); }

  std::vector<double> StoreUniforms(std::span<const double> fixed) const {
    return compiler::Uniforms(*plan_, plan_->per_dataset, fixed, {});
  }

  // Those of `count` points from `first` on, end to end.
  std::vector<double> EventUniforms(const Points& points, size_t first, size_t count) const;

  // `totals` has the plan's totals for `count` points from `first` on, end to end.
  absl::Status AppendResults(const Points& points, size_t first, size_t count, const double* totals,
                             PassInput& input, const Cancellation& cancellation) const;

 private:
  compiler::HostInputs InputsOf(const Points& points, size_t first) const;
  // `inputs` has one point's totals, and what `after_sum` gave for its rows.
  absl::Status AppendRows(MatrixRows rows, compiler::HostInputs inputs,
                          std::vector<double>& results, const Cancellation& cancellation) const;

  const std::shared_ptr<const compiler::Plan> plan_;
  const std::string storage_key_;
};

}  // namespace gradwire::backends
