// One kernel for one formula, however its expression was put together and in whichever client.

#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "gradwire/ir/kernel.h"
#include "gradwire/parameters.h"

namespace gradwire::internal {

// Lists each distinct value that the results need once, after its operands and from the left, as
// the Python client does. The two then get the same kernel id, and so the same code and the same
// bits.
//
// `settings` say which parameters are fixed. They may fix more than the kernel does, and a gradient
// kernel then loses its derivatives for those.
absl::StatusOr<ir::Kernel> InStandardForm(const ir::Kernel& kernel,
                                          const std::vector<ParameterSettings>& settings);

}  // namespace gradwire::internal
