#include "server/compiler/checkpoint.h"

#include <algorithm>
#include <utility>

#include "absl/cleanup/cleanup.h"

namespace gradwire::compiler {
namespace {

struct Bounds {
  const std::atomic<bool>& stop;
  size_t most_nodes;
};

struct Unwind {
  Ending ending;
};

thread_local const Bounds* current = nullptr;

}  // namespace

Ending RunWithCheckpoints(const std::atomic<bool>& stop, size_t most_nodes,
                          absl::FunctionRef<void()> work) {
  const Bounds bounds{stop, most_nodes};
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
  const Ending ending =
      current == nullptr
          ? RunWithCheckpoints(never, most_nodes, work)
          : RunWithCheckpoints(current->stop, std::min(most_nodes, current->most_nodes / 2), work);
  if (ending == Ending::kStopped) throw Unwind{ending};
  return ending == Ending::kDone;
}

void Checkpoint(size_t nodes) {
  if (current == nullptr) return;
  if (current->stop.load(std::memory_order_relaxed)) throw Unwind{Ending::kStopped};
  if (nodes > current->most_nodes) throw Unwind{Ending::kTooLarge};
}

}  // namespace gradwire::compiler
