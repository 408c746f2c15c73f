// Second derivatives from the reference interpreter, which has only first ones.

#pragma once

#include "tests/conformance/engine.h"

namespace gradwire::testing {

// The value, the gradient and the Hessian, end to end.
inline Numbers Joined(const runtime::PointSum& sum) {
  Numbers all = sum.parts;
  all.insert(all.end(), sum.hessian.begin(), sum.hessian.end());
  return all;
}

// The same, with five-point differences of the interpreter's exact gradient for the Hessian.
inline Numbers Differenced(const Model& model, const Sample& sample, Reduction reduction) {
  constexpr double kStep = 1e-5;
  const size_t first = compiler::OutputParts(model.kernel());
  Numbers result = Engine::Reference().Sum(model, sample, {reduction}).parts;
  for (size_t row = 0; row < model.start_values().size(); ++row) {
    SumCall call{reduction};
    for (const double steps : {-2, -1, 1, 2}) {
      call.points.push_back(model.start_values());
      call.points.back()[row] += steps * kStep;
    }
    const auto at = Unwrap(Engine::Reference().Sums(model, sample, call));
    for (size_t k = first; k < at[0].parts.size(); ++k) {
      result.push_back((at[0].parts[k] - at[3].parts[k] + 8 * (at[2].parts[k] - at[1].parts[k])) /
                       (12 * kStep));
    }
  }
  return result;
}

}  // namespace gradwire::testing
