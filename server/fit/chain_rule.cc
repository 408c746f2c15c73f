#include "server/fit/chain_rule.h"

#include <algorithm>

namespace gradwire::fit {

ChainRule::ChainRule(const Likelihood& likelihood, std::span<const Sum> integrals, size_t point,
                     int order, bool perturbed)
    : likelihood_(likelihood),
      integrals_(integrals),
      point_(point),
      jacobian_(order == 2 ? integrals.size() : 0,
                perturbed ? likelihood.varying_count() : likelihood.free_count()) {
  for (size_t k = 0; k < jacobian_.rows; ++k) {
    if (perturbed) jacobian_[k][likelihood.free_count() + k] = 1;
    const std::vector<uint32_t>& arguments = likelihood.integrals[k].binding.free;
    for (size_t a = 0; a < arguments.size(); ++a) {
      AddVariable(arguments[a], integrals[k].totals.gradients[point][a], jacobian_[k]);
    }
  }
}

void ChainRule::AddVariable(uint32_t variable, double factor, std::span<double> gradient) const {
  if (variable < likelihood_.free_count()) {
    gradient[variable] += factor;
  } else if (variable < likelihood_.varying_count()) {
    AddScaled(gradient, factor,
              jacobian_[variable - likelihood_.free_count()].first(gradient.size()));
  }
}

void ChainRule::AddGradient(const Binding& binding, double factor,
                            std::span<const double> by_argument, Vector& gradient) const {
  for (size_t a = 0; a < by_argument.size(); ++a) {
    if (binding.free[a] < gradient.size()) gradient[binding.free[a]] += factor * by_argument[a];
  }
}

void ChainRule::AddMatrix(const Binding& binding, double factor,
                          std::span<const double> by_argument, Matrix& matrix) const {
  const size_t side = binding.free.size(), parameters = likelihood_.free_count();
  Vector row;
  for (size_t a = 0; a < side && !by_argument.empty(); ++a) {
    const uint32_t variable = binding.free[a];
    if (variable >= likelihood_.varying_count()) continue;
    const bool is_integral = variable >= parameters;
    if (is_integral) row.assign(matrix.columns, 0);
    const std::span<double> target = is_integral ? row : matrix[variable];
    for (size_t b = 0; b < side; ++b) {
      AddVariable(binding.free[b], factor * by_argument[a * side + b], target);
    }
    for (size_t k = 0; is_integral && k < parameters; ++k) {
      const double derivative = jacobian_[variable - parameters][k];
      if (derivative != 0) AddScaled(matrix[k], derivative, row);
    }
  }
}

void ChainRule::Finish(Vector& gradient, Matrix& hessian) const {
  for (size_t k = integrals_.size(); k-- > 0;) {
    const Binding& binding = likelihood_.integrals[k].binding;
    const double adjoint = gradient[likelihood_.free_count() + k];
    AddGradient(binding, adjoint, integrals_[k].totals.gradients[point_], gradient);
    if (hessian.rows > 0) {
      AddMatrix(binding, adjoint, integrals_[k].totals.hessians[point_], hessian);
    }
  }
  gradient.resize(jacobian_.columns);
  if (hessian.rows == hessian.columns) Symmetrise(hessian);
}

}  // namespace gradwire::fit
