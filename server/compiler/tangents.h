// Forward-mode derivatives. Taken of a gradient, they give the Hessian times a direction.
//
// A select picks between its branches' tangents, so a branch not taken needs no guard here.

#pragma once

#include <optional>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "server/compiler/adjoint_rules.h"

namespace gradwire::compiler {

// A value's tangent if it is given, or nothing if it follows from those of its operands.
using Seeded = std::optional<NodeId>;
// It must give one for each free parameter's leaf, and for each hold.
using Seeds = absl::FunctionRef<Seeded(NodeId)>;

// Takes the tangents of the same values along any number of directions.
class TangentSweep {
 public:
  TangentSweep(Simplifier& graph, std::span<const NodeId> values, Rule rule = PassBack);

  std::vector<NodeId> Run(Seeds seeds) const;
  // How many nodes a run visits.
  size_t size() const { return visited_.size(); }

 private:
  Simplifier& g_;
  const std::vector<NodeId> values_;
  const Rule rule_;
  std::vector<NodeId> visited_;  // In rising order.
};

// The seeds of the direction whose element k is free parameter `free_count` + k.
Seeded AlongDirection(Simplifier& graph, NodeId id, size_t free_count);

// The tangent of each value along that direction.
std::vector<NodeId> Tangents(Simplifier& graph, std::span<const NodeId> values, size_t free_count,
                             Rule rule = PassBack);

}  // namespace gradwire::compiler
