#include "client/cpp/sharding.h"

#include <algorithm>

namespace gradwire::internal {

uint64_t DefaultShardCount(uint64_t row_count) {
  if (row_count < 16'384) return 1;
  if (row_count < 49'152) return 2;
  if (row_count < 98'304) return 6;
  constexpr uint64_t kMostRows = 1 << 21;
  uint64_t count = 12;
  while ((row_count - 1) / count >= kMostRows) count *= 2;
  return count;
}

uint64_t Boundary(uint64_t row_count, uint64_t parts, uint64_t k) {
  return row_count / parts * k + row_count % parts * k / parts;  // k * row_count could overflow.
}

uint64_t FirstSlot(const std::string& first_shard_id) {
  return std::stoull(first_shard_id.substr(0, 8), nullptr, 16);
}

std::vector<size_t> SeatsFor(uint64_t slot, const std::vector<bool>& up) {
  const size_t home = slot % up.size();
  std::vector<size_t> seats;
  for (size_t seat = 0; seat < up.size(); ++seat) {
    if (up[seat] && seat != home) seats.push_back(seat);
  }
  // The shards of one seat start at different others, and so spread evenly when it is down.
  if (!seats.empty()) std::ranges::rotate(seats, seats.begin() + slot / up.size() % seats.size());
  if (up[home]) seats.insert(seats.begin(), home);
  return seats;
}

}  // namespace gradwire::internal
