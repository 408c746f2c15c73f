// Keeps a sum that the host puts together from matrices from losing digits unnoticed.

#pragma once

#include <span>

#include "server/compiler/simplifier.h"

namespace gradwire::compiler {

// In both, `result` is laid out as use.h says, with `parts` numbers to a value. Where the value or
// the gradient has cancelled too far, the first number is made NaN. Where a Hessian's product has,
// the first number of that is.

// `magnitude` is that of factorise.h. A derivative is held to the value as well as to itself, since
// symmetry makes many of them zero. It needs its own test because a coefficient of zero hides its
// terms from the value's.
void GuardFactorised(Simplifier& graph, std::span<NodeId> result, size_t parts, size_t free_count,
                     NodeId magnitude);

// `magnitude` is that of curvature.h, for a real root. Uniforms that nearly cancel along a
// direction lose twice as many digits there as anywhere else, so only the diagonal needs the test.
void GuardCurvature(Simplifier& graph, std::span<NodeId> result, size_t free_count,
                    NodeId magnitude);

}  // namespace gradwire::compiler
