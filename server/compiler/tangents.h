// Forward-mode derivatives. Taken of a gradient, they give the Hessian times a direction.
//
// A select picks between its branches' tangents, so a branch not taken needs no guard here.

#pragma once

#include <span>
#include <vector>

#include "server/compiler/adjoint_rules.h"

namespace gradwire::compiler {

// The slope of each value along the direction whose element k is free parameter `free_count` + k.
std::vector<NodeId> Tangents(Simplifier& graph, std::span<const NodeId> values, size_t free_count,
                             Rule rule = PassBack);

}  // namespace gradwire::compiler
