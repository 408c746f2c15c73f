// What one part adds to a likelihood at one point, before its scale.

#pragma once

#include "server/fit/likelihood_sums.h"

namespace gradwire::fit {

// Its derivatives are by the arguments of the part's kernel.
struct Addend {
  // `point` is a row of the sums' totals.
  void Assign(const Part& part, const PartSums& sums, size_t point);

  double value = 0;
  Vector gradient, hessian;
  // S'/S if a simulation normalises the part, which is then taken from each event's score.
  Vector centre;
};

}  // namespace gradwire::fit
