// Lets a compile be stopped inside any pass, with no pass having to hand on a status.
//
// A checkpoint unwinds the stack, as running out of memory does. Nothing that a pass makes outlives
// the compile, so nothing is left half made.

#pragma once

#include <atomic>
#include <cstddef>

#include "absl/functional/function_ref.h"

namespace gradwire::compiler {

enum class Ending { kDone, kStopped, kTooLarge };

// Whether work that outgrows its room will be run again with more.
enum class Room { kFinal, kProvisional };

// Runs `work` on this thread, until `stop` is set or a graph has over `most_nodes` nodes.
Ending RunWithCheckpoints(const std::atomic<bool>& stop, size_t most_nodes,
                          absl::FunctionRef<void()> work, Room room = Room::kFinal);

// For work that the compile can do without. Gives it up, and returns false, if a graph passes
// `most_nodes` or half of the compile's final limit. Passing half of a provisional limit makes the
// whole compile too large, so that the plan does not depend on the room that was tried first.
bool AttemptWithin(size_t most_nodes, absl::FunctionRef<void()> work);

// For each step of a loop that may be long, with the size of any graph that it grows. It does
// nothing outside RunWithCheckpoints.
void Checkpoint(size_t nodes = 0);

}  // namespace gradwire::compiler
