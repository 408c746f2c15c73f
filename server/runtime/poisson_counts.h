// The counts of a bootstrap. They are part of the wire contract: docs/internals/protocol.md
// specifies them.

#pragma once

#include <array>
#include <cstdint>

namespace gradwire::runtime {

// Philox4x64 with ten rounds, under the key (seed, 0).
std::array<uint64_t, 4> Philox(std::array<uint64_t, 4> counter, uint64_t seed);

// Each row's count is Poisson with mean 1, and depends on the seed and the row alone.
// Not thread-safe. Rows may come in any order, and are fastest in a run.
class PoissonCounts {
 public:
  explicit PoissonCounts(uint64_t seed) : seed_(seed) {}

  int Of(uint64_t row);
  // A count n drawn anew, with mean and variance n. For n = 1 it is Of(row).
  double InPlaceOf(double count, uint64_t row);

 private:
  const uint64_t seed_;
  uint64_t counter_ = 0;  // Of `words_`. No row has the counter 0.
  std::array<uint64_t, 4> words_{};
};

}  // namespace gradwire::runtime
