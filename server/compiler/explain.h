// Tells people what became of a kernel.

#pragma once

#include <span>
#include <string>
#include <vector>

#include "server/compiler/plan.h"
#include "server/compiler/use.h"

namespace gradwire::compiler {

// The positions of the free parameters that make the `stuck` values of a Factorised so.
std::vector<uint32_t> FindObstacles(const Graph& graph, std::span<const NodeId> stuck);

std::string Describe(const ir::Kernel& kernel, Use use, const Plan& plan);

}  // namespace gradwire::compiler
