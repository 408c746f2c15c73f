// What a saved model with observables holds beside its value, and the rules for its quadratures.
//
// model.proto says how a quadrature's integrand reads the nodes of a rule. The rules are those of
// the Python client.

#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "gradwire/expression.h"

namespace gradwire::internal {

struct Observable {
  std::string name;
  std::vector<double> ends;  // Of each range in turn.
};

// Its expressions may hold quadratures, and no dataset.
struct Ranged {
  Expr root;
  std::optional<Expr> total;  // The root's integral over the ranges.
  std::vector<Observable> observables;
};

// How much finer than at first the rules are.
struct Refinement {
  Refinement Finer(const std::string& observable, bool probe = false) const;

  std::map<std::string, int> steps;  // By observable. Each doubles its nodes.
  bool is_probe = false;             // Whether this is only to check a coarser one.
  bool is_unchecked = false;         // Nothing will check it, so it is fine from the start.
};

// The nodes of all the pieces of a quadrature.
struct Rule {
  std::map<std::string, std::vector<int64_t>> pieces;  // By column, as are the offsets.
  std::map<std::string, std::vector<double>> offsets;
  std::vector<double> weights;
};

// Gives the Integral of an integrand over a rule.
using Integrate = std::function<absl::StatusOr<Expr>(const Expr& integrand, Rule rule)>;

// Puts a sum in place of each quadrature. That is written out if it differs from event to event, or
// if there is no `integrate`. It is kResourceExhausted if a rule would be too large.
absl::StatusOr<Expr> WithRules(const Expr& root, const Refinement& refinement,
                               const Integrate& integrate);

// The names of the axes of its quadratures.
std::vector<std::string> RuledObservables(const Expr& root);

}  // namespace gradwire::internal
