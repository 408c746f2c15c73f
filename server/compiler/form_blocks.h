// Sums what pairs of wide forms contribute to a Hessian, as Gram matrices of their derivatives.

#pragma once

#include <map>
#include <optional>
#include <span>

#include "server/compiler/curvature.h"

namespace gradwire::compiler {

// An event's derivatives of one value, by uniform. Those that are missing are zero.
using SparseGradient = std::map<size_t, NodeId>;

// scale * left * right', and its transpose too unless `left` and `right` are one object.
struct FormPair {
  NodeId scale;
  const SparseGradient *left, *right;
};

// With H the sum of `pairs` over events, adds H times `vector` to `product`, and a bound on the
// terms of vector' H vector to `magnitude`. Gives nothing if the blocks would be too large.
std::optional<LoopBlocks> SumAsBlocks(Simplifier& graph, std::span<const FormPair> pairs,
                                      std::span<const NodeId> vector, std::span<NodeId> product,
                                      NodeId& magnitude);

}  // namespace gradwire::compiler
