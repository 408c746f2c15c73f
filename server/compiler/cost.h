// What a sum takes to run, from its plan's operation counts alone.
//
// The unit is about a nanosecond of one core with vectors of four. It only has to rank plans and
// methods, so it is the same on every machine and backend, and so are the choices made by it.

#pragma once

#include <cstdint>

namespace gradwire::compiler {

struct Plan;

struct SumCost {
  double point = 0;  // Whatever the number of events.
  double event = 0;

  double Over(uint64_t events) const { return point + event * static_cast<double>(events); }
};

// Of one point among many. For a Hessian, that of all its rows.
SumCost CostOf(const Plan& plan);

}  // namespace gradwire::compiler
