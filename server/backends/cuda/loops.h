// A plan's compiled loops on one GPU, and the grids that they run on.

#pragma once

#include <array>
#include <string>

#include "server/backends/cuda/device_memory.h"
#include "server/backends/cuda/emit_cuda.h"

namespace gradwire::backends::cuda {

// Events where a GPU can read them.
struct Chunk {
  int64_t events = 0;
  CUdeviceptr columns = 0;  // The addresses of the planes.
  CUdeviceptr weights = 0, stored = 0;
};

// One loop over a run of a chunk's events at one point, as kLoopFormals describes it.
struct Sweep {
  int64_t begin, end, blocks;
  CUdeviceptr columns, weights, stored, uniforms, out;
};
static_assert(sizeof(Sweep) == kSweepWords * sizeof(double));

// Those of one launch.
struct Sweeps {
  Sweep first;  // No other has more blocks.
  size_t count = 1;
  CUdeviceptr table = 0;  // Has them all, if there are several.
};

// A call cannot be stopped within a launch, and a GPU that drives a display ends one that takes a
// few seconds. This is by the count of operations at the GPU's peak rate.
inline constexpr std::chrono::milliseconds kLongestLaunch(100);

// Thread-safe. Its methods only queue work, on a workspace of its own GPU.
class Loops {
 public:
  Loops(const DeviceMemory& memory, const Layout& layout)
      : gpu_(memory.gpu()),
        layout_(layout),
        launch_words_(std::min<int64_t>(32 << 20, memory.call_words())),
        module_(gpu_),
        tables_(gpu_) {}

  absl::Status Load(const std::string& cubin, const compiler::Plan& plan, Use use, Workspace& work);

  // Roughly, of one sweep.
  double Operations(Sink sink, int64_t events) const;
  // Of one sweep, if it is to end within kLongestLaunch.
  int64_t MostEvents(Sink sink) const;
  // Over up to `length` events from `begin`. It lacks its uniforms and its `out`.
  Sweep SweepOf(Sink sink, const Chunk& chunk, int64_t begin, int64_t length) const;

  // For any one launch of so many sweeps of up to so many events. With none, it is for Write.
  Needs NeedsOf(int64_t events, size_t sweeps) const;
  // Whether several sweeps may share a launch of so many blocks.
  bool HasRoom(Sink sink, int64_t blocks, const Workspace& work) const;

  // Results lie `stride` apart.
  absl::Status Launch(Sink sink, const Sweeps& sweeps, uint64_t stride, Workspace& work) const;
  // Writes a whole chunk's stored columns, or its results, which lie Padded(chunk.events) apart.
  absl::Status Write(Sink sink, const Chunk& chunk, CUdeviceptr uniforms, CUdeviceptr out,
                     Workspace& work) const;

  // The output of the loop that each of a sweep's sums is.
  std::span<const size_t> slots() const { return layout_.slots; }
  // Writes the total of each slot of each sweep.
  absl::Status Sum(Sweeps sweeps, CUdeviceptr totals, Workspace& work) const;

  // Their handles are null unless CanDraw.
  Function propose() const { return propose_; }
  Function accept() const { return accept_; }

  // How many jobs over so many events one launch may have.
  size_t MostJobs(Job kind, int64_t events) const;
  // How many blocks share the events of each of so many jobs.
  int64_t BlocksPerJob(Job kind, size_t jobs, int64_t events) const;
  // Multiplies the results in work.out, as work.jobs says, into work.to_host.
  absl::Status Multiply(Job kind, size_t jobs, const Chunk& chunk, bool squares_weights,
                        Workspace& work) const;

 private:
  int64_t MostBlocks(Sink sink) const;
  int64_t Blocks(Sink sink, int64_t events) const;
  Needs NeedsOfBlocks(Sink sink, int64_t blocks) const;
  bool Fits(Sink sink, int64_t blocks, const Workspace& work) const;

  const Gpu& gpu_;
  const Layout& layout_;
  const int64_t launch_words_;  // Bounds the partial sums and scratch memory of one launch.
  Module module_;
  Buffer tables_;
  std::array<Function, 3> loops_;                 // By sink.
  std::array<double, 3> operations_ = {1, 1, 1};  // Likewise, for each event.
  std::array<Function, 2> jobs_;                  // By kind.
  Function reduce_, propose_, accept_;
};

}  // namespace gradwire::backends::cuda
