// The Faddeeva function w(z) = exp(-z^2) erfc(-iz), and its derivatives, in plain operations.
//
// Above the real axis this is Weideman's rational series (SIAM J. Numer. Anal. 31, 1497). With
// u = 1 / (L - iz) and Z = (L + iz) u, it is u q(Z) for a polynomial q. Its n-th derivative has the
// same form, i^n u^(n + 1) q_n(Z), which keeps the digits that w' = 2i / sqrt(pi) - 2zw would lose
// far from the origin. Below the axis, w(z) = 2 exp(-z^2) - w(-z).

#pragma once

#include "server/compiler/complex_math.h"

namespace gradwire::compiler {

// The derivative of that order, which is 0 for the function itself.
Pair ExpandFaddeeva(Simplifier& graph, Pair z, uint64_t order);

}  // namespace gradwire::compiler
