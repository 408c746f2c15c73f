// The arithmetic of shards, which every client must do alike: see docs/internals/protocol.md.

#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace gradwire::internal {

// The most that an upload may name.
inline constexpr uint32_t kMostShards = 65'536;

// A smaller batch is not worth cutting among replicas.
inline constexpr uint64_t kLeastRowsToCut = 8192;

uint64_t DefaultShardCount(uint64_t row_count);

// Where part `k` of `parts` starts. Part `parts` would start at the end.
uint64_t Boundary(uint64_t row_count, uint64_t parts, uint64_t k);

// The slot of shard 0. The others follow it.
uint64_t FirstSlot(const std::string& first_shard_id);

// The seats that are up, in the order in which a shard tries them.
std::vector<size_t> SeatsFor(uint64_t slot, const std::vector<bool>& up);

}  // namespace gradwire::internal
