// What other measurements say of a fit's parameters, as expressions to add to a Likelihood.
//
// A value is any real expression of parameters and integrals. A periodic parameter is measured from
// its mean the short way round. As for any Expr, a fault is reported when the result is used.

#pragma once

#include <vector>

#include "gradwire/expression.h"

namespace gradwire {

// ((value - mean) / sigma)^2 / 2.
Expr Constraint(const Expr& value, double mean, double sigma);

// d^T C^-1 d / 2, with d the values less their means, and C their covariance, given by its rows.
Expr Constraint(const std::vector<Expr>& values, const std::vector<double>& means,
                const std::vector<std::vector<double>>& covariance);

}  // namespace gradwire
