#include "server/backends/cuda/device_memory.h"

#include <utility>

namespace gradwire::backends::cuda {

// The default budget of stored columns leaves 8 times call_words free on a GPU that is not shared.
// The rest of that is for the driver, for code, and for tenants that do not wait.
DeviceMemory::DeviceMemory(std::unique_ptr<Gpu> gpu, size_t calls)
    : gpu_(std::move(gpu)),
      small_(*gpu_, call_words(), calls),
      large_(*gpu_, 4 * call_words(), calls) {
  gpu_->OnShortage(
      [this] { return large_.FreeIdle() || small_.FreeIdle() || (evict_ && evict_()); });
}

absl::Status DeviceMemory::Lend(const Needs& needs, int count, const Cancellation& cancellation,
                                Loans& loans) {
  Workspaces& lender = count * needs.Total() <= call_words() / 8 ? small_ : large_;
  return lender.Lend(needs, count, cancellation, loans);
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
