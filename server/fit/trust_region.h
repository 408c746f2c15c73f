// The best step that a quadratic model of the likelihood allows, within a radius and the bounds.
//
// With A and g the Hessian and the gradient in the units of a metric, the step is -inv(A + s) g.
// The shift s is the least that makes A + s positive definite and the step no longer than the
// radius. So this is Newton's step near a minimum, and turns toward the gradient far from one.

#pragma once

#include <optional>
#include <span>
#include <vector>

#include "server/fit/box.h"
#include "server/fit/objective.h"

namespace gradwire::fit {

// For each parameter, the inverse of a unit of length.
using Metric = Vector;

// A step of one unit in any parameter changes the value by about 1. `here` may have no Hessian.
Metric CurvatureMetric(const Local& here);

// Keeps references to its arguments. `here` may have no Hessian, which then counts as zero.
class QuadraticModel {
 public:
  struct TrialMove {
    Vector point;
    double fall;    // That the model predicts.
    double length;  // In the metric.
    bool whole;     // False if the radius cut it short.
  };

  // `unit` is as in Evidence.
  QuadraticModel(const Local& here, const Box& box, const Metric& metric, double unit);

  double gradient_length() const { return gradient_length_; }

  TrialMove Within(double radius);

  // Multiplies a gradient by the inverse of the shifted Hessian that the last step was made with.
  // The parameters that were held at their bounds get 0.
  void Precondition(std::span<double> gradient) const;

  // Where, on the line between two points, the parameters that change their signs pass through 0.
  // Absent unless those make up most of the first point's length in the metric.
  std::optional<Vector> Reversal(const Vector& from, const Vector& to) const;

  // How far parameter `k` may go from `value` in one step in some direction.
  double Furthest(size_t k, double value, double direction) const;

 private:
  // The equations for some of the parameters.
  struct System {
    std::vector<size_t> places;
    Matrix hessian;
    Vector gradient;
    Cholesky factors;
    Vector step;
    double shift = 0;  // Before a solve, the least that it may take.
    bool whole = true;
  };

  // `moves` has the steps of the parameters that are not among the system's.
  void Fill(System& system, const Vector& moves) const;
  static void Solve(System& system, double radius);
  TrialMove Describe(Vector point, bool whole) const;

  const Local& here_;
  const Box& box_;
  const Metric& metric_;
  const double unit_;
  System loose_;
  double gradient_length_;
};

}  // namespace gradwire::fit
