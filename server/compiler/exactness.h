// Finds the values that the compiler must compute as written.

#pragma once

#include <vector>

#include "gradwire/ir/kernel.h"

namespace gradwire::compiler {

// Whether the value has a jump or a branch cut in its operands.
bool Jumps(const ir::Value& value);

// True, by value, for all that feeds a jump or a branch cut, where one rounding or the sign of one
// zero changes the answer outright. That includes a cache kernel's outputs, since what a later
// kernel does with them is not known.
std::vector<bool> FindExactValues(const ir::Kernel& kernel);

}  // namespace gradwire::compiler
