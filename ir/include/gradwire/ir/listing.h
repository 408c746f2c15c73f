// A kernel as text, for people.

#pragma once

#include <string>

#include "gradwire/ir/kernel.h"

namespace gradwire::ir {

// One value a line, such as "%7 = %5 & %6 : int event", then the outputs. Once it is longer
// than `most_bytes`, the rest is left out.
std::string Listing(const Kernel& kernel, size_t most_bytes = std::string::npos);

}  // namespace gradwire::ir
