// Reads from a likelihood's kernels which parameters could move a kink or a step.

#pragma once

#include <cstdint>
#include <vector>

#include "server/fit/likelihood.h"

namespace gradwire::fit {

// From the least likely to be rough to the most.
enum class Roughness : uint8_t {
  kSmooth,
  kUnderRoot,  // It feeds a root or a power, which is rough only where its operand is 0.
  kBranching,  // It feeds a comparison, a floor, a magnitude, a minimum or a threshold.
};

// One for each free parameter.
std::vector<Roughness> FindRoughness(const Likelihood& likelihood);

// For each free parameter, whether it moves a branch past single events, each of which may then
// leave a ripple.
std::vector<bool> FindRippling(const Likelihood& likelihood);

}  // namespace gradwire::fit
