#include "tests/fuzz/choices.h"

#include <bit>
#include <cstdlib>
#include <iostream>
#include <limits>
#include <random>

namespace gradwire::fuzz {

uint64_t Choices::Integer() {
  switch (Below(4)) {
    case 0:
      return Below(8);
    case 1:
      return Word(1) - 16;
    case 2: {
      constexpr int kBits[] = {8, 12, 16, 20, 28, 31, 32, 53, 60, 61, 62, 63};
      const uint64_t power = uint64_t{1} << Among(kBits);
      return power + Below(3) - 1;
    }
    default:
      return Word(8);
  }
}

double Choices::Real() {
  using Limits = std::numeric_limits<double>;
  constexpr double kIdentities[] = {1, 0, -1, 2, 0.5, -0.0};
  constexpr double kExtremes[] = {Limits::infinity(),
                                  -Limits::infinity(),
                                  Limits::quiet_NaN(),
                                  Limits::max(),
                                  Limits::denorm_min(),
                                  0x1p63,
                                  -0x1p63};
  switch (Below(16)) {
    case 12:
    case 13:
      return Among(kIdentities);
    case 14:
      return Among(kExtremes);
    case 15:
      return std::bit_cast<double>(Word(8));
    default:
      return (static_cast<double>(Word(1)) - 63.5) / 32;
  }
}

void Require(bool holds, const char* rule, const std::string& evidence) {
  if (holds) return;
  std::cerr << "A rule is broken: " << rule << "\n" << evidence << "\n";
  std::abort();
}

}  // namespace gradwire::fuzz

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t most);

// Any bytes are a good series of choices, so fresh ones take the place of a corpus of seeds.
extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t most, unsigned seed) {
  std::mt19937 random(seed);
  if (size > 1 && random() % 8 != 0) return LLVMFuzzerMutate(data, size, most);
  size = 1 + random() % most;
  std::generate_n(data, size, random);
  return size;
}
