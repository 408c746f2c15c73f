// Seeded random models made of linear forms, written in all the ways that the compiler must see.

#pragma once

#include <cstdint>

#include "gradwire/expression.h"

namespace gradwire::testing {

struct LinearModel {
  Expr intensity;  // Real and positive.
  bool separates;  // Whether it is at most quadratic in linear forms.
};

// It reads the columns of OperationSample. The branches that it does not take may be NaN in events.
LinearModel RandomLinearModel(uint64_t seed);

}  // namespace gradwire::testing
