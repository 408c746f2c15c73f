// Seeded random models that use every kind, and share values freely.

#pragma once

#include <cstdint>

#include "gradwire/expression.h"

namespace gradwire::testing {

// It reads the columns of OperationSample. Its values stay moderate and finite there, although the
// branches that it does not take are often NaN.
Model RandomModel(uint64_t seed);

// Its root, with other values in place of the column x and the parameter a.
Expr RandomRoot(uint64_t seed, const Expr& x, const Expr& a);

}  // namespace gradwire::testing
