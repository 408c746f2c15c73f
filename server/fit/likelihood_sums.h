// Which sums a query needs, and the rounds in which they are taken.

#pragma once

#include <span>
#include <vector>

#include "server/fit/objective.h"
#include "server/fit/sums.h"

namespace gradwire::fit {

// A sum that is not needed has no kernel.
struct PartSums {
  Sum main;        // Over the data, or of an expression.
  Sum simulation;  //
  Sum negative;    // Over the data of negative weight, for the spike test.
  Sum residual;    // The moments of a residual, for Want::kGaussNewton.
};

// Keeps a reference to the query.
struct LikelihoodSums {
  explicit LikelihoodSums(Query& query)
      : query(query),
        likelihood(*query.objective->likelihood),
        integrals(likelihood.integrals.size()),
        parts(likelihood.parts.size()) {}

  // A sum of the binding's kernel at the query's points. Its integrals must have been taken.
  Sum Bind(const Binding& binding, std::optional<uint32_t> dataset, int order) const;

  Query& query;
  const Likelihood& likelihood;
  std::vector<Sum> integrals;
  std::vector<PartSums> parts;
  bool exact = true;  // False if a Hessian is from differences.
};

// Takes them all, or sets a query's refusal.
absl::Status TakeSums(Sums& sums, std::span<LikelihoodSums> all);

}  // namespace gradwire::fit
