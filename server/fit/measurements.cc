#include "server/fit/measurements.h"

#include <algorithm>
#include <cmath>
#include <set>
#include <utility>

#include "absl/strings/str_cat.h"
#include "gradwire/status_macros.h"

namespace gradwire::fit {
namespace {

using ir::Op;
using ir::ValueId;

constexpr double kSame = 1e-9;  // Of a derivative.

struct ScaledValue {
  ValueId id;
  double factor;
};

// The addends of a kernel's root.
struct Terms {
  std::vector<ScaledValue> pulls;  // Each is squared.
  std::vector<ValueId> means;      // Each has its logarithm taken.
  std::vector<ScaledValue> recounted, others;
};

class Splitter {
 public:
  Splitter(const Likelihood& likelihood, const Binding& binding)
      : likelihood_(likelihood), binding_(binding), kernel_(*binding.kernel.kernel) {}

  // A mean that is found once is taken whole when it is met as an addend.
  Terms Split() const {
    const std::vector<ValueId> means = Split({}).means;
    return Split({means.begin(), means.end()});
  }

 private:
  const double* Constant(ValueId id) const {
    return std::get_if<double>(&kernel_.values()[id].attribute);
  }

  bool IsSquare(const ir::Value& value) const {
    if (value.op == Op::kIntegerPower) return std::get<ir::Exponent>(value.attribute).value == 2;
    if (value.operands.size() != 2) return false;
    const double* exponent = Constant(value.operands[1]);
    if (value.op == Op::kPow) return exponent != nullptr && *exponent == 2;
    return value.op == Op::kMul && value.operands[0] == value.operands[1];
  }

  bool IsRecounted(const ir::Value& value) const {
    if (value.op != Op::kParameter) return false;
    const size_t k = likelihood_.VariableOf(binding_, kernel_.parameters()[value.index()]) -
                     likelihood_.free_count();
    return k < likelihood_.integrals.size() &&
           std::ranges::count(likelihood_.recounts, likelihood_.integrals[k].dataset,
                              &Recount::dataset) > 0;
  }

  // The term n ln(m / n) differs from n ln m by a constant.
  ValueId MeanUnder(const ir::Value& logarithm, double count) const {
    const ir::Value& operand = kernel_.values()[logarithm.operands[0]];
    const double* divisor = operand.op == Op::kDiv ? Constant(operand.operands[1]) : nullptr;
    return divisor != nullptr && *divisor == count ? operand.operands[0] : logarithm.operands[0];
  }

  // Empty unless the value is a sum of others, or a multiple of one.
  std::vector<ScaledValue> Addends(const ir::Value& value, double factor) const {
    const std::vector<ValueId>& operands = value.operands;
    std::vector<ScaledValue> addends;
    if (value.op == Op::kNeg) return {{operands[0], -factor}};
    if (value.op == Op::kSub) return {{operands[0], factor}, {operands[1], -factor}};
    if (value.op == Op::kDiv && Constant(operands[1]) != nullptr) {
      return {{operands[0], factor / *Constant(operands[1])}};
    }
    if (value.op != Op::kAdd && value.op != Op::kMul) return {};
    for (const ValueId operand : operands) {
      if (value.op == Op::kMul && Constant(operand) != nullptr) {
        factor *= *Constant(operand);
      } else {
        addends.push_back({operand});
      }
    }
    for (ScaledValue& addend : addends) addend.factor = factor;
    return value.op == Op::kAdd || addends.size() == 1 ? addends : std::vector<ScaledValue>();
  }

  Terms Split(const std::set<ValueId>& whole) const {
    Terms terms;
    std::vector<ScaledValue> waiting = {{kernel_.root(), 1}};
    // Sums that share their terms have more paths than could be walked.
    for (size_t left = 16 * kernel_.values().size(); !waiting.empty();) {
      const ScaledValue term = waiting.back();
      waiting.pop_back();
      const ir::Value& value = kernel_.values()[term.id];
      const bool may_split = !whole.contains(term.id);
      const std::vector<ScaledValue> addends = Addends(value, term.factor);
      if (may_split && IsSquare(value) && term.factor > 0) {
        terms.pulls.push_back({value.operands[0], term.factor});
      } else if (may_split && value.op == Op::kLog && term.factor <= 0) {
        terms.means.push_back(MeanUnder(value, -term.factor));
      } else if (may_split && !addends.empty() && addends.size() < left) {
        left -= addends.size();
        waiting.insert(waiting.end(), addends.rbegin(), addends.rend());
      } else {
        (IsRecounted(value) && term.factor == 1 ? terms.recounted : terms.others).push_back(term);
      }
    }
    return terms;
  }

