#include "server/compiler/cancellation.h"

#include <limits>
#include <vector>

#include "server/compiler/differentiate.h"
#include "server/compiler/tangents.h"

namespace gradwire::compiler {

NodeId GuardCancellation(Simplifier& graph, std::span<const NodeId> result, size_t parts,
                         size_t free_count, NodeId magnitude) {
  using enum Opcode;
  constexpr double kMostCancellation = 1e5;
  const auto size = [&](size_t number) {
    NodeId sum = graph.Real(0);
    for (const NodeId part : result.subspan(number * parts, parts)) {
      sum = graph.Add(sum, graph.Call(kAbs, part));
    }
    return sum;
  };
  NodeId kept = graph.Bool(true);
  const auto require = [&](NodeId terms, NodeId scale) {
    // Scaled down, so that infinite terms cannot pass.
    const NodeId least = graph.Mul(terms, graph.Real(1 / kMostCancellation));
    kept = graph.And(kept, graph.Make(kLessEqual, {least, scale}));
  };

  const NodeId value = size(0);
  require(magnitude, value);
  std::vector<NodeId> terms;
  if (result.size() > parts) {
    terms = Differentiate(graph, magnitude, {graph.Real(1), graph.Bool(true)}, /*summed=*/false,
                          free_count, {}, PassBackMagnitudes);
    for (size_t k = 0; k < free_count; ++k) require(terms[k], graph.Add(value, size(1 + k)));
  }
  if (result.size() > (1 + free_count) * parts) {
    // A row of the Hessian is held to its element on the diagonal too.
    NodeId scale = value;
    for (size_t k = 0; k < free_count; ++k) {
      const NodeId direction = graph.Leaf(kFree, Type::kReal, free_count + k);
      scale = graph.Add(scale, graph.Mul(direction, size(1 + free_count + k)));
    }
    terms = Tangents(graph, terms, free_count, PassBackMagnitudes);
    for (size_t k = 0; k < free_count; ++k) {
      require(terms[k], graph.Add(scale, size(1 + free_count + k)));
    }
  }
  return graph.Select(kept, result[0], graph.Real(std::numeric_limits<double>::quiet_NaN()));
}

}  // namespace gradwire::compiler
