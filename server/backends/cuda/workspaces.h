// What calls work in on one GPU, and how much of it they may hold together.
//
// A call keeps its workspace while it waits for its next slot, so slots do not bound this memory.
// Instead a call says at the start all that it will need, and waits in line until that fits. As
// with slots, a tenant that holds nothing does not wait for the others.

#pragma once

#include <condition_variable>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "server/backends/cuda/gpu.h"

namespace gradwire::backends::cuda {

// The words of each of a workspace's large buffers.
struct Needs {
  int64_t Total() const { return inputs + stored + out + partials + scratch; }

  int64_t inputs = 0, stored = 0, out = 0, partials = 0, scratch = 0;
};

// What one call works in on one GPU. Its buffers only grow, so the steps of a fit allocate nothing.
struct Workspace {
  explicit Workspace(const Gpu& gpu) : gpu(gpu) {}

  // Sizes `buffer` for `words`, and queues their copy.
  template <typename Word>
  absl::Status Fill(Buffer& buffer, std::vector<Word> words) {
    GW_RETURN_IF_ERROR(buffer.Reserve(words.size()));
    return Send(buffer.at(), std::move(words));
  }

  template <typename Word>
  absl::Status Send(CUdeviceptr to, std::vector<Word> words) {
    static_assert(sizeof(Word) == sizeof(double));
    const auto kept = std::make_shared<const std::vector<Word>>(std::move(words));
    in_flight.push_back(kept);
    return stream.Upload(to, kept->data(), kept->size());
  }

  absl::Status Finish() {
    GW_RETURN_IF_ERROR(stream.Finish());
    in_flight.clear();
    return absl::OkStatus();
  }

  const Gpu& gpu;
  std::vector<std::shared_ptr<const void>> in_flight;  // What queued copies will read.
  Stream stream{gpu};
  Buffer uniforms{gpu}, jobs{gpu}, columns{gpu};
  Buffer from_host{gpu, Buffer::kPinnedHost}, to_host{gpu, Buffer::kPinnedHost};
  // The large ones, which only the lender sizes. The first two hold events that are passing
  // through.
  Buffer inputs{gpu}, stored{gpu}, out{gpu}, partials{gpu}, scratch{gpu};
};

// Thread-safe. Must outlive its loans.
class Workspaces {
 public:
  using Tenant = const Slots::Queue*;

  // Waits for all that was queued, even after a failure: a copy may point at the caller's memory.
  struct GiveBack {
    void operator()(Workspace* workspace) const;

    Workspaces* owner;
    Tenant tenant;
    int64_t words;
  };
  using Loan = std::unique_ptr<Workspace, GiveBack>;
  using Loans = absl::InlinedVector<Loan, 2>;

  // The capacity covers the large buffers of lent and idle workspaces alike. Any past
  // `most_idle` are freed after use, so that a burst of calls does not keep its pinned memory.
  Workspaces(const Gpu& gpu, int64_t capacity_words, size_t most_idle);

  // Appends `count` loans, each with room for `needs`. It may wait, so the caller must hold no
  // lock, and no loan of this GPU or a later one.
  absl::Status Lend(const Needs& needs, int count, const Cancellation& cancellation, Loans& loans);

  // Returns whether there were any.
  bool FreeIdle();

 private:
  absl::Status WaitForRoom(int64_t words, Tenant tenant, const Cancellation& cancellation,
                           std::unique_lock<std::mutex>& lock);
  // It may take `spare` words beyond its needs, if that saves allocating.
  Loan Take(const Needs& needs, int64_t spare, Tenant tenant);
  int64_t IdleWords() const;

  const Gpu& gpu_;
  const int64_t capacity_;
  const size_t most_idle_;
  std::mutex mutex_;
  std::condition_variable changed_;
  int64_t lent_words_ = 0;
  std::map<Tenant, int> loan_counts_;
  std::list<Tenant> line_;
  std::vector<std::unique_ptr<Workspace>> idle_;  // The longest idle comes first.
};

using Loans = Workspaces::Loans;

}  // namespace gradwire::backends::cuda
