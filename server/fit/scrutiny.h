// Checks the derivatives at the end of a descent against the likelihood on the scale of one error.
//
// Derivatives are blind to steps and kinks, and can lose their digits. A smooth likelihood may
// differ from its parabola too, by any amount, but it does so less and less as a step is shortened.
// That is what each check here looks for.

#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "server/fit/roughness.h"
#include "server/fit/verdict.h"

namespace gradwire::fit {

struct Finding {
  bool is_sound() const { return !misleads && !step && !lower.valid(); }

  bool misleads = false;         // The Hessian is not the curvature on the scale of an error.
  std::optional<uint32_t> step;  // A parameter that moves a step.
  Local lower;                   // A point that is clearly lower, if it is valid.
};

// Keeps references to its arguments.
class Scrutiny {
 public:
  Scrutiny(Probe& probe, const Box& box, double unit)
      : probe_(probe),
        box_(box),
        unit_(unit),
        roughness_(FindRoughness(probe.likelihood())),
        rippling_(FindRippling(probe.likelihood())) {}

  // With `of_hessian`, it also checks the digits of the Hessian in every direction, for the price
  // of two gradients.
  Task<Finding> OfMinimum(const Verdict& verdict, bool of_hessian);
  // For a point that a descent could not leave. Finds no lower point.
  Task<Finding> OfStuck(Vector point);

 private:
  // One parameter, and the curvature that the Hessian gives it.
  struct Axis {
    uint32_t k;
    double length;  // Of a step of about one error, with the others held.
    double curvature, tolerance;
  };

  // The number of the first length of step at which the Hessian holds, or none.
  Task<std::optional<int>> ClimbDown(const Verdict& verdict, double scale);
  Task<bool> Examine(const Local& centre, Axis axis, double scale);
  Task<bool> LookForRipples(const Local& centre, Axis axis, double scale);
  Task<Local> Beside(const Local& centre, uint32_t k, double step);
  Task<bool> CompareValues(const Local& centre, const Local& end, Axis axis, double scale);
  Task<bool> HasKink(const Local& from, const Local& to, Axis axis);
  Task<bool> HasJump(Local low, Local high, uint32_t k, double scale);

  Probe& probe_;
  const Box& box_;
  const double unit_;
  const std::vector<Roughness> roughness_;
  const std::vector<bool> rippling_;
  Finding finding_;
  double lower_than_ = -kInfinity;
};

}  // namespace gradwire::fit
