// Sorts the fits of one likelihood into its distinct minima, by the rule that Python has.

#pragma once

#include <vector>

#include "gradwire/fit.h"

namespace gradwire::internal {

// Objectives that are closer than this, in units of Spread::unit, are of one minimum.
inline constexpr double kAsLow = 0.01;

// How far `other` is above it, in those units.
inline double Rise(const FitResult& minimum, const FitResult& other) {
  return (other.objective - minimum.objective) / minimum.spread.unit;
}

// The positions of the fits that ended at each minimum. Both lists have the lowest first.
std::vector<std::vector<size_t>> GroupSolutions(const std::vector<FitResult>& results);

}  // namespace gradwire::internal
