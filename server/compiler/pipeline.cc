#include "server/compiler/pipeline.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "server/compiler/checkpoint.h"
#include "server/compiler/collapse.h"
#include "server/compiler/expand.h"
#include "server/compiler/explain.h"
#include "server/compiler/factorise.h"
#include "server/compiler/fuse.h"
#include "server/compiler/interleave.h"
#include "server/compiler/long_sums.h"
#include "server/compiler/result.h"
#include "server/compiler/scalarise.h"

namespace gradwire::compiler {
namespace {

bool Rewrites(Use use) { return use.is_sum() && !use.as_written && use.yield != Yield::kMoments; }

// Turns a real root f into f^2 / 2, and any given derivatives of it likewise.
void HalveSquare(Simplifier& graph, std::span<NodeId> roots) {
  for (NodeId& derivative : roots.subspan(1)) derivative = graph.Mul(roots[0], derivative);
  roots[0] = graph.Mul(graph.Real(0.5), graph.Mul(roots[0], roots[0]));
}

Plan PlanOutputs(Simplifier simplifier, std::vector<NodeId> outputs, Use use, Costs costs) {
  Graph graph = std::move(simplifier).Finish(std::move(outputs));
  graph = ExpandCompounds(graph);
  graph = FuseMultiplyAdds(graph);
  return MakePlan(graph, use.is_sum() && !use.gives_products(), costs);  // Schedules each part.
}

Plan PlanResult(Simplifier graph, const ir::Kernel& kernel, const Factorised& values, Use use,
                Costs costs, const Shortcuts& shortcuts = {}) {
  const auto result = BuildResult(graph, kernel, values, use, shortcuts);  // Differentiates.
  const auto lifted = Rewrites(use) ? LiftFactorsFromSums(graph, result, costs) : result;
  Plan plan = PlanOutputs(std::move(graph), lifted, use, costs);
  plan.rewritten = lifted != result;
  return plan;
}

// Roughly an event's instructions. Negations are absorbed, and each output is added to its total.
size_t Length(const Graph& body) {
  return body.outputs.size() + std::ranges::count_if(body.nodes, [](const Node& node) {
           return !IsLeaf(node.opcode) && node.opcode != Opcode::kNeg;
         });
}

// Takes long sums a term at a time if that halves what the loop keeps, at little more arithmetic.
Plan PlanEitherWay(Simplifier graph, const ir::Kernel& kernel, const Factorised& values, Use use,
                   Costs costs) {
  constexpr size_t kFewAlive = 32;  // As many as a CPU has registers.
  const bool may = Rewrites(use) && kernel.form() == ir::Form::kScalar;
  const auto sums = may ? FindLongSums(graph.graph(), values.rest) : std::vector<NodeId>();
  if (sums.empty()) return PlanResult(std::move(graph), kernel, values, use, costs);

  Plan plain = PlanResult(graph, kernel, values, use, costs);
  const Graph& body = plain.per_event.body;
  if (MostAlive(body) <= kFewAlive) return plain;
  Plan other;
  // Sums that share their insides each sweep them again, which has no bound but this.
  const bool made = AttemptWithin(8 * (graph.size() + body.size()), [&] {
    const Shortcuts shortcuts = use.order() > 0 ? ShortcutsOf(graph, sums) : Shortcuts();
    other = PlanResult(std::move(graph), kernel, values, use, costs, shortcuts);
    other.per_event.body = Interleave(other.per_event.body, OutputParts(kernel));
    other.rewritten = other.by_terms = true;
  });
  const bool repays = made && 2 * MostAlive(other.per_event.body) <= MostAlive(body) &&
                      4 * Length(other.per_event.body) <= 5 * Length(body);
  return repays ? std::move(other) : std::move(plain);
}

}  // namespace

Plan Lower(const ir::Kernel& kernel, Use use, Costs costs) {
  Simplifier simplifier;
  Scalarised scalarised = Scalarise(kernel, simplifier);
  std::vector<NodeId> roots = std::move(scalarised.outputs);
  if (use.yield != Yield::kValue) {
    roots.insert(roots.end(), scalarised.given_derivatives.begin(),
                 scalarised.given_derivatives.end());
  }

  if (use.reduction == Reduction::kSumOfHalfSquares) HalveSquare(simplifier, roots);

  // A sum of squares is small beside its expanded terms near a minimum, so it is left as it is.
  const bool factorises =
      Rewrites(use) && use.reduction == Reduction::kSum && kernel.form() == ir::Form::kScalar;
  Factorised values = factorises ? Factorise(simplifier, roots) : Unfactorised(simplifier, roots);
  std::vector<uint32_t> obstacles = FindObstacles(simplifier.graph(), values.stuck);

  Plan plan;
  if (use.yield == Yield::kBasis) {
    plan = PlanOutputs(std::move(simplifier), values.columns, use, costs);
  } else if (use.yield == Yield::kMoments) {
    std::vector<NodeId> columns = BuildMomentColumns(simplifier, kernel, roots, use);
    Block& block =
        values.blocks.emplace_back(Block{0, std::vector<uint32_t>(columns.size()), true});
    std::iota(block.columns.begin(), block.columns.end(), 0);
    plan = PlanOutputs(std::move(simplifier), std::move(columns), use, costs);
  } else {
    if (Rewrites(use)) values.rest = CollapseLinearForms(simplifier, values.rest, costs);
    plan = PlanEitherWay(std::move(simplifier), kernel, values, use, costs);
    plan.rewritten |= !values.blocks.empty() || values.rest != roots;
  }

  plan.tables = std::move(scalarised.tables);
  plan.blocks = std::move(values.blocks);
  plan.squares_weights = use.yield == Yield::kMoments;
  plan.obstacles = std::move(obstacles);
  return plan;
}

}  // namespace gradwire::compiler
