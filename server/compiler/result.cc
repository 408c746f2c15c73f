#include "server/compiler/result.h"

#include <utility>

#include "server/compiler/cancellation.h"
#include "server/compiler/holds.h"
#include "server/compiler/tangents.h"

namespace gradwire::compiler {
namespace {

// The derivatives of one part of the output, times `seed`, for each event or summed.
std::vector<NodeId> Gradient(Simplifier& graph, const ir::Kernel& kernel,
                             std::span<const NodeId> roots, size_t part, NodeId seed, bool summed,
                             const Shortcuts& shortcuts = {}) {
  if (kernel.form() != ir::Form::kGradient) {
    return Differentiate(graph, roots[part], {seed, graph.Bool(true)}, summed, kernel.free_count(),
                         shortcuts);
  }
  std::vector<NodeId> gradient;
  for (const NodeId given : roots.subspan(OutputParts(kernel))) {
    const NodeId each = graph.Mul(seed, given);
    gradient.push_back(summed ? graph.Call(Opcode::kSum, each) : each);
  }
  return gradient;
}

// What an event adds to a sum.
NodeId Summand(Simplifier& graph, NodeId root, Use use) {
  const bool logarithm = use.reduction == Reduction::kSumOfLogs;
  const NodeId each = logarithm ? graph.Call(Opcode::kLog, root) : root;
  return graph.Mul(graph.Leaf(Opcode::kWeight, Type::kReal), each);
}

}  // namespace

std::vector<NodeId> BuildResult(Simplifier& graph, const ir::Kernel& kernel,
                                const Factorised& values, Use use, const Shortcuts& shortcuts) {
  const NodeId weight = use.is_sum() ? graph.Leaf(Opcode::kWeight, Type::kReal) : graph.Real(1);
  const bool logarithm = use.reduction == Reduction::kSumOfLogs;
  const bool factorised = !values.blocks.empty();

  std::vector<NodeId> result(values.rest.begin(), values.rest.begin() + OutputParts(kernel));
  for (size_t part = 0; use.is_sum() && part < result.size(); ++part) {
    const NodeId sum = graph.Call(Opcode::kSum, Summand(graph, result[part], use));
    result[part] = graph.Add(sum, values.lifted[part]);
  }
  const auto guarded = [&] {
    if (factorised) {
      GuardFactorised(graph, result, OutputParts(kernel), kernel.free_count(), values.magnitude);
    }
    return result;
  };
  if (use.order() == 0) return guarded();

  // One sweep for a real root, and two for a complex one.
  const NodeId seed = logarithm ? graph.Div(weight, values.rest[0]) : weight;
  const size_t sweeps = kernel.derivative_kind().parts();
  std::vector<NodeId> gradient(GradientParts(kernel));
  for (size_t part = 0; part < sweeps; ++part) {
    std::vector<NodeId> partials =
        Gradient(graph, kernel, values.rest, part, seed, use.is_sum(), shortcuts);
    if (factorised) {
      const auto lifted = Gradient(graph, kernel, values.lifted, part, graph.Real(1), false);
      for (size_t k = 0; k < partials.size(); ++k) partials[k] = graph.Add(partials[k], lifted[k]);
    }
    for (size_t k = 0; k < partials.size(); ++k) gradient[k * sweeps + part] = partials[k];
  }
  result.insert(result.end(), gradient.begin(), gradient.end());
  if (use.order() == 1) return guarded();

  const std::vector<NodeId> product = Tangents(graph, gradient, kernel.free_count());
  result.insert(result.end(), product.begin(), product.end());
  return guarded();
}

std::optional<WholeResult> BuildWholeResult(Simplifier& graph, size_t free_count,
                                            const Factorised& values, Use use, Method method,
                                            size_t most_steps) {
  const NodeId summand = Summand(graph, values.rest[0], use);
  std::optional<Curvature> sum = DifferentiateTwice(graph, summand, free_count, method, most_steps);
  if (!sum) return std::nullopt;
  const NodeId lifted = values.lifted[0];
  const std::vector<NodeId> gradient =
      Differentiate(graph, lifted, {graph.Real(1), graph.Bool(true)}, /*summed=*/false, free_count);
  const std::vector<NodeId> product = Tangents(graph, gradient, free_count);

  std::vector<NodeId> parts(1 + 2 * free_count);
  parts[0] = graph.Add(graph.Call(Opcode::kSum, summand), lifted);
  for (size_t k = 0; k < free_count; ++k) {
    parts[1 + k] = graph.Add(sum->gradient[k], gradient[k]);
    parts[1 + free_count + k] = graph.Add(sum->product[k], product[k]);
  }
  if (!graph.Is(sum->magnitude, 0)) GuardCurvature(graph, parts, free_count, sum->magnitude);
  if (!values.blocks.empty()) GuardFactorised(graph, parts, 1, free_count, values.magnitude);
  sum->loop.columns = DropHolds(graph, sum->loop.columns);
  return WholeResult{DropHolds(graph, parts), std::move(sum->loop)};
}

std::vector<NodeId> BuildMomentColumns(Simplifier& graph, const ir::Kernel& kernel,
                                       std::span<const NodeId> roots, Use use) {
  const NodeId one = graph.Real(1);
  const NodeId seed = use.reduction == Reduction::kSumOfLogs ? graph.Div(one, roots[0]) : one;
  std::vector<NodeId> columns = Gradient(graph, kernel, roots, 0, seed, /*summed=*/false);
  columns.insert(columns.begin(), one);
  return columns;
}

}  // namespace gradwire::compiler
