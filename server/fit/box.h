// Where a fit may take its parameters.

#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

#include "server/fit/likelihood.h"

namespace gradwire::fit {

// A long step for a parameter, for when its curvature says nothing.
inline double NaturalScale(double value) { return std::max(std::abs(value), 1.0); }

struct Box {
  explicit Box(const Likelihood& likelihood) {
    for (const uint32_t k : likelihood.free) limits.push_back(likelihood.parameters[k].limits());
  }

  void Hold(size_t k, double value) { limits[k] = {value, value}; }
  bool IsHeld(size_t k) const { return limits[k].low == limits[k].high; }

  // The bound that a move in this direction meets.
  double Ahead(size_t k, double direction) const {
    return direction < 0 ? limits[k].low : limits[k].high;
  }

  Vector Clipped(Vector point) const {
    for (size_t k = 0; k < point.size(); ++k) {
      point[k] = std::clamp(point[k], limits[k].low, limits[k].high);
    }
    return point;
  }

  std::vector<Range> limits;
};

}  // namespace gradwire::fit
