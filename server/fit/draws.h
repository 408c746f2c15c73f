// The random numbers of a study. Each depends on its Draw alone, as docs/internals/protocol.md
// specifies.

#pragma once

#include <array>
#include <bit>
#include <cstdint>

#include "gradwire/v1/fit.pb.h"
#include "server/fit/likelihood.h"

namespace gradwire::fit {

// `centre` is the task's start, and has the values of the parameters that are not drawn.
Vector RandomStart(const Likelihood& likelihood, const Vector& centre, const v1::Draw& draw);

// The random numbers of one sample of a toy. It suits the standard library's distributions.
// Philox gives its start, and Blackman and Vigna's xoshiro256++, which is faster, goes on from
// there.
class RandomStream {
 public:
  using result_type = uint64_t;

  // Each `sample` has a stream of its own.
  RandomStream(const v1::Draw& draw, uint32_t sample);

  static constexpr uint64_t min() { return 0; }
  static constexpr uint64_t max() { return ~uint64_t{0}; }
  uint64_t operator()() {
    auto& [a, b, c, d] = state_;
    const uint64_t word = std::rotl(a + d, 23) + a, shifted = b << 17;
    c ^= a;
    d ^= b;
    b ^= c;
    a ^= d;
    c ^= shifted;
    d = std::rotl(d, 45);
    return word;
  }

  // Between 0 and 1, and neither.
  double Uniform() {
    return (static_cast<double>(static_cast<int64_t>((*this)() >> 12)) + 0.5) * 0x1p-52;
  }
  double Normal();
  // The mean must be from 0 to kMostCount.
  double Poisson(double mean);
  double Binomial(double trials, double chance);

  const std::array<uint64_t, 4>& state() const { return state_; }

  static constexpr double kMostCount = 1e15;

 private:
  std::array<uint64_t, 4> state_;
};

// The key of a bootstrap sample's counts.
uint64_t BootstrapKey(const v1::Draw& draw);

// Normal, with mean 0 and this covariance. Negative eigenvalues count as 0.
Vector RandomGradient(const Matrix& covariance, const v1::Draw& draw);

}  // namespace gradwire::fit
