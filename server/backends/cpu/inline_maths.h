// exp and log as plain instructions, within 2 ulp. Likelihoods spend most of their time in these
// two, and a call would make the loop save every vector register and wait for the result.

#pragma once

#include <string>

#include "server/backends/cpu/vector_text.h"

namespace gradwire::backends::cpu {

std::string InlineExp(VectorText& text, const std::string& x);
// `call` writes the library's log of x, which takes over for zeros, subnormals and the like.
std::string InlineLog(VectorText& text, const std::string& x,
                      absl::FunctionRef<std::string()> call);

}  // namespace gradwire::backends::cpu
