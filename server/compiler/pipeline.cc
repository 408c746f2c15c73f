#include "server/compiler/pipeline.h"

#include <algorithm>
#include <numeric>
#include <optional>
#include <utility>

#include "server/compiler/checkpoint.h"
#include "server/compiler/collapse.h"
#include "server/compiler/cost.h"
#include "server/compiler/expand.h"
#include "server/compiler/explain.h"
#include "server/compiler/factorise.h"
#include "server/compiler/fuse.h"
#include "server/compiler/interleave.h"
#include "server/compiler/long_sums.h"
#include "server/compiler/moduli.h"
#include "server/compiler/result.h"
#include "server/compiler/scalarise.h"
#include "server/compiler/separate.h"

namespace gradwire::compiler {
namespace {

bool Rewrites(Use use) { return use.is_sum() && !use.as_written && use.yield != Yield::kMoments; }

// Turns a real root f into f^2 / 2, and any given derivatives of it likewise.
void HalveSquare(Simplifier& graph, std::span<NodeId> roots) {
  for (NodeId& derivative : roots.subspan(1)) derivative = graph.Mul(roots[0], derivative);
  roots[0] = graph.Mul(graph.Real(0.5), graph.Mul(roots[0], roots[0]));
}

// Takes out of a sum's loop all that it can, and leaves there the cheapest form of the rest.
Factorised Rearrange(Simplifier& graph, const ir::Kernel& kernel, std::span<const NodeId> roots,
                     Use use, Costs costs) {
  // A sum of squares is small beside its expanded terms near a minimum, so it is not factorised.
  const bool factorises = use.reduction == Reduction::kSum && kernel.form() == ir::Form::kScalar;
  const auto attempt = [&](std::span<const NodeId> from) {
    Factorised values =
        factorises ? Factorise(graph, from, kernel.fixed_count()) : Unfactorised(graph, from);
    values.rest = CollapseLinearForms(graph, values.rest, costs);
    return values;
  };
  const std::vector<NodeId> separated = Separate(graph, roots);
  Factorised best = attempt(separated);
  if (std::ranges::equal(separated, roots)) return best;
  const int64_t cost = LoopCost(graph, best.rest, costs);
  if (cost == 0) return best;
  Factorised plain = attempt(roots);
  return LoopCost(graph, plain.rest, costs) <= cost ? std::move(plain) : std::move(best);
}

Plan PlanOutputs(Simplifier simplifier, std::vector<NodeId> outputs, Shape shape, Costs costs) {
  Graph graph = std::move(simplifier).Finish(std::move(outputs));
  graph = ExpandCompounds(graph);
  graph = FuseMultiplyAdds(graph);
  return MakePlan(graph, std::move(shape), costs);  // Schedules each part.
}

Plan PlanResult(Simplifier graph, const ir::Kernel& kernel, const Factorised& values, Use use,
                Costs costs, const Shortcuts& shortcuts = {}) {
  const auto result = BuildResult(graph, kernel, values, use, shortcuts);  // Differentiates.
  const auto lifted = Rewrites(use) ? LiftFactorsFromSums(graph, result, costs) : result;
  Shape shape{.is_sum = use.is_sum()};
  // With no loop, nothing stands between this and a whole Hessian.
  if (Rewrites(use) && use.order() == 2 &&
      std::ranges::all_of(values.rest, [&](NodeId id) { return graph.Is(id, 0); })) {
    shape.free_count = kernel.free_count();
    shape.row_parts = GradientParts(kernel);
  }
  Plan plan = PlanOutputs(std::move(graph), lifted, std::move(shape), costs);
  plan.rewritten = lifted != result;
  plan.hessian_rows = use.order() == 2 ? kernel.free_count() : 0;
  return plan;
}

std::optional<Plan> PlanWholeHessian(Simplifier graph, size_t free_count, const Factorised& values,
                                     Use use, Costs costs, Method method, size_t most_steps) {
  std::optional<WholeResult> result =
      BuildWholeResult(graph, free_count, values, use, method, most_steps);
  if (!result) return std::nullopt;
  std::vector<NodeId> outputs = LiftFactorsFromSums(graph, result->parts, costs);
  auto& [blocks, columns] = result->loop;
  outputs.insert(outputs.end(), columns.begin(), columns.end());
  Plan plan = PlanOutputs(std::move(graph), std::move(outputs),
                          {true, std::move(blocks), columns.size(), free_count, free_count}, costs);
  plan.rewritten = true;
  plan.hessian_rows = free_count;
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

// Takes a sum's Hessian in one pass, by the cheapest method, if that beats a pass for each row.
Plan PlanHessian(const Simplifier& graph, const ir::Kernel& kernel, const Factorised& values,
                 Use use, Costs costs) {
  // A plan serves datasets of any size. Smaller ones than this take little time either way.
  constexpr uint64_t kUsualEvents = 10'000;
  // The loop may be so many times as long as a row's, and so many steps more, up to a limit. These
  // bound what it adds to the time of a compile, which is about a second for 20,000 steps.
  constexpr size_t kMostGrowth = 4, kSpareSteps = 2'000, kMostSteps = 60'000;
  // A sweep makes nodes that nothing reads, and dropping the holds makes the rest again.
  constexpr size_t kNodesPerStep = 12;

  Plan best = PlanEitherWay(graph, kernel, values, use, costs);
  const size_t row_steps = Length(best.per_event.body);
  // The other methods would have a variable for each entry of a table.
  const bool reads_table = std::ranges::any_of(best.per_event.body.nodes, [](const Node& node) {
    return node.opcode == Opcode::kEntry && node.has_derivative();
  });
  if (best.whole_hessian || best.by_terms || reads_table || row_steps > kMostSteps) return best;
  const size_t most_steps = std::min(kMostGrowth * row_steps + kSpareSteps, kMostSteps);
  const size_t most_nodes = graph.size() + kNodesPerStep * (most_steps + best.after_sum.size());
  for (const Method method :
       {Method::kFlatForms, Method::kNestedForms, Method::kGramBlocks, Method::kByParameters}) {
    if (method == Method::kGramBlocks && !costs.loop_blocks) continue;
    std::optional<Plan> plan;
    AttemptWithin(most_nodes, [&] {
      plan = PlanWholeHessian(graph, kernel.free_count(), values, use, costs, method, most_steps);
    });
    if (plan && Length(plan->per_event.body) <= most_steps &&
        CostOf(*plan).Over(kUsualEvents) < CostOf(best).Over(kUsualEvents)) {
      best = *std::move(plan);
    }
  }
  return best;
}

}  // namespace

Plan Lower(const ir::Kernel& kernel, Use use, Costs costs) {
  Simplifier simplifier;
  const std::optional<ir::Kernel> squared = Rewrites(use) ? SquareModuli(kernel) : std::nullopt;
  Scalarised scalarised = Scalarise(squared ? *squared : kernel, simplifier);
  std::vector<NodeId> roots = std::move(scalarised.outputs);
  if (use.yield != Yield::kValue) {
    roots.insert(roots.end(), scalarised.given_derivatives.begin(),
                 scalarised.given_derivatives.end());
  }

  if (use.reduction == Reduction::kSumOfHalfSquares) HalveSquare(simplifier, roots);

  Factorised values = Rewrites(use) ? Rearrange(simplifier, kernel, roots, use, costs)
                                    : Unfactorised(simplifier, roots);
  std::vector<uint32_t> obstacles = FindObstacles(simplifier.graph(), values.stuck);

  Plan plan;
  if (use.yield == Yield::kBasis) {
    plan = PlanOutputs(std::move(simplifier), values.columns, {}, costs);
  } else if (use.yield == Yield::kMoments) {
    std::vector<NodeId> columns = BuildMomentColumns(simplifier, kernel, roots, use);
    Block& block =
        values.blocks.emplace_back(Block{0, std::vector<uint32_t>(columns.size()), true});
    std::iota(block.columns.begin(), block.columns.end(), 0);
    plan = PlanOutputs(std::move(simplifier), std::move(columns), {}, costs);
  } else {
    const bool may_be_whole = Rewrites(use) && use.order() == 2 && kernel.free_count() > 1 &&
                              kernel.derivative_kind().is_real();
    plan = may_be_whole ? PlanHessian(simplifier, kernel, values, use, costs)
                        : PlanEitherWay(std::move(simplifier), kernel, values, use, costs);
    plan.rewritten |= squared || !values.blocks.empty() || values.rest != roots;
  }

  plan.tables = std::move(scalarised.tables);
  plan.blocks = std::move(values.blocks);
  plan.centre_count = values.centre_count;
  plan.squares_weights = use.yield == Yield::kMoments;
  plan.obstacles = std::move(obstacles);
  return plan;
}

}  // namespace gradwire::compiler
