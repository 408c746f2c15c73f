// Descends on gradients alone, for when Hessians are dear or invalid.
//
// This is L-BFGS. Its first guess at the curvature is the last Hessian, as the trust region shifted
// it, so it needs no scales from the user and is nearly Newton's method near a minimum.

#pragma once

#include <deque>

#include "server/fit/probe.h"
#include "server/fit/task.h"
#include "server/fit/trust_region.h"

namespace gradwire::fit {

// Keeps references to its arguments.
class QuasiNewton {
 public:
  QuasiNewton(Probe& probe, const Box& box, const QuadraticModel& model)
      : probe_(probe), box_(box), model_(model) {}

  // Returns the lowest point found, which has no Hessian. It stops after about `most_steps`, or
  // once it expects to fall by less than `goal`.
  Task<Local> Descend(const Local& start, double goal, uint32_t most_steps);

 private:
  struct Pair {
    Vector move, change;  // Of the point, and of the gradient.
    double curvature;     // Their product.
  };

  Vector Direction(const Local& here) const;
  void Remember(const Local& before, const Local& after);
  Vector Along(const Local& here, const Vector& direction, double length) const;
  // Invalid if no point along the direction is lower.
  Task<Local> SearchLine(const Local& here, const Vector& direction);

  Probe& probe_;
  const Box& box_;
  const QuadraticModel& model_;
  std::deque<Pair> pairs_;  // The oldest first.
  double scale_ = 1;        // Of the model's inverse Hessian.
};

// Whether a step to a lower point has passed over a ridge through the origin. Couplings that start
// too large would otherwise often end at the mirror image of the minimum that is next to them.
Task<bool> LeapsOverOrigin(Probe& probe, const QuadraticModel& model, const Local& from,
                           const Vector& to);

}  // namespace gradwire::fit
