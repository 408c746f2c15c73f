#include "server/compiler/pipeline.h"

#include <numeric>
#include <utility>

#include "server/compiler/collapse.h"
#include "server/compiler/expand.h"
#include "server/compiler/explain.h"
#include "server/compiler/factorise.h"
#include "server/compiler/fuse.h"
#include "server/compiler/result.h"
#include "server/compiler/scalarise.h"

namespace gradwire::compiler {

Plan Lower(const ir::Kernel& kernel, Use use, Costs costs) {
  Simplifier simplifier;
  Scalarised scalarised = Scalarise(kernel, simplifier);
  std::vector<NodeId> roots = std::move(scalarised.outputs);
  if (use.yield != Yield::kValue) {
    roots.insert(roots.end(), scalarised.given_derivatives.begin(),
                 scalarised.given_derivatives.end());
  }

  const bool rewrites = use.is_sum() && !use.as_written && use.yield != Yield::kMoments;
  const bool factorises =
      rewrites && use.reduction == Reduction::kSum && kernel.form() == ir::Form::kScalar;
  Factorised values = factorises ? Factorise(simplifier, roots) : Unfactorised(simplifier, roots);
  std::vector<uint32_t> obstacles = FindObstacles(simplifier.graph(), values.stuck);

  std::vector<NodeId> result;
  bool rewritten = false;
  if (use.yield == Yield::kBasis) {
    result = values.columns;
  } else if (use.yield == Yield::kMoments) {
    result = BuildMomentColumns(simplifier, kernel, roots, use);
    Block& block = values.blocks.emplace_back(Block{0, std::vector<uint32_t>(result.size()), true});
    std::iota(block.columns.begin(), block.columns.end(), 0);
  } else {
    if (rewrites) values.rest = CollapseLinearForms(simplifier, values.rest, costs);
    result = BuildResult(simplifier, kernel, values, use);  // Differentiates.
    std::vector<NodeId> lifted = rewrites ? LiftFactorsFromSums(simplifier, result, costs) : result;
    rewritten = !values.blocks.empty() || values.rest != roots || lifted != result;
    result = std::move(lifted);
  }

  Graph graph = std::move(simplifier).Finish(std::move(result));
  graph = ExpandCompounds(graph);
  graph = FuseMultiplyAdds(graph);
  Plan plan =
      MakePlan(graph, use.is_sum() && !use.gives_products(), costs);  // Schedules each part.
  plan.tables = std::move(scalarised.tables);
  plan.blocks = std::move(values.blocks);
  plan.squares_weights = use.yield == Yield::kMoments;
  plan.rewritten = rewritten;
  plan.obstacles = std::move(obstacles);
  return plan;
}

}  // namespace gradwire::compiler
