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

// Thread-safe. Its methods only queue work, on a workspace of its own GPU.
class Loops {
 public:
  Loops(const DeviceMemory& memory, const Layout& layout)
      : layout_(layout),
        launch_words_(std::min<int64_t>(32 << 20, memory.call_words())),
        module_(memory.gpu()),
        tables_(memory.gpu()) {}

  absl::Status Load(const std::string& cubin, const compiler::Plan& plan, Use use, Workspace& work);

  // For any one launch of up to so many events and points, which are 0 if it is no Sum.
  Needs NeedsOf(int64_t events, size_t points) const;

  // Runs a loop that writes stored columns, or results that lie Padded(chunk.events) apart.
  absl::Status Write(Sink sink, const Chunk& chunk, CUdeviceptr uniforms, CUdeviceptr out,
                     Workspace& work) const;

  // The output of the loop that each of a point's sums is.
  std::span<const size_t> slots() const { return layout_.slots; }
  // How many points one Sum of so many events may have.
  size_t MostPoints(int64_t events) const;
  // Writes the total of each slot of each point.
  absl::Status Sum(const Chunk& chunk, CUdeviceptr uniforms, size_t points, CUdeviceptr totals,
                   Workspace& work) const;

  // How many blocks share the events of each of so many jobs.
  int64_t BlocksPerJob(Job kind, size_t jobs, int64_t events) const;
  // Multiplies the results in work.out, as work.jobs says, into work.to_host.
  absl::Status Multiply(Job kind, size_t jobs, const Chunk& chunk, bool squares_weights,
                        Workspace& work) const;

 private:
  int64_t WordsPerBlock() const;
  int64_t Blocks(Sink sink, int64_t events) const;
  Needs NeedsOfBlocks(Sink sink, int64_t blocks) const;
  absl::Status Launch(Sink sink, const Chunk& chunk, CUdeviceptr uniforms, size_t points,
                      CUdeviceptr out, Workspace& work) const;

  const Layout& layout_;
  const int64_t launch_words_;  // Bounds the partial sums and scratch memory of one launch.
  Module module_;
  Buffer tables_;
  std::array<Function, 3> loops_;  // By sink.
  std::array<Function, 2> jobs_;   // By kind.
  Function reduce_;
};

}  // namespace gradwire::backends::cuda
