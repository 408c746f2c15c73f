// Experiments that the server generates and fits. docs/reference/toys.md says which likelihoods can
// have them.

#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "gradwire/fit.h"

namespace gradwire {

struct ToyOptions {
  // The true values of the free parameters, from which each fit starts too. By default they are the
  // start values.
  std::optional<Point> point;
  NamedValues fixed;  // Values for fixed parameters, in place of the likelihood's.
  std::optional<uint64_t> seed;
  OnProgress on_progress;
};

// Where one toy's fit ended. It has a value and an error for each free parameter.
struct Toy {
  bool valid() const { return status == FitStatus::kMinimum; }

  FitStatus status;
  double objective;
  Point values;
  std::vector<double> errors;  // NaN where there is none.
};

struct ToyStudy {
  // (value - truth) / error of one free parameter, and NaN for a toy that is not valid.
  std::vector<double> Pulls(size_t parameter) const;

  Point truth;
  std::vector<Toy> toys;        // All of them, also those that are not valid.
  uint64_t seed = 0;            // It repeats a study that had none.
  std::vector<double> periods;  // For each free parameter, or 0 if it is not periodic.
};

// A toy has as many events as the data, or a Poisson count of the yield if the likelihood is
// extended, and its own means for the constraints. A seed gives the toys that it does in Python.
absl::StatusOr<ToyStudy> Toys(const Likelihood& likelihood, uint32_t count,
                              const ToyOptions& options = {});

}  // namespace gradwire
