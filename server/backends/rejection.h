// Many samples to be drawn from one density, by accepting or rejecting candidates.
//
// fit/envelope.h describes the method, and has it for the host. A device takes the same random
// numbers through the same arithmetic, so a sample has the same events wherever it is drawn.

#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

namespace gradwire::backends {

struct Draws {
  // The histogram from which one observable's candidates come.
  struct Axis {
    std::vector<double> lows, highs;  // Of each bin.
    std::vector<double> sparseness;   // Each bin's width over its chance.
    std::span<const double> starts;   // The chance of all the bins before each, and then 1.
    std::span<const uint32_t> guide;  // For even steps of chance, where to begin the search.
  };

  struct Sample {
    uint64_t count;
    std::array<uint64_t, 4> state;  // Of its xoshiro256++ generator.
    // Each observable's values. They stay absent if the sample met anything unusual, such as a
    // density that is negative or above the envelope.
    std::optional<std::vector<std::vector<double>>> values;
  };

  // The host takes its candidates so many at a time at most, and checks the density at them all.
  static constexpr size_t kBatch = 16'384;

  std::vector<Axis> axes;
  std::vector<size_t> inputs;  // The axis that each of the kernel's inputs is.
  double height;               // The most that the density is over the histograms' product.
  double integral;             // Of the density, roughly.
  std::vector<Sample> samples;
};

}  // namespace gradwire::backends
