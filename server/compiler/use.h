// The ways to run a kernel. Each is compiled on its own.

#pragma once

#include <cmath>
#include <cstddef>

#include "gradwire/ir/kernel.h"

namespace gradwire::compiler {

enum class Reduction {
  kNone,              // A result for each event.
  kSum,               // The sum of weight * root.
  kSumOfLogs,         // The sum of weight * log(root).
  kSumOfHalfSquares,  // The sum of weight * root^2 / 2.
};

// What an event adds to a sum before its weight, given its root. `part` is the root itself if
// `index` is 0, and otherwise one of its first derivatives.
inline double SummandPart(Reduction reduction, double root, size_t index, double part) {
  if (reduction == Reduction::kSumOfLogs) return index == 0 ? std::log(root) : part / root;
  if (reduction == Reduction::kSumOfHalfSquares) return (index == 0 ? 0.5 : 1.0) * root * part;
  return part;
}

enum class Yield {
  kValue,
  kGradient,
  // The Hessian times a direction too. A point has the direction after its free values. But the
  // plan of a sum may give the whole Hessian instead, as plan.h says.
  kHessianProduct,

  // These two are sums of products, as products.h describes them.
  kMoments,  // One square block, of 1 and each event's gradient, under squared weights.
  kBasis,    // The blocks that a factorised sum reads in place of the events.
};

struct Use {
  Reduction reduction = Reduction::kNone;
  Yield yield = Yield::kValue;
  // Forbids the rewrites whose results are to be trusted only if they are finite.
  bool as_written = false;
  // For a kernel that reads no column: its one result is computed on the host, with no machine
  // code.
  bool interpreted = false;

  bool operator==(const Use&) const = default;
  bool is_sum() const { return reduction != Reduction::kNone; }
  bool gives_products() const { return yield >= Yield::kMoments; }
  int order() const { return yield == Yield::kHessianProduct ? 2 : yield == Yield::kGradient; }
};

// A result, whether of one event or of a sum, is a row of numbers: the parts of each output, then
// for each order the parts of the derivative for each free parameter. These count those runs.
inline size_t OutputParts(const ir::Kernel& kernel) {
  size_t parts = 0;
  for (const ir::Output& output : kernel.outputs()) parts += kernel.KindOf(output.value).parts();
  return parts;
}

inline size_t GradientParts(const ir::Kernel& kernel) {
  return kernel.free_count() * kernel.derivative_kind().parts();
}

inline size_t ResultParts(const ir::Kernel& kernel, Use use) {
  return OutputParts(kernel) + (use.order() > 0 ? use.order() * GradientParts(kernel) : 0);
}

}  // namespace gradwire::compiler
