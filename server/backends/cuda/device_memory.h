// What stays on a GPU between calls: copies of planes, and workspaces to borrow.

#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "server/backends/cuda/workspaces.h"

namespace gradwire::backends::cuda {

// Thread-safe.
class DeviceMemory {
 public:
  // Up to `calls` at once can come and go without allocating.
  DeviceMemory(std::unique_ptr<Gpu> gpu, size_t calls);

  const Gpu& gpu() const { return *gpu_; }

  // The most that a call takes for events, and again for each of its other needs. It follows the
  // GPU's size and not what is free, because it shapes the order of summation.
  int64_t call_words() const { return gpu_->device().memory_bytes / 32 / sizeof(double); }

  // As Backend::OnShortage. Idle workspaces are freed first.
  void OnShortage(std::function<bool()> evict) { evict_ = std::move(evict); }

  // As Workspaces::Lend.
  absl::Status Lend(const Needs& needs, int count, const Cancellation& cancellation, Loans& loans);

  // All who hold the copy of this GPU's share of a plane share it.
  absl::StatusOr<std::shared_ptr<const Buffer>> CopyOf(const Plane& plane, Rows share,
                                                       Workspace& workspace);

 private:
  const std::unique_ptr<Gpu> gpu_;
  Workspaces small_, large_;  // Apart, so that a step never waits behind calls that move events.
  std::function<bool()> evict_;
  std::mutex mutex_;
  // By the plane's serial, and the rows.
  std::map<std::tuple<uint64_t, int64_t, int64_t>, std::weak_ptr<const Buffer>> copies_;
};

// All the GPUs of a server, which are of one model.
using Gpus = std::vector<std::unique_ptr<DeviceMemory>>;

}  // namespace gradwire::backends::cuda