  const Likelihood& likelihood_;
  const Binding& binding_;
  const ir::Kernel& kernel_;
};

ValueId AddUp(KernelWriter& writer, const std::vector<ValueId>& addends) {
  ValueId sum = writer.Real(0);
  for (const ValueId addend : addends) sum = writer.Push(Op::kAdd, {sum, addend});
  return sum;
}

void AddMultiples(KernelWriter& writer, const std::vector<ValueId>& copies,
                  const std::vector<ScaledValue>& terms, std::vector<ValueId>& addends) {
  for (const auto& [id, factor] : terms) {
    addends.push_back(writer.Push(Op::kMul, {writer.Real(factor), copies[id]}));
  }
}

// Its last free parameters multiply the rest of the part, and then each pull and each mean. So its
// gradient has their values.
ValueId WriteInquiry(KernelWriter& writer, const ir::Kernel& kernel, const Terms& terms) {
  const std::vector<ValueId> copies = writer.CopyAll(kernel, writer.ParametersOf(kernel));
  std::vector<ValueId> others;
  AddMultiples(writer, copies, terms.others, others);
  std::vector<ValueId> addends = {AddUp(writer, others)};
  for (const ScaledValue& pull : terms.pulls) addends.push_back(copies[pull.id]);
  for (const ValueId mean : terms.means) addends.push_back(copies[mean]);
  for (ValueId& addend : addends) addend = writer.Push(Op::kMul, {writer.Parameter(false), addend});
  return AddUp(writer, addends);
}

ValueId WriteRemeasured(KernelWriter& writer, const ir::Kernel& kernel, const Terms& terms) {
  const std::vector<ValueId> copies = writer.CopyAll(kernel, writer.ParametersOf(kernel));
  std::vector<ValueId> addends;
  AddMultiples(writer, copies, terms.recounted, addends);
  for (const auto& [id, factor] : terms.pulls) {
    const ValueId pull = writer.Push(Op::kSub, {copies[id], writer.Parameter(true)});
    addends.push_back(writer.Push(Op::kMul, {writer.Real(factor), pull, pull}));
  }
  const ValueId zero = writer.Real(0), invalid = writer.Real(kNaN);
  for (const ValueId id : terms.means) {
    const ValueId mean = copies[id], count = writer.Parameter(true);
    const ValueId logarithm = writer.Push(Op::kLog, {writer.Push(Op::kDiv, {mean, count})});
    const ValueId of_some = writer.Push(Op::kSub, {writer.Push(Op::kSub, {mean, count}),
                                                   writer.Push(Op::kMul, {count, logarithm})});
    const ValueId of_none =
        writer.Push(Op::kWhere, {writer.Push(Op::kLess, {mean, zero}), invalid, mean});
    addends.push_back(
        writer.Push(Op::kWhere, {writer.Push(Op::kGreater, {count, zero}), of_some, of_none}));
  }
  return AddUp(writer, addends);
}

// The made kernels depend on which of the part's arguments are integrals over counts.
std::string KeyOf(const Binding& binding, const Terms& terms) {
  std::string key = binding.kernel.id;
  for (const ScaledValue& term : terms.recounted) absl::StrAppend(&key, "/", term.id);
  return key;
}

}  // namespace

double Measurement::Observe(RandomStream* random) const {
  if (random == nullptr) return expected;
  return sigma > 0 ? expected + sigma * random->Normal() : random->Poisson(expected);
}

absl::StatusOr<Remeasured> Remeasure(Sums& sums, const Likelihood& likelihood,
                                     const LikelihoodSums& integrals, const Part& part) {
  const ir::Kernel& kernel = *part.binding.kernel.kernel;
  const Terms terms = Splitter(likelihood, part.binding).Split();
  const std::string key = KeyOf(part.binding, terms);
  GW_ASSIGN_OR_RETURN(const runtime::KnownKernel inquiry,
                      sums.Made("inquiry/" + key, [&](KernelWriter& writer) {
                        return WriteInquiry(writer, kernel, terms);
                      }));

  // The first point has the rest of the part, and the second the sum of the means. They must have
  // the same gradient.
  Sum sum = integrals.Bind(part.binding, std::nullopt, 1);
  const size_t side = sum.side(), first_mean = side + 1 + terms.pulls.size();
  Matrix points(2, first_mean + terms.means.size());
  for (size_t k = 0; k < 2; ++k) std::ranges::copy(sum.points[0], points[k].begin());
  points[0][side] = 1;
  std::ranges::fill(points[1].subspan(first_mean), 1);
  sum.kernel = &inquiry;
  sum.points = std::move(points);
  GW_RETURN_IF_ERROR(sums.TakeOne(sum));
  const Matrix& found = sum.totals.gradients;
  if (!AllFinite(found.entries)) {
    return absl::InvalidArgumentError("an added term is not finite at the true point");
  }
  for (size_t k = 0; k < side; ++k) {
    const bool varies = part.binding.free[k] < likelihood.varying_count();
    if (!varies || std::abs(found[0][k] - found[1][k]) <= kSame * std::abs(found[1][k])) continue;
    return absl::InvalidArgumentError(
        "an added term cannot be measured anew: it must be a gw.constraint, or a Poisson term that "
        "is written as mean - n * log(mean), also if n is 0");
  }

  Remeasured remeasured;
  for (size_t k = side + 1; k < found.columns; ++k) {
    const double expected = found[0][k];
    if (k < first_mean) {
      const double factor = terms.pulls[k - side - 1].factor;
      remeasured.measurements.push_back({expected, 1 / std::sqrt(2 * factor)});
    } else if (expected >= 0 && expected < RandomStream::kMostCount) {
      remeasured.measurements.push_back({expected, 0});
    } else {
      return absl::InvalidArgumentError(
          absl::StrCat("a Poisson term expects ", expected, " events at the true point"));
    }
  }
  GW_ASSIGN_OR_RETURN(remeasured.kernel, sums.Made("remeasured/" + key, [&](KernelWriter& writer) {
    return WriteRemeasured(writer, kernel, terms);
  }));
  return remeasured;
}

}  // namespace gradwire::fit
