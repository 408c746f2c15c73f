// Takes the square roots out of products of moduli, so that a sum over events can separate.
//
// An intensity is quadratic in its amplitude A, but need not be written so: it may be
// e * |A| * |A|, (|A| / m)^2, |A * conj(A)| or |A| |B| cos(arg A - arg B). Each value is read as a
// product of powers of moduli and of other factors. Where every modulus that reads both events and
// free parameters has an even power, the value is written anew with norm_sqr.
//
// This works on the IR, where a complex number is still whole, and before anything is marked exact.

#pragma once

#include <optional>

#include "gradwire/ir/kernel.h"

namespace gradwire::compiler {

// Nothing if there is nothing to gain. The new root is to be trusted as linear_forms.h says.
std::optional<ir::Kernel> SquareModuli(const ir::Kernel& kernel);

}  // namespace gradwire::compiler
