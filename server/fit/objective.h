// A likelihood's value and derivatives, put together from sums.

#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "server/fit/likelihood.h"
#include "server/fit/matrix.h"
#include "server/fit/sums.h"

namespace gradwire::fit {

// Which datasets a bootstrap sample varies.
struct Resampling {
  uint64_t key;
  bool data, simulation;
};

// A likelihood with all settled but its free parameters. Points of one objective share their sums.
struct Objective {
  const Likelihood* likelihood;
  Vector fixed;
  std::optional<Resampling> resampling;
};

enum class Want {
  kValue,
  kGradient,
  kFaults,         // The gradient, and why the point is invalid if it is.
  kSplitGradient,  // The gradient, and Local::plain_gradient.
  kGaussNewton,    // The Hessian, less the residuals' own curvature in a sum of squares.
  kHessian,        //
  kHessianFaults,  // The same, and why the point is invalid if it is.
  kExactHessian,   // The same, but refused rather than taken from differences.
  kConstraints,    // The Hessian of the parts that have no data.
  kVerdict,        // The Hessian, and all else that is needed to judge a minimum.
  kSurvey,         // That, and what a Hessian costs.
  kNoise,          // The gradient, and an Audit with only its noise and its size.
  kAudit,          // A whole Audit. The value and the gradient may lack some parts.
};

// Why a point is invalid.
struct Fault {
  std::string message;
  InvalidRows rows;      // If events are at fault.
  uint32_t dataset = 0;  // Theirs.
};

// The point is in a spike of one part: see spikes.h.
struct Spike {
  uint32_t part;
  Vector at, beside;  // The arguments of that part's kernel.
};

// What the simulations say of a point. It needs a likelihood that has been inspected.
struct Audit {
  Matrix noise;                       // As noise.h says. Empty if no simulation is random.
  double effective_size = kInfinity;  // The least (sum of w f)^2 / sum of (w f)^2 of any that is.
  std::string negative_density;       // Where there is one.
};

// What a fit needs, beside the Hessian, to judge a minimum and give its errors.
struct Evidence {
  // They add up to the variance of the gradient between experiments: the scatter of the scores of
  // the parts that take the sandwich, and the Hessian of the rest. Both are empty if none does.
  Matrix scatter, plain_hessian;
  double unit = 1;    // The change in value that counts as 1 would with no weights.
  double events = 0;  // The effective size of the data.
  std::optional<Spike> spike;
  double hessian_cost = 0;  // In gradients. Only for Want::kSurvey.
};

// What is known at one point. Whatever was not wanted is empty.
struct Local {
  bool valid() const { return value < kInfinity; }

  Vector point;
  double value = kInfinity;  // Also if a derivative is not finite.
  Vector gradient;
  Vector plain_gradient;  // Of the parts that do not take the sandwich.
  Matrix hessian;
  bool exact = true;  // False if the Hessian is from differences.
  std::optional<Evidence> evidence;
  std::vector<Fault> faults;  // The main cause first. Only if they were looked for.
  std::optional<Audit> audit;
};

struct Query {
  bool wants_faults() const {
    return find_faults || want == Want::kFaults || want == Want::kHessianFaults;
  }

  const Objective* objective;
  Want want;
  bool find_faults = false;
  std::vector<Local*> points;  // Each has its `point`, and is given the rest.

  absl::Status refusal;  // Set in place of the answers, if a sum is refused for good.
};

int OrderOf(Want want);

// Answers them all in one round of sums, and one more for each level of integrals. An audit takes
// more, as does a point at which the densities leave the range of a double.
absl::Status Evaluate(Sums& sums, std::span<Query> queries);

// Roughly the memory that Evaluate takes for one query, its answers included.
double BytesToEvaluate(const Likelihood& likelihood, int order, double points);
// What an audit adds to that, whatever the points.
double BytesToAudit(const Likelihood& likelihood);

}  // namespace gradwire::fit
