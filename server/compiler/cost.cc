#include "server/compiler/cost.h"

#include "server/compiler/plan.h"

namespace gradwire::compiler {
namespace {

using enum Opcode;

// In the event loop, for one event.
constexpr double kArithmetic = 0.055;
constexpr double kLoad = 0.03;
constexpr double kQuotient = 0.4;
constexpr double kInlineFunction = 1.1;  // exp and log.
constexpr double kLibraryFunction = 3.5;
constexpr double kRoutineStep = 0.5;
constexpr double kTotalUpdate = 0.05;
constexpr double kBlockProduct = 0.055;
constexpr double kBlockColumn = 0.4;

// On the host, for one point or one row.
constexpr double kTapeStep = 0.6;
constexpr double kHostFunction = 15;
constexpr double kMatrixElement = 0.15;
constexpr double kBlockWord = 3;
constexpr double kPointOverhead = 150;

double RoutineSteps(const Node& node) {
  const auto size = static_cast<double>(node.literal);
  return node.opcode == kFactor ? 2 * size * size * size : 4 * size * size;
}

double InLoop(const Node& node) {
  if (node.opcode == kNeg) return 0;
  if (IsLeaf(node.opcode) || node.opcode == kResult) return kLoad;
  if (node.opcode == kDiv || node.opcode == kSqrt || node.opcode == kLookup) return kQuotient;
  if (node.opcode == kExp || node.opcode == kLog) return kInlineFunction;
  if (IsRoutine(node.opcode)) return kRoutineStep * RoutineSteps(node);
  return IsLibraryCall(node.opcode) ? kLibraryFunction : kArithmetic;
}

// The vectors that a row of a Hessian multiplies by a Gram matrix are mostly zeros.
double OnHost(const Graph& graph, bool sparse = false) {
  double cost = 0;
  for (const Node& node : graph.nodes) {
    const auto size = static_cast<double>(node.operands.size());
    if (node.opcode == kGramTimes) {
      cost += size * (3 * kTapeStep + (sparse ? 0 : kMatrixElement * size));
    } else if (IsRoutine(node.opcode)) {
      cost += kTapeStep * RoutineSteps(node);
    } else if (node.opcode != kResult && node.opcode != kConstant) {
      cost += IsLibraryCall(node.opcode) ? kHostFunction : kTapeStep;
    }
  }
  return cost;
}

}  // namespace

SumCost CostOf(const Plan& plan) {
  SumCost cost{kPointOverhead + OnHost(plan.per_event.uniforms) + OnHost(plan.after_sum),
               kTotalUpdate * plan.per_event.body.outputs.size()};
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
