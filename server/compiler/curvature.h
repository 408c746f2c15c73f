// The whole Hessian of a sum over events, from one pass over them.
//
// Let u be the uniforms of an event's term and c its forms, as in holds.h, and z both together.
// With W the second derivatives in z, taken as if those were independent, and Z = dz/du, the term's
// Hessian in u is Z' W Z. W is small or sparse, since the forms stand for all that is wide. The
// loop sums Z' W Z, and the host takes that to the parameters a row at a time: along a direction
// that changes the uniforms by du, the total of their adjoints changes by the matrix times du.
//
// For the log of I = sum |A|^2 with nested forms, W is diagonal: -w/I^2 for I, and 2w/I for each
// part of each A. The Hessian is then the outer product of the scores, and a Gram matrix for each
// coherent sum, which its real and imaginary parts share.

#pragma once

#include <optional>
#include <vector>

#include "server/compiler/products.h"
#include "server/compiler/simplifier.h"

namespace gradwire::compiler {

enum class Method {
  // The tangent of each uniform's adjoint along each parameter is a total. It suits a loop that
  // has many uniforms and few parameters.
  kByParameters,
  // Each element of the triangle of Z' W Z is a total, with Forms::kFlat or with Forms::kNested.
  kFlatForms,
  kNestedForms,
  // The same as kNestedForms, but what two wide forms contribute is a square Block.
  kGramBlocks,
};

// The blocks that a summing loop fills at each point.
struct LoopBlocks {
  std::vector<Block> blocks;    // Their scales include the event's weight.
  std::vector<NodeId> columns;  // What they index.
};

// These values have holds in them.
struct Curvature {
  std::vector<NodeId> gradient;
  // The Hessian times the direction whose element k is free parameter `free_count` + k.
  std::vector<NodeId> product;
  // Bounds the terms that the host adds to get the direction times that product.
  NodeId magnitude;
  LoopBlocks loop;
};

// Of the sum of `term` over events. Gives nothing if the loop would gain over `most_steps`, or its
// blocks would be too large. It may be NaN where a product for each row is not.
std::optional<Curvature> DifferentiateTwice(Simplifier& graph, NodeId term, size_t free_count,
                                            Method method, size_t most_steps);

}  // namespace gradwire::compiler
