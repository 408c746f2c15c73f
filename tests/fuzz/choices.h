// A fuzzer's input, read as a series of decisions.
//
// Ids are hashes and kernels are typed, so changing a message's bytes at random seldom gets past
// the first check. The targets therefore make what they test from choices, and damage it after.

#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <span>
#include <string>

namespace gradwire::fuzz {

// Once the input has run out, every choice is the first, and no OneIn holds.
class Choices {
 public:
  Choices(const uint8_t* data, size_t size) : rest_(data, size) {}

  bool more() const { return !rest_.empty(); }

  // `count` is from 1 to 65,536.
  uint32_t Below(size_t count) { return Word(count > 256 ? 2 : 1) % count; }
  uint32_t Between(uint32_t least, uint32_t most) { return least + Below(most - least + 1); }
  bool OneIn(size_t count) { return Below(count) == count - 1; }

  template <typename Range>
  const auto& Among(const Range& range) {
    return *std::next(std::begin(range), Below(std::size(range)));
  }

  std::string Bytes(size_t most) {
    const size_t wanted = Below(most + 1);
    const auto taken = Take(wanted);
    return {taken.begin(), taken.end()};
  }

  // Most are small, and many lie where a size or a product of sizes overflows.
  uint64_t Integer();
  // Most are moderate. The others are zeros, extremes, not finite, or any bits at all.
  double Real();

 private:
  std::span<const uint8_t> Take(size_t count) {
    const auto taken = rest_.first(std::min(count, rest_.size()));
    rest_ = rest_.subspan(taken.size());
    return taken;
  }

  uint64_t Word(size_t bytes) {
    uint64_t word = 0;
    for (const uint8_t byte : Take(bytes)) word = word << 8 | byte;
    return word;
  }

  std::span<const uint8_t> rest_;
};

// Ends the process, which libFuzzer reports as a finding, unless `holds`.
void Require(bool holds, const char* rule, const std::string& evidence = "");

}  // namespace gradwire::fuzz
