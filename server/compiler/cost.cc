#include "server/compiler/cost.h"

#include "server/compiler/plan.h"

namespace gradwire::compiler {
namespace {

using enum Opcode;

// In the event loop, for one event.
constexpr double kTotalUpdate = 0.05;
// More totals than this overflow the first-level cache, and each then takes three times as long.
constexpr size_t kMostCachedTotals = 700;
constexpr double kUncachedTotalUpdate = 0.15;
constexpr double kBlockProduct = 0.055;
constexpr double kBlockColumn = 0.4;

// On the host, for one point or one row.
constexpr double kTapeStep = 0.6;
constexpr double kMatrixElement = 0.15;
constexpr double kBlockWord = 3;
constexpr double kPointOverhead = 150;

double RoutineSteps(const Node& node) {
  const auto size = static_cast<double>(node.literal);
  return node.opcode == kFactor ? 2 * size * size * size : 4 * size * size;
}

double InLoop(const Node& node) {
  return Info(node.opcode).cost.in_loop * (IsRoutine(node.opcode) ? RoutineSteps(node) : 1);
}

// The vectors that a row of a Hessian multiplies by a Gram matrix are mostly zeros.
double OnHost(const Graph& graph, bool sparse = false) {
  double cost = 0;
  for (const Node& node : graph.nodes) {
    const auto size = static_cast<double>(node.operands.size());
    if (node.opcode == kGramTimes) {
      cost += size * (3 * kTapeStep + (sparse ? 0 : kMatrixElement * size));
    } else {
      cost += Info(node.opcode).cost.on_host * (IsRoutine(node.opcode) ? RoutineSteps(node) : 1);
    }
  }
  return cost;
}

}  // namespace

SumCost CostOf(const Plan& plan) {
  const double update = plan.sum_count() > kMostCachedTotals ? kUncachedTotalUpdate : kTotalUpdate;
  SumCost cost{kPointOverhead + OnHost(plan.per_event.uniforms) + OnHost(plan.after_sum),
               update * plan.per_event.body.outputs.size()};
  for (const Node& node : plan.per_event.body.nodes) cost.event += InLoop(node);
  // The blocks of a factorised sum are filled once a dataset, which is not counted.
  for (const Block& block :
       plan.factorised() || plan.blocks.empty() ? plan.loop_blocks : plan.blocks) {
    cost.point += kBlockWord * block.words();
    cost.event += kBlockColumn * block.columns.size() + kBlockProduct * block.signed_words() / 2;
  }
  const auto rows = static_cast<double>(plan.hessian_rows);
  if (plan.whole_hessian) {
    cost.point += rows * OnHost(plan.per_row, /*sparse=*/true);
  } else if (rows > 1) {
    cost.point *= rows;
    cost.event *= rows;
  }
  return cost;
}

}  // namespace gradwire::compiler
