#include "server/compiler/checkpoint.h"

#include <algorithm>
#include <utility>

#include "absl/cleanup/cleanup.h"

namespace gradwire::compiler {
namespace {

struct Bounds {
  const std::atomic<bool>& stop;
  size_t most_nodes;
  Room room;
};

struct Unwind {
  Ending ending;
};

thread_local const Bounds* current = nullptr;

}  // namespace

Ending RunWithCheckpoints(const std::atomic<bool>& stop, size_t most_nodes,
                          absl::FunctionRef<void()> work, Room room) {
  const Bounds bounds{stop, most_nodes, room};
  const absl::Cleanup restore = [outer = std::exchange(current, &bounds)] { current = outer; };
  try {
    work();
  } catch (const Unwind& unwind) {
    return unwind.ending;
  }
  return Ending::kDone;
}

bool AttemptWithin(size_t most_nodes, absl::FunctionRef<void()> work) {
  const std::atomic<bool> never = false;
  if (current == nullptr) return RunWithCheckpoints(never, most_nodes, work) == Ending::kDone;
  const size_t half = current->most_nodes / 2;
  const Room room = half < most_nodes ? current->room : Room::kFinal;
  const Ending ending = RunWithCheckpoints(current->stop, std::min(most_nodes, half), work, room);
  if (ending == Ending::kStopped || (ending == Ending::kTooLarge && room == Room::kProvisional)) {
    throw Unwind{ending};
  }
  return ending == Ending::kDone;
}

void Checkpoint(size_t nodes) {
  if (current == nullptr) return;
  if (current->stop.load(std::memory_order_relaxed)) throw Unwind{Ending::kStopped};
  if (nodes > current->most_nodes) throw Unwind{Ending::kTooLarge};
}

}  // namespace gradwire::compiler
