// How a dataset is shared among GPUs and cut into chunks.
//
// Each chunk is summed on its own, and the host adds the chunks, round by round and GPU by GPU. The
// cut is the same whether they are resident or pass through one round at a time, and so are the
// bits.

#pragma once

#include <cstdint>

#include "server/backends/backend.h"

namespace gradwire::backends::cuda {

class Spread {
 public:
  Spread(int64_t events, size_t gpus, int64_t most_chunk_events);

  size_t gpus() const { return gpus_; }  // That have a share.
  size_t rounds() const { return rounds_; }

  // It depends on the numbers of events and of GPUs alone, so kernels can share copies of planes.
  Rows Share(size_t gpu) const;
  // Empty if that GPU's share ended in an earlier round.
  Rows ChunkOf(size_t gpu, size_t round) const;

 private:
  int64_t events_, gpus_, share_events_, rounds_, chunk_events_;
};

}  // namespace gradwire::backends::cuda
