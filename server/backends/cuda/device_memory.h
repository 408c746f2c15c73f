// What stays on a GPU between calls: copies of planes, and workspaces to borrow.

#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "server/backends/cuda/gpu.h"

namespace gradwire::backends::cuda {

// What one call works in on one GPU. Its buffers only grow, so the steps of a fit allocate nothing.
struct Workspace {
  explicit Workspace(const Gpu& gpu) : gpu(gpu) {}

  // Sizes `buffer` for `words`, and queues their copy.
  template <typename Word>
  absl::Status Fill(Buffer& buffer, std::vector<Word> words) {
    static_assert(sizeof(Word) == sizeof(double));
    GW_RETURN_IF_ERROR(buffer.Reserve(words.size()));
    const auto kept = std::make_shared<const std::vector<Word>>(std::move(words));
    in_flight.push_back(kept);
    return stream.Upload(buffer.at(), kept->data(), kept->size());
  }

  absl::Status Finish() {
    GW_RETURN_IF_ERROR(stream.Finish());
    in_flight.clear();
    return absl::OkStatus();
  }

  // Of the buffers that can be large.
  int64_t DeviceWords() const {
    return out.words() + partials.words() + scratch.words() + inputs.words() + stored.words();
  }

  const Gpu& gpu;
  std::vector<std::shared_ptr<const void>> in_flight;  // What queued copies will read.
  Stream stream{gpu};
  Buffer uniforms{gpu}, out{gpu}, partials{gpu}, scratch{gpu}, jobs{gpu};
  Buffer columns{gpu}, inputs{gpu}, stored{gpu};  // Of events that are passing through.
  Buffer from_host{gpu, Buffer::kPinnedHost}, to_host{gpu, Buffer::kPinnedHost};
};

// Thread-safe.
class DeviceMemory {
 public:
  // Waits for all that was queued, even after a failure: a copy may point at the caller's memory.
  struct GiveBack {
    void operator()(Workspace* workspace) const;
    DeviceMemory* owner;
  };
  using Loan = std::unique_ptr<Workspace, GiveBack>;

  explicit DeviceMemory(std::unique_ptr<Gpu> gpu) : gpu_(std::move(gpu)) {}

  const Gpu& gpu() const { return *gpu_; }

  // The most that a call takes for events, and again for each of its other needs. It follows the
  // GPU's size and not what is free, because it shapes the order of summation.
  int64_t call_words() const { return gpu_->device().memory_bytes / 32 / sizeof(double); }

  absl::StatusOr<Loan> Borrow();

  // All who hold the copy of this GPU's share of a plane share it.
  absl::StatusOr<std::shared_ptr<const Buffer>> CopyOf(const Plane& plane, Rows share,
                                                       Workspace& workspace);

 private:
  const std::unique_ptr<Gpu> gpu_;
  std::mutex mutex_;
  std::vector<std::unique_ptr<Workspace>> idle_;
  // By the plane's serial, and the rows.
  std::map<std::tuple<uint64_t, int64_t, int64_t>, std::weak_ptr<const Buffer>> copies_;
};

// All the GPUs of a server, which are of one model.
using Gpus = std::vector<std::unique_ptr<DeviceMemory>>;

}  // namespace gradwire::backends::cuda
