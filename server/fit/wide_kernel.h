// Rewrites a kernel so that its exponentials and powers cannot leave the range of a double.
//
// A real value is held as m * exp(s), a mantissa and a shift. Products add their shifts, and a sum
// takes that of its largest term. A logarithm is then ln m + s, which is taken term by term.

#pragma once

#include <optional>
#include <span>
#include <vector>

#include "server/fit/kernel_writer.h"

namespace gradwire::fit {

struct WideValue {
  ir::ValueId mantissa;
  std::optional<ir::ValueId> shift;  // Absent for 0.
};

// Whether the rewrite gives each value a shift. `parameters` says the same of the parameters.
std::vector<bool> FindShifts(const ir::Kernel& kernel, const std::vector<bool>& parameters);

// Copies a scalar kernel, with these in place of its parameters, and returns its root.
WideValue CopyWide(KernelWriter& writer, const ir::Kernel& kernel,
                   std::span<const WideValue> parameters);

// ln |m| + s.
ir::ValueId LogMagnitude(KernelWriter& writer, WideValue value);

}  // namespace gradwire::fit
