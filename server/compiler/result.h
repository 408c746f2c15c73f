// Adds to a kernel's values what a use asks of them: weights, a logarithm, sums and derivatives.

#pragma once

#include <optional>
#include <vector>

#include "server/compiler/curvature.h"
#include "server/compiler/differentiate.h"
#include "server/compiler/factorise.h"
#include "server/compiler/use.h"

namespace gradwire::compiler {

// The roots of `values` are the parts of each output, and then any given derivatives that the use
// needs. Returns the parts of the result, in the order that use.h gives.
std::vector<NodeId> BuildResult(Simplifier& graph, const ir::Kernel& kernel,
                                const Factorised& values, Use use, const Shortcuts& shortcuts);

// The same for the Hessian of a sum with a real root and free parameters, by a method of
// curvature.h, which may give nothing.
struct WholeResult {
  std::vector<NodeId> parts;
  LoopBlocks loop;
};
std::optional<WholeResult> BuildWholeResult(Simplifier& graph, size_t free_count,
                                            const Factorised& values, Use use, Method method,
                                            size_t most_steps);

// The columns of Yield::kMoments: 1, and the gradient of an event's term without its weight.
std::vector<NodeId> BuildMomentColumns(Simplifier& graph, const ir::Kernel& kernel,
                                       std::span<const NodeId> roots, Use use);

}  // namespace gradwire::compiler
