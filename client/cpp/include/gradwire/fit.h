// Fits, which run whole in the server. docs/reference/fits.md explains the statuses and the errors.
//
// A fit depends on its likelihood, its start and its seed alone. Its bits are the same alone or
// among others, on any number of replicas, after a restart, and from Python.

#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "gradwire/likelihood.h"

namespace gradwire {

struct FitProgress {
  uint64_t finished = 0;  // How many of the call's fits have ended.
  uint64_t steps = 0;     // At how many points they have asked for their likelihoods.
};

// It is called about ten times a second or more often, by one thread at a time, which on replicas
// may not be the caller's. If it returns false, the servers stop and the call fails with CANCELLED.
// It must not throw.
using OnProgress = std::function<bool(const FitProgress&)>;

// The numbers are those of the wire.
enum class FitStatus : int {
  kMinimum = 1,  // A minimum that determines every parameter.
  kSingular,     // A minimum with flat directions.
  kSpike,        // The intensity is near 0 for an event of negative weight.
  kUnconverged,  // No minimum was reached.
  kInvalid,      // The start is invalid, or the Hessian at the end is.
  kFailed,       // A server refused the fit. Only FitMany gives this.
  kImpossible,   // The density is negative on the simulation, or the data lie beyond it.
  kUndercut,     // A minimum of FitMany above a start that reached none. It is not on the wire.
};

// The word that Python has for it, such as "minimum".
const char* ToString(FitStatus status);

// As an option, kNone chooses by the weights, and refuses those that could be counts. kHessian
// takes them for counts, and kSandwich for the weights of single events.
enum class ErrorMethod : int { kNone, kHessian, kSandwich };

// What the errors hold of the simulation's noise. The numbers are those of the wire.
enum class Simulation : int {
  kNone,
  kRandom,   // It is included.
  kExact,    // It is a grid or a quadrature rule, which has none.
  kMixed,    // There are some of each kind.
  kLeftOut,  // As for a minimum of FitMany that is far above the best.
};

struct Estimate {
  double value = 0, error = 0;
};

// What propagating errors needs, even where some parameters have none. Each matrix is row after
// row, with a column for each free parameter.
struct Spread {
  std::vector<double> covariance;         // Finite: it leaves out flat directions and bounds.
  std::vector<double> flat_directions;    // A row for each.
  std::vector<double> hessian_variances;  // The diagonal of the inverse Hessian.
  std::vector<double> steps_off_bounds;   // For each parameter at a bound, about one error inward.
  double unit = 1;  // The change in the objective that counts as 1 would with no weights.
  std::vector<double> profile_scales;  // Each parameter's Profile::scale. Empty if all are 1.
};

// Where a fit ended. Its lists are in the order of `likelihood.parameters().names()`.
struct FitResult {
  // Whether this is a minimum at which the data determine every parameter.
  bool valid() const { return status == FitStatus::kMinimum; }
  // Whether this is a minimum, perhaps with flat directions.
  bool converged() const {
    return valid() || status == FitStatus::kSingular || status == FitStatus::kUndercut;
  }
  // The value and error of a free parameter.
  absl::StatusOr<Estimate> Find(const std::string& name) const;

  Likelihood likelihood;  // It holds no dataset: see Likelihood::Held.
  FitStatus status = FitStatus::kFailed;
  double objective = 0;  // The likelihood's value. NaN if the fit failed.
  Point values;
  NamedValues fixed;  // What the fixed parameters were held at.
  ErrorMethod error_method = ErrorMethod::kNone;
  // NaN for a parameter that is undetermined or at a bound, and for all if the method is kNone.
  std::vector<double> errors;
  std::vector<double> data_errors;  // The same, without the simulation's noise.
  Simulation simulation = Simulation::kNone;
  // Row after row, with NaN for those parameters. It and `spread` are empty if the method is kNone.
  std::vector<double> covariance;
  Spread spread;
  std::vector<std::string> undetermined;    // The parameters that a flat direction moves.
  std::optional<double> effective_mc_size;  // Of the smallest simulation, weighted by the fit.
  std::vector<std::string> notes;           // Every reason to distrust the values or the errors.
  absl::Status failure;                     // The refusal, with kFailed.
  uint32_t steps = 0;                       // At how many points it asked for the likelihood.
  ErrorMethod errors_asked = ErrorMethod::kNone;  // The option that the fit was given.
};

struct FitOptions {
  // Absent means the start values. ParameterList::PointWith makes one by name.
  std::optional<Point> start;
  // Values for fixed parameters, in place of the likelihood's.
  NamedValues fixed;
  ErrorMethod errors = ErrorMethod::kNone;
  OnProgress on_progress;
};

// Minimises, and finds the errors. It fails if the start is invalid or a server refuses the fit.
// Any other end is a result, so read its status and its notes.
absl::StatusOr<FitResult> Fit(const Likelihood& likelihood, const FitOptions& options = {});

// What a bootstrap varies: the data with the constraints' means, the simulations, or both.
enum class Resample : int { kData, kMc, kBoth };

struct FitManyOptions {
  // One fit begins at the start values, and the others at random points.
  uint32_t starts = 1;
  // The starts themselves, in place of a count.
  std::vector<Point> start_points;
  // How many bootstrap samples to fit, each from the best fit.
  uint32_t bootstrap = 0;
  Resample resample = Resample::kData;
  // Decides the starts and the samples. Absent means a random one.
  std::optional<uint64_t> seed;
  // Values for fixed parameters, which every likelihood must have.
  NamedValues fixed;
  ErrorMethod errors = ErrorMethod::kNone;
  OnProgress on_progress;
};

// The fits of one likelihood.
struct FitSet {
  // The lowest of `results` that converged, or null.
  const FitResult* best() const;
  // The lowest fit at each distinct minimum, lowest first.
  std::vector<const FitResult*> solutions() const;

  std::vector<FitResult> results;            // One for each start.
  std::vector<FitResult> bootstrap_samples;  // With no errors. Empty if there is no best fit.
  // From the samples that converged, and row after row. NaN with fewer than two, and for a
  // parameter that is undetermined or stays at a bound. Both are empty if no bootstrap was asked
  // for.
  std::vector<double> bootstrap_covariance, bootstrap_errors;
  uint64_t seed = 0;  // It repeats a run that had none.
};

// A fit that a server refuses says so in its own result, and spoils no other. The call fails if its
// options are wrong, the servers stay away or the deadline passes.
absl::StatusOr<FitSet> FitMany(const Likelihood& likelihood, const FitManyOptions& options = {});
// A set for each likelihood. All must be of one client, and their fits run together.
absl::StatusOr<std::vector<FitSet>> FitMany(const std::vector<Likelihood>& likelihoods,
                                            const FitManyOptions& options = {});

}  // namespace gradwire
