// The passes, in order.

#pragma once

#include "gradwire/ir/kernel.h"
#include "server/compiler/plan.h"
#include "server/compiler/use.h"

namespace gradwire::compiler {

// Yield::kBasis gives the blocks that the same kernel's other sums of values read.
Plan Lower(const ir::Kernel& kernel, Use use, Costs costs = {});

}  // namespace gradwire::compiler
