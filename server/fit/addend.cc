#include "server/fit/addend.h"

#include <algorithm>
#include <cmath>

namespace gradwire::fit {
namespace {

void AssignScaled(Vector& target, double factor, std::span<const double> source) {
  target.resize(source.size());
  std::ranges::transform(source, target.begin(), [&](double number) { return factor * number; });
}

// Adds W ln S, whose Hessian is W (S''/S - outer(S'/S, S'/S)). Each is divided by S first, since W
// over a tiny S could overflow.
void AddNormalisation(double weight_sum, const Totals& simulation, size_t k, Addend& addend) {
  const double total = simulation.values[k];
  addend.value += weight_sum * std::log(total);
  for (const double derivative : simulation.gradients[k]) {
    addend.centre.push_back(derivative / total);
  }
  AddScaled(addend.gradient, weight_sum, addend.centre);
  const size_t side = addend.hessian.empty() ? 0 : addend.centre.size();
  const std::span<const double> second = simulation.hessians[k];
  for (size_t i = 0; i < side; ++i) {
    for (size_t j = 0; j < side; ++j) {
      addend.hessian[i * side + j] +=
          weight_sum * (second[i * side + j] / total - addend.centre[i] * addend.centre[j]);
    }
  }
}

}  // namespace

void Addend::Assign(const Part& part, const PartSums& sums, size_t point) {
  const Totals& main = sums.main.totals;
  const double sign = part.data && !part.is_least_squares() ? -1 : 1;
  value = sign * main.values[point];
  AssignScaled(gradient, sign, main.gradients[point]);
  AssignScaled(hessian, sign,
               sums.residual.kernel == nullptr
                   ? main.hessians[point]
                   : sums.residual.totals.moments[point].subspan(1 + sums.main.side()));
  centre.clear();
  const Totals& simulation = sums.simulation.totals;
  if (part.form == v1::PART_FORM_NORMALISED) {
    AddNormalisation(main.weight_sum, simulation, point, *this);
  } else if (part.form == v1::PART_FORM_EXTENDED) {
    value += simulation.values[point];
    AddScaled(gradient, 1, simulation.gradients[point]);
    AddScaled(hessian, 1, simulation.hessians[point]);
  }
}

}  // namespace gradwire::fit
