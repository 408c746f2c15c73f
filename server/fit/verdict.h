// Judges a point by its Hessian: how far a minimum is, and which directions are flat.
//
// Each parameter is measured in units of the error that it would have if it alone were free, which
// puts ones on the diagonal. An eigenvalue is then about 1 - correlation, in any units.

#pragma once

#include <cstdint>
#include <vector>

#include "server/fit/box.h"
#include "server/fit/probe.h"
#include "server/fit/task.h"

namespace gradwire::fit {

inline constexpr double kAsLow = 0.01;  // Values that differ by less are the same minimum's.

class Verdict {
 public:
  // `local` must have its Evidence. The verdict keeps a reference to the box.
  static Task<Verdict> Of(Probe& probe, const Box& box, Local local);

  const Local& local() const { return local_; }
  const Box& box() const { return *box_; }
  const Evidence& evidence() const { return *local_.evidence; }
  // The parameters that the gradient presses against a bound, rising.
  const std::vector<uint32_t>& on_bound() const { return on_bound_; }
  // The parameters that change nothing, rising.
  const std::vector<uint32_t>& idle() const { return idle_; }

  double gradient_length() const { return gradient_length_; }
  // How much further the value should fall, in units of Evidence::unit.
  double distance() const;
  bool is_saddle() const;
  bool is_minimum() const;
  // Whether one of Newton's steps would tell more.
  bool needs_polish() const;

  // The point after `length` of Newton's step, with every curvature taken as positive. With a
  // `side` of 1 it also moves along flat directions and off a saddle, and with -1 it leaves the
  // saddle the other way.
  Vector Downhill(double length, int side) const;

  // The parameters that a flat direction moves, rising.
  std::vector<uint32_t> Undetermined() const;
  // One a row, in the parameters' own units.
  Matrix FlatDirections() const;
  // A row for each parameter at a bound: a step inward that raises the value by about 0.5.
  Matrix StepsOffBounds() const;
  // Leaves out the flat directions and the parameters that cannot move. Only for a minimum.
  Matrix InverseHessian() const;
  // A row for each direction that is not flat: a step that should raise the value by half a unit.
  // They are conjugate, so their rises add. Only for a minimum.
  Matrix ErrorSteps() const;

 private:
  Verdict(const Box& box, Local local);

  // `idle` has a flag for each loose parameter.
  void Decompose(const std::vector<bool>& idle);
  Task<bool> ConfirmSmallCurvatures(Probe& probe);
  bool IsPressedOnBound(size_t k) const;
  // Direction `row` times `length`, in the parameters' own units.
  Vector Along(size_t row, double length) const;
  size_t flat_count() const;
  double BoundAhead(size_t k) const { return box_->Ahead(k, -local_.gradient[k]); }

  const Box* box_;
  Local local_;
  double flat_below_;
  std::vector<uint32_t> on_bound_, loose_, idle_;
  Vector scales_;  // Of the loose parameters, as are the directions.
  // Eigenvectors, or if nothing is near flat, any directions that make the Hessian the identity.
  Eigensystem directions_;
  Vector derivatives_;  // Along each.
  double gradient_length_ = 0;
  double surely_curved_;
  bool near_flat_ = false;
};

// Evidence::unit, or less for a sum of squares that is itself less, since residuals may be in any
// unit.
double ScaleOfChanges(const Likelihood& likelihood, const Verdict& verdict);

}  // namespace gradwire::fit
