#include "server/backends/cuda/device_memory.h"

#include <utility>

namespace gradwire::backends::cuda {
namespace {

// More than this are freed after use, so that a burst of calls does not keep its memory.
constexpr size_t kMostIdleWorkspaces = 4;
// Likewise beyond this many times call_words, which is half of what the default budget leaves free.
constexpr int64_t kMostIdleCalls = 4;

}  // namespace

void DeviceMemory::GiveBack::operator()(Workspace* workspace) const {
  std::unique_ptr<Workspace> owned(workspace);
  if (!owned->Finish().ok()) return;
  const std::lock_guard lock(owner->mutex_);
  auto& idle = owner->idle_;
  int64_t words = owned->DeviceWords();
  for (const auto& other : idle) words += other->DeviceWords();
  const bool fits =
      idle.size() < kMostIdleWorkspaces && words <= kMostIdleCalls * owner->call_words();
  if (fits || idle.empty()) idle.push_back(std::move(owned));
}

absl::StatusOr<DeviceMemory::Loan> DeviceMemory::Borrow() {
  std::unique_ptr<Workspace> workspace;
  if (const std::lock_guard lock(mutex_); idle_.empty()) {
    idle_.reserve(kMostIdleWorkspaces);  // So that giving back cannot throw.
  } else {
    workspace = std::move(idle_.back());
    idle_.pop_back();
  }
  if (workspace == nullptr) {
    workspace = std::make_unique<Workspace>(*gpu_);
    GW_RETURN_IF_ERROR(workspace->stream.Create());
  }
  return Loan(workspace.release(), {this});
}

absl::StatusOr<std::shared_ptr<const Buffer>> DeviceMemory::CopyOf(const Plane& plane, Rows share,
                                                                   Workspace& workspace) {
  const std::tuple key(plane.serial(), share.first, share.count);
  if (const std::lock_guard lock(mutex_); copies_.contains(key)) {
    if (auto copy = copies_[key].lock()) return copy;
  }
  auto copy = std::make_shared<Buffer>(*gpu_);
  GW_RETURN_IF_ERROR(copy->Reserve(share.count));
  GW_RETURN_IF_ERROR(workspace.stream.Upload(copy->at(), plane.data() + share.first, share.count));
  GW_RETURN_IF_ERROR(workspace.Finish());  // Before another stream can see it.

  const std::lock_guard lock(mutex_);
  std::erase_if(copies_, [](const auto& entry) { return entry.second.expired(); });
  copies_[key] = copy;
  return copy;
}

}  // namespace gradwire::backends::cuda
