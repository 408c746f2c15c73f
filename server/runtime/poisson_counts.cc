#include "server/runtime/poisson_counts.h"

#include <cmath>
#include <iterator>

#include "absl/numeric/int128.h"

namespace gradwire::runtime {
namespace {

// floor(2^64 P(count <= k)) for k from 0.
constexpr uint64_t kThresholds[] = {
    0x5e2d58d8b3bcdf1a, 0xbc5ab1b16779be35, 0xeb715e1dc1582dc2, 0xfb23979734a252f1,
    0xff1025f59174dc3d, 0xffd90f3ba4055e19, 0xfffa8b71fc72c913, 0xffff540c0914b3c9,
    0xffffed1f4aa8f120, 0xfffffe216e641462, 0xffffffd4d85d3183, 0xfffffffc6da262b4,
    0xffffffffba12d178, 0xfffffffffb07c64c, 0xffffffffffab8ea5, 0xfffffffffffabe22,
    0xffffffffffffb11a, 0xfffffffffffffba1, 0xffffffffffffffc5, 0xfffffffffffffffd};

}  // namespace

std::array<uint64_t, 4> Philox(std::array<uint64_t, 4> counter, uint64_t seed) {
  std::array<uint64_t, 4> words = counter;
  uint64_t key0 = seed, key1 = 0;
  for (int round = 0; round < 10; ++round) {
    const absl::uint128 first = absl::uint128(words[0]) * uint64_t{0xd2e7470ee14c6c93};
    const absl::uint128 second = absl::uint128(words[2]) * uint64_t{0xca5a826395121157};
    words = {absl::Uint128High64(second) ^ words[1] ^ key0, absl::Uint128Low64(second),
             absl::Uint128High64(first) ^ words[3] ^ key1, absl::Uint128Low64(first)};
    key0 += 0x9e3779b97f4a7c15;
    key1 += 0xbb67ae8584caa73b;
  }
  return words;
}

int PoissonCounts::Of(uint64_t row) {
  // Counters start at 1, as NumPy's do, so that its stream gives the rows' words in order.
  if (const uint64_t counter = row / 4 + 1; counter != counter_) {
    counter_ = counter;
    words_ = Philox({counter, 0, 0, 0}, seed_);
  }
  const uint64_t word = words_[row % 4];
  // No branch can predict the common counts, so they are found without one.
  constexpr int kCommon = 5;
  int count = 0;
  for (int k = 0; k < kCommon; ++k) count += word >= kThresholds[k] ? 1 : 0;
  while (count >= kCommon && count < std::ssize(kThresholds) && word >= kThresholds[count]) ++count;
  return count;
}

double PoissonCounts::InPlaceOf(double count, uint64_t row) {
  const int drawn = Of(row);
  if (count <= 0) return count * drawn;
  if (count >= 1) return count + std::sqrt(count) * (drawn - 1);
  // That would go below 0 for a smaller count, which is drawn from its own Poisson distribution.
  double left = std::ldexp(words_[row % 4] >> 11, -53), chance = std::exp(-count);
  int small = 0;
  while (left >= chance && small < std::ssize(kThresholds)) {
    left -= chance;
    chance *= count / ++small;
  }
  return small;
}

}  // namespace gradwire::runtime
