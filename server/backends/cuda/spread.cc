#include "server/backends/cuda/spread.h"

#include <algorithm>

namespace gradwire::backends::cuda {
namespace {

// Fewer would take less time to sum than to launch.
constexpr int64_t kLeastShareEvents = 16384;

// Part `index` of `whole`, if all but the last have `size` rows.
Rows Part(Rows whole, int64_t size, int64_t index) {
  return {whole.first + index * size, std::clamp<int64_t>(whole.count - index * size, 0, size)};
}

}  // namespace

Spread::Spread(int64_t events, size_t gpus, int64_t most_chunk_events)
    : events_(events),
      gpus_(std::clamp<int64_t>(events / kLeastShareEvents, 1, gpus)),
      share_events_(Padded(CeilDiv(events, gpus_))),
      rounds_(CeilDiv(share_events_, Padded(std::max<int64_t>(1, most_chunk_events)))),
      chunk_events_(rounds_ == 0 ? 0 : Padded(CeilDiv(share_events_, rounds_))) {}

Rows Spread::Share(size_t gpu) const { return Part({0, events_}, share_events_, gpu); }

Rows Spread::ChunkOf(size_t gpu, size_t round) const {
  return Part(Share(gpu), chunk_events_, round);
}

}  // namespace gradwire::backends::cuda
