// A plan's loops as LLVM IR, on explicit vectors of events.

#pragma once

#include "server/backends/arguments.h"
#include "server/backends/cpu/vector_text.h"
#include "server/backends/planned_program.h"

namespace gradwire::backends::cpu {

// Each loop is a function that takes these as one array of words. It runs over a tile of at least
// one event, and past its end to a whole vector.
//
// Stored columns are interleaved a vector at a time, so that the loop reads one stream.
inline constexpr Formal kLoopFormals[] = {
    {"events", Role::kDimension},
    {"first_row", Role::kDimension},     // The tile's place in `columns`.
    {"first_result", Role::kDimension},  // The tile's place in `results`.
    {"columns", Role::kInputTable},
    {"weights", Role::kInput},  // The tile's own.
    {"stored", Role::kInput},   // The tile's own.
    {"uniforms", Role::kInput},
    {"tables", Role::kInput},
    {"results", Role::kOutputTable},  // For Sink::kResults, or for a sum's loop blocks.
    // The tile's stored columns. In a sum, a vector to add to for each sum, and then the bins.
    {"out", Role::kOutput},
    {"scratch", Role::kOutput},
};

Source EmitLlvm(const compiler::Plan& plan, Use use, Widths widths);

}  // namespace gradwire::backends::cpu
