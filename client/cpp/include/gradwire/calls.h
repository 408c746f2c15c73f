// What calls take and return. Options and results gain fields over time, always at the end.

#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "gradwire/columns.h"
#include "gradwire/parameters.h"

namespace gradwire {

// Each includes those before it. Only a sum of a scalar model has a Hessian.
// The numbers are those of the wire.
enum class Derivatives : int { kNone = 0, kGradient, kHessian };

// What each event adds to a sum, with w its weight and f the kernel's root: w f, w log f, or
// w f^2 / 2. The numbers are those of the wire.
enum class Summand : int { kValue = 0, kLog, kHalfSquare };

// One way to run a kernel. Each has machine code of its own.
struct Use {
  std::optional<Summand> summand;  // Set for sums, and absent for per-event results.
  Derivatives derivatives = Derivatives::kNone;
};

struct EvaluateOptions {
  Derivatives derivatives = Derivatives::kNone;
  // Values for fixed parameters, in place of the model's.
  NamedValues fixed;
};

struct SumOptions {
  Summand summand = Summand::kValue;
  Derivatives derivatives = Derivatives::kNone;
  // Values for fixed parameters, in place of the model's.
  NamedValues fixed;
  // Asks for Moments. They imply the gradient, which must be real.
  bool moments = false;
  // Multiplies each weight by a Poisson count of mean 1, which depends on this and the event's row
  // alone. Uploads that must vary independently need different seeds.
  std::optional<uint64_t> bootstrap_seed;
  // Leaves PointSum::invalid empty, which is far quicker at an invalid point. An invalid event
  // still makes the sum, or a derivative, infinite or NaN.
  bool skip_invalid_search = false;
};

// The events whose result or requested derivative is not finite. They are never dropped.
struct InvalidEvents {
  uint64_t count = 0;
  uint64_t first_row = 0;  // As uploaded, even in a selection. Means nothing if there are none.
};

// Consecutive events at one point. What does not apply to the kernel or the call is empty.
struct Evaluation {
  uint64_t first_row = 0;
  uint64_t row_count = 0;
  // The root's real and imaginary parts, one for each event.
  std::vector<double> values, values_imag;
  // Event after event, one derivative for each free parameter.
  std::vector<double> gradients, gradients_imag;
  // A cache kernel's outputs, of double, std::complex<double>, int64_t or bool.
  Columns outputs;
  InvalidEvents invalid;
};

// What a weighted fit needs for its errors. With w an event's weight, g is the gradient of its term
// without that weight: of f, or of log f.
struct Moments {
  double weight_squares = 0;     // The sum of w^2.
  std::vector<double> gradient;  // The sum of w^2 g.
  std::vector<double> outer;     // The sum of w^2 g g^T, row after row, and exactly symmetric.
};

// A sum at one point. It can overflow with no event invalid, so check that it is finite too.
struct PointSum {
  double value = 0, value_imag = 0;
  std::vector<double> gradient, gradient_imag;
  // If the matrices were large enough to come in pieces, the count is that of the worst piece.
  InvalidEvents invalid;
  // Row after row, and exactly symmetric.
  std::vector<double> hessian, hessian_imag;
  std::optional<Moments> moments;
  double weight_sum = 0;  // Of the dataset, after any bootstrap.
};

}  // namespace gradwire
