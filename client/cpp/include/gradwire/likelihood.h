// A negative log-likelihood. The client describes it, and the server computes it.
//
// With I the model, sums over the data, and S the sum of w I over the simulation, a sample adds
//
//   - sum(w ln I) + sum(w) ln S    normalised by simulation,
//   - sum(w ln I) + S              extended,
//   - sum(w ln I)                  with no simulation, for a model that is already normalised,
//     sum(w r^2) / 2               for least squares, with r the residual.
//
// For a saved model with observables and no simulation, S is its integral over their ranges.

#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "gradwire/client.h"
#include "gradwire/constraint.h"
#include "gradwire/integral.h"

namespace gradwire {

namespace internal {
class LikelihoodParts;
}  // namespace internal

struct LikelihoodOptions {
  std::optional<Dataset> mc;  // The simulation.
  bool extended = false;      // Needs `mc`, or a saved model with observables.
  // Leaves `invalid_data`, `invalid_mc` and `why_invalid` empty, so that a minimiser's invalid
  // steps cost less. It holds for a sum of likelihoods if it does for every sample.
  bool skip_invalid_search = false;
};

struct LikelihoodValue {
  // +inf at an invalid point: one with an invalid event, a result that is not finite, or S <= 0.
  double value = 0;
  // If asked for. All NaN at an invalid point.
  std::vector<double> gradient;
  // Of the first sample or integral that has invalid events.
  InvalidEvents invalid_data, invalid_mc;
  // If asked for: row after row, and exactly symmetric. All NaN at an invalid point.
  std::vector<double> hessian;
  // The cause of an invalid point, with the first event at fault.
  std::string why_invalid;
};

struct LikelihoodExplanation {
  Explanation data;
  std::optional<Explanation> normalisation;  // Absent if there is no simulation.
  std::vector<Explanation> integrals;        // From "@integral0" on.
};

// Holds its datasets, unless it is a FitResult's. Immutable, cheap to copy, and safe to share
// between threads.
class Likelihood {
 public:
  // Compiles `intensity`, whose root must be real.
  static absl::StatusOr<Likelihood> Create(const Client& client, const Model& intensity,
                                           const Dataset& data,
                                           const LikelihoodOptions& options = {});
  // Compiles `residual`, whose root must be real. Divide it by its error, for errors that hold.
  static absl::StatusOr<Likelihood> LeastSquares(const Client& client, const Model& residual,
                                                 const Dataset& data);
  // A real expression of parameters and integrals, taken for -ln L.
  static absl::StatusOr<Likelihood> FromExpression(const Client& client, const Expr& expression);

  // There is no move, so that no Likelihood is ever empty.
  Likelihood(const Likelihood&) = default;
  Likelihood& operator=(const Likelihood&) = default;

  // The sum with another of the same client. They share parameters by name, and must agree on their
  // settings.
  absl::StatusOr<Likelihood> Plus(const Likelihood& other) const;
  // The sum with a Constraint, or with any real expression of parameters and integrals.
  absl::StatusOr<Likelihood> Plus(const Expr& term) const;
  // Each event counts `factor` times or, if it is weighted, has its weight scaled.
  absl::StatusOr<Likelihood> Times(double factor) const;
  // Fixes parameters at these values. The models are compiled anew, so that what only events and
  // fixed parameters decide is computed once.
  absl::StatusOr<Likelihood> Fix(const NamedValues& values) const;

  // The same likelihood, holding its datasets. That of a FitResult does not, so once every other
  // handle has gone, each call on it sends them again.
  Likelihood Held() const;

  // Those of all its parts, by first appearance. They give the order of every point and gradient.
  const ParameterList& parameters() const;
  // That of the first model or expression. In a sum it may have only some of the parameters.
  const Kernel& kernel() const;

  // One request if one server has all the events.
  absl::StatusOr<LikelihoodValue> Evaluate(const Point& point,
                                           const EvaluateOptions& options = {}) const;
  absl::StatusOr<std::vector<LikelihoodValue>> EvaluateMany(
      const std::vector<Point>& points, const EvaluateOptions& options = {}) const;

  // What the server stores, lifts and factorises in each sum of one sample, counted from zero.
  absl::StatusOr<LikelihoodExplanation> Explain(Derivatives derivatives = Derivatives::kGradient,
                                                const ExplainOptions& options = {},
                                                size_t sample = 0) const;

 private:
  friend struct internal::Access;
  explicit Likelihood(std::shared_ptr<const internal::LikelihoodParts> parts)
      : parts_(std::move(parts)) {}

  std::shared_ptr<const internal::LikelihoodParts> parts_;
};

}  // namespace gradwire
