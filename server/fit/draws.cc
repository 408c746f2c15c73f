#include "server/fit/draws.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <random>

#include "server/fit/box.h"
#include "server/runtime/poisson_counts.h"

namespace gradwire::fit {
namespace {

enum Purpose : uint64_t { kStarts = 1, kBootstrapKeys, kConstraints, kToys };

// In [0, 1).
double Uniform(Purpose purpose, const v1::Draw& draw, uint64_t index) {
  const auto words =
      runtime::Philox({index / 4, purpose, draw.likelihood(), draw.number()}, draw.seed());
  return std::ldexp(static_cast<double>(words[index % 4] >> 11), -53);
}

// If any parameter has a start range, the user has said which to draw.
Range StartRange(const Parameter& parameter, double value, bool any_has_range) {
  const Range bounds = parameter.bounds;
  if (parameter.start_range) return *parameter.start_range;
  if (any_has_range) return parameter.periodic ? bounds : Range{value, value};
  if (bounds.width() < kInfinity) return bounds;
  const double reach = 2 * NaturalScale(value);
  return {std::max(bounds.low, value - reach), std::min(bounds.high, value + reach)};
}

}  // namespace

Vector RandomStart(const Likelihood& likelihood, const Vector& centre, const v1::Draw& draw) {
  const bool any_has_range = std::ranges::any_of(likelihood.free, [&](uint32_t k) {
    return likelihood.parameters[k].start_range.has_value();
  });
  Vector start(centre.size());
  for (size_t k = 0; k < start.size(); ++k) {
    const Range range = StartRange(likelihood.Free(k), centre[k], any_has_range);
    const double drawn = range.low + range.width() * Uniform(kStarts, draw, k);
    start[k] = std::isfinite(drawn) ? std::min(drawn, range.high) : centre[k];
  }
  return start;
}

RandomStream::RandomStream(const v1::Draw& draw, uint32_t sample)
    : state_(runtime::Philox({0, kToys | uint64_t{sample} << 8, draw.likelihood(), draw.number()},
                             draw.seed())) {}

double RandomStream::Normal() {
  const double radius = std::sqrt(-2 * std::log(Uniform()));
  return radius * std::cos(2 * std::numbers::pi * Uniform());
}

double RandomStream::Poisson(double mean) {
  return mean > 0 ? static_cast<double>(std::poisson_distribution<int64_t>(mean)(*this)) : 0;
}

double RandomStream::Binomial(double trials, double chance) {
  if (!(chance > 0 && chance < 1)) return chance >= 1 ? trials : 0;
  return static_cast<double>(
      std::binomial_distribution(static_cast<int64_t>(trials), chance)(*this));
}

uint64_t BootstrapKey(const v1::Draw& draw) {
  return runtime::Philox({0, kBootstrapKeys, 0, draw.number()}, draw.seed())[0];
}

// The matrix is scaled first, or its small eigenvalues would be lost beside its large ones.
Vector RandomGradient(const Matrix& covariance, const v1::Draw& draw) {
  const size_t size = covariance.rows;
  Vector scales(size), gradient(size);
  for (size_t k = 0; k < size; ++k) {
    scales[k] = covariance[k][k] == 0 ? 1 : std::sqrt(std::abs(covariance[k][k]));
  }
  Matrix scaled = covariance;
  for (size_t i = 0; i < size; ++i) {
    for (size_t j = 0; j < size; ++j) scaled[i][j] /= scales[i] * scales[j];
  }
  const Eigensystem system = Diagonalise(scaled);
  for (size_t k = 0; k < size; ++k) {
    if (!(system.values[k] > 0)) continue;
    const double radius = std::sqrt(-2 * std::log1p(-Uniform(kConstraints, draw, 2 * k)));
    const double angle = 2 * std::numbers::pi * Uniform(kConstraints, draw, 2 * k + 1);
    AddScaled(gradient, std::sqrt(system.values[k]) * radius * std::cos(angle), system.vectors[k]);
  }
  for (size_t k = 0; k < size; ++k) gradient[k] *= scales[k];
  return gradient;
}

}  // namespace gradwire::fit
