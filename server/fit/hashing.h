// Hashes that are the same in every process, since replicas compare them and fits depend on them.

#pragma once

#include <bit>
#include <cstdint>

namespace gradwire::fit {

// One step of SplitMix64.
constexpr uint64_t Mix(uint64_t word) {
  word += 0x9e3779b97f4a7c15;
  word = (word ^ (word >> 30)) * 0xbf58476d1ce4e5b9;
  word = (word ^ (word >> 27)) * 0x94d049bb133111eb;
  return word ^ (word >> 31);
}

constexpr uint64_t Mix(uint64_t hash, uint64_t word) { return Mix(hash ^ Mix(word)); }
constexpr uint64_t MixReal(uint64_t hash, double real) {
  return Mix(hash, std::bit_cast<uint64_t>(real));
}

}  // namespace gradwire::fit
