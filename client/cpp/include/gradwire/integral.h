// Sums over a dataset that stand inside a model.

#pragma once

#include "gradwire/dataset.h"
#include "gradwire/expression.h"

namespace gradwire {

// The sum of w * `integrand` over `dataset`, which the result keeps alive. It is real or complex as
// the integrand is, and depends on parameters alone. It can stand in the ScalarModel of a
// Likelihood, in an expression that is added to one, and in another integrand.
Expr Integral(const Expr& integrand, const Dataset& dataset);

}  // namespace gradwire
