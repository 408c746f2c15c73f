// Goes downhill until no step gains anything, by the method that suits the likelihood.
//
//   Cheap Hessians     Newton's steps in a trust region, with a Hessian at every point.
//   Least squares      The same on the Gauss-Newton matrix, which is never indefinite, until the
//                      minimum is near.
//   Dear Hessians      Runs of quasi-Newton steps, with a Hessian between one run and the next.

#pragma once

#include "server/fit/box.h"
#include "server/fit/probe.h"
#include "server/fit/task.h"

namespace gradwire::fit {

struct DescentPlan {
  double unit = 1;          // As in Evidence.
  double hessian_cost = 0;  // Likewise.
  // Measures a step by the sizes of the parameters and not by the curvature, and starts with short
  // ones. That is slow, but does not leap onto a plateau along a parameter of little effect.
  bool cautious = false;
};

// `start` must be valid, and may have no Hessian. The end is no higher, but for rounding. It has
// its Evidence, unless its Hessian is invalid.
Task<Local> Descend(Probe& probe, const Box& box, DescentPlan plan, Local start);

}  // namespace gradwire::fit
