// Turns derivatives by a kernel's arguments into derivatives by a likelihood's free parameters.
//
// An argument is a parameter or an integral, and an integral is itself a function of its own
// kernel's arguments. Gradients are carried back through the integrals, last to first, which gives
// each its adjoint a: the derivative of the whole by that integral. With J the Jacobian of a
// kernel's arguments, and h its second derivatives by them,
//
//   Hessian = the sum over parts of J' h J + the sum over integrals of a J' h J.

#pragma once

#include <span>

#include "server/fit/likelihood.h"
#include "server/fit/sums.h"

namespace gradwire::fit {

// At one point. Keeps references to its arguments.
class ChainRule {
 public:
  // `integrals` has a sum for each of the likelihood's, and `point` is a row of their totals.
  // If `perturbed`, a number is imagined added to each integral, and derivatives are by those too:
  // they follow the free parameters in the finished gradient, and in each row of a matrix.
  ChainRule(const Likelihood& likelihood, std::span<const Sum> integrals, size_t point, int order,
            bool perturbed = false);

  // `gradient` has an element for each free parameter and each integral.
  void AddGradient(const Binding& binding, double factor, std::span<const double> by_argument,
                   Vector& gradient) const;
  // Adds J' m J times `factor`. It needs order 2. An empty m adds nothing.
  void AddMatrix(const Binding& binding, double factor, std::span<const double> by_argument,
                 Matrix& matrix) const;

  // Once every part is in: leaves `gradient` with the free parameters alone, and adds the
  // integrals' share to it and, unless that is empty, to `hessian`.
  void Finish(Vector& gradient, Matrix& hessian) const;

  // Adds `factor` times the gradient of a variable, as far as `gradient` goes. It needs order 2.
  void AddVariable(uint32_t variable, double factor, std::span<double> gradient) const;

 private:
  const Likelihood& likelihood_;
  const std::span<const Sum> integrals_;
  const size_t point_;
  Matrix jacobian_;  // The gradient of each integral.
};

}  // namespace gradwire::fit
