// Valid kernels of every form, from a fuzzer's choices.

#pragma once

#include <cstdint>
#include <optional>

#include "gradwire/ir/builder.h"
#include "tests/fuzz/choices.h"

namespace gradwire::fuzz {

// Every name in such a kernel has this in it, and no text of the server's own does.
inline constexpr char kNameMark[] = "#name";

// It takes up to `most_steps` steps, each an operation of the IR's table or a linear form. An
// input's name follows from its kind, so that different kernels can read one dataset. Absent if
// it would pass one of `limits`.
std::optional<ir::Kernel> MakeKernel(Choices& choices, uint32_t most_steps,
                                     const ir::Limits& limits);

}  // namespace gradwire::fuzz
