#include "server/fit/wide.h"

#include <algorithm>
#include <cmath>
#include <string>
#include <utility>
#include <vector>

#include "gradwire/status_macros.h"
#include "server/fit/likelihood_sums.h"
#include "server/fit/wide_kernel.h"

namespace gradwire::fit {
namespace {

using ir::Op;

// An offset is found from the mean of |f|^(1 / T), which is within T ln(events) of ln max |f|. Each
// T is as much smaller than the last as keeps that mean in range.
constexpr double kFirstT = 30, kLastT = 1.5, kCooling = 20, kHeating = 400, kMostT = 1e15;

// What a rewritten kernel gives, with f the root of the original and c its offset.
enum class Output : char {
  kValue = 'v',      // f / exp(c)
  kLogarithm = 'l',  // ln f - c
  kSoftened = 's',   // (|f| / exp(c))^(1 / T)
};

// Which integrals have offsets, and whether each of a kernel's parameters is one of those.
class Shifts {
 public:
  explicit Shifts(const Likelihood& likelihood) : likelihood_(likelihood) {
    for (const Integral& integral : likelihood.integrals) {
      integrals_.push_back(RootHasShift(integral.binding));
    }
  }

  bool OfIntegral(size_t k) const { return integrals_[k]; }

  std::vector<bool> OfParameters(const Binding& binding) const {
    std::vector<bool> shifted;
    for (const ir::Parameter& parameter : binding.kernel.kernel->parameters()) {
      const size_t k = likelihood_.VariableOf(binding, parameter) - likelihood_.free_count();
      shifted.push_back(k < integrals_.size() && integrals_[k]);
    }
    return shifted;
  }

  bool RootHasShift(const Binding& binding) const {
    const ir::Kernel& kernel = *binding.kernel.kernel;
    return FindShifts(kernel, OfParameters(binding))[kernel.root()];
  }

 private:
  const Likelihood& likelihood_;
  std::vector<bool> integrals_;
};

// The offsets follow the likelihood's own fixed parameters: one for each integral, one for each
// part, and then 1 / T.
class Widening {
 public:
  Widening(Sums& sums, const Objective& objective, const Vector& point, WideObjective& wide)
      : sums_(sums),
        plain_(*objective.likelihood),
        shifts_(plain_),
        wide_(wide),
        first_offset_(objective.fixed.size()),
        local_{.point = point},
        query_{.objective = &wide.objective, .want = Want::kValue, .points = {&local_}},
        taken_(query_) {
    wide.objective.fixed.resize(first_offset_ + plain_.integrals.size() + plain_.parts.size() + 1);
  }

  absl::Status Run() {
    for (size_t k = 0; k < plain_.integrals.size(); ++k) {
      const Integral& integral = plain_.integrals[k];
      Binding& binding = wide_.likelihood.integrals[k].binding;
      GW_ASSIGN_OR_RETURN(binding, Rewritten(integral.binding, Output::kValue, k));
      if (shifts_.OfIntegral(k))
        GW_RETURN_IF_ERROR(FindOffset(integral.binding, integral.dataset, k));
      taken_.integrals[k] = taken_.Bind(binding, integral.dataset, 0);
      GW_RETURN_IF_ERROR(sums_.TakeOne(taken_.integrals[k]));
    }
    for (size_t p = 0; p < plain_.parts.size(); ++p) {
      GW_RETURN_IF_ERROR(
          Rewrite(plain_.parts[p], plain_.integrals.size() + p, wide_.likelihood.parts[p]));
    }
    return absl::OkStatus();
  }

 private:
  absl::Status Rewrite(const Part& part, size_t offset, Part& wide) {
    if (part.binding.kernel.kernel->form() != ir::Form::kScalar) return absl::OkStatus();
    wide.gives_logarithm = part.data && !part.is_least_squares();
    const Output output = wide.gives_logarithm ? Output::kLogarithm : Output::kValue;
    GW_ASSIGN_OR_RETURN(wide.binding, Rewritten(part.binding, output, offset));
    if (!part.simulation) return absl::OkStatus();
    GW_ASSIGN_OR_RETURN(wide.over_simulation, Rewritten(part.binding, Output::kValue, offset));
    // A yield is needed as it is.
    if (part.form == v1::PART_FORM_EXTENDED) return absl::OkStatus();
    return FindOffset(part.binding, *part.simulation, offset);
  }

  uint32_t VariableOfOffset(size_t offset) const {
    return plain_.varying_count() + first_offset_ + offset;
  }

  // The new arguments are free ones, so that no stored column depends on them.
  absl::StatusOr<Binding> Rewritten(const Binding& binding, Output output, size_t offset) {
    const ir::Kernel& kernel = *binding.kernel.kernel;
    const std::vector<bool> shifted = shifts_.OfParameters(binding);
    Binding rewritten = binding;
    rewritten.made = true;
    std::string key = "wide/" + binding.kernel.id + static_cast<char>(output);
    for (size_t k = 0; k < shifted.size(); ++k) {
      key += shifted[k] ? '1' : '0';
      if (!shifted[k]) continue;
      const uint32_t variable = plain_.VariableOf(binding, kernel.parameters()[k]);
      rewritten.free.push_back(VariableOfOffset(variable - plain_.free_count()));
    }
    rewritten.free.push_back(VariableOfOffset(offset));
    if (output == Output::kSoftened) {
      rewritten.free.push_back(VariableOfOffset(plain_.integrals.size() + plain_.parts.size()));
    }
    GW_ASSIGN_OR_RETURN(rewritten.kernel, sums_.Made(key, [&](KernelWriter& writer) {
      return Write(writer, kernel, shifted, output);
    }));
    return rewritten;
  }

  static ir::ValueId Write(KernelWriter& writer, const ir::Kernel& kernel,
                           const std::vector<bool>& shifted, Output output) {
    std::vector<WideValue> parameters;
    for (const ir::ValueId id : writer.ParametersOf(kernel)) parameters.push_back({id});
    for (size_t k = 0; k < shifted.size(); ++k) {
      if (shifted[k]) parameters[k].shift = writer.Parameter(/*fixed=*/false);
    }
    const ir::ValueId offset = writer.Parameter(/*fixed=*/false);
    const WideValue root = CopyWide(writer, kernel, parameters);
    const ir::ValueId shift = writer.Push(Op::kSub, {root.shift.value_or(writer.Real(0)), offset});
    if (output == Output::kLogarithm) {
      return writer.Push(Op::kAdd, {writer.Push(Op::kLog, {root.mantissa}), shift});
    }
    if (output == Output::kSoftened) {
      const ir::ValueId logarithm = LogMagnitude(writer, {root.mantissa, shift});
      return writer.Push(Op::kExp, {writer.Push(Op::kMul, {logarithm, writer.Parameter(false)})});
    }
    // An event that a cut has set to 0 may have any shift.
    constexpr double kMostExponent = 700;
    const ir::ValueId zero = writer.Push(Op::kEqual, {root.mantissa, writer.Real(0)});
    const ir::ValueId capped = writer.Push(Op::kMin, {shift, writer.Real(kMostExponent)});
    const ir::ValueId exponent = writer.Push(Op::kWhere, {zero, capped, shift});
    return writer.Push(Op::kMul, {root.mantissa, writer.Push(Op::kExp, {exponent})});
  }

  absl::Status FindOffset(const Binding& binding, uint32_t dataset, size_t offset) {
    GW_ASSIGN_OR_RETURN(const Binding softened, Rewritten(binding, Output::kSoftened, offset));
    Vector& fixed = wide_.objective.fixed;
    bool found = false;
    double t = kFirstT;
    while (t >= kLastT && t < kMostT) {
      fixed.back() = 1 / t;
      Sum sum = taken_.Bind(softened, dataset, 0);
      sum.weighting = runtime::Weighting::kRoot;  // No weight may be negative.
      GW_RETURN_IF_ERROR(sums_.TakeOne(sum));
      const double step = t * std::log(sum.totals.values[0] / sum.totals.weight_sum);
      if (std::isnan(step) || (found && std::isinf(step))) break;
      found = std::isfinite(step);
      if (found) fixed[first_offset_ + offset] += step;
      t = found ? t / kCooling : t * kHeating;
    }
    return absl::OkStatus();
  }

  Sums& sums_;
  const Likelihood& plain_;
  const Shifts shifts_;
  WideObjective& wide_;
  const size_t first_offset_;
  Local local_;
  Query query_;
  LikelihoodSums taken_;
};

}  // namespace

bool CanWiden(const Likelihood& likelihood) {
  const auto is_scalar = [](const Binding& binding) {
    return binding.kernel.kernel->form() == ir::Form::kScalar;
  };
  const auto reads_given = [&](const Part& part) {
    return !is_scalar(part.binding) && part.binding.depth > 0;
  };
  if (!std::ranges::all_of(likelihood.integrals, is_scalar, &Integral::binding) ||
      std::ranges::any_of(likelihood.parts, reads_given)) {
    return false;
  }
  const Shifts shifts(likelihood);
  for (size_t k = 0; k < likelihood.integrals.size(); ++k) {
    if (shifts.OfIntegral(k)) return true;
  }
  return std::ranges::any_of(likelihood.parts, [&](const Part& part) {
    return part.data && !part.is_least_squares() && is_scalar(part.binding) &&
           shifts.RootHasShift(part.binding);
  });
}

absl::StatusOr<std::unique_ptr<WideObjective>> Widen(Sums& sums, const Objective& objective,
                                                     const Vector& point) {
  auto wide = std::make_unique<WideObjective>(WideObjective{*objective.likelihood, objective});
  wide->objective.likelihood = &wide->likelihood;
  GW_RETURN_IF_ERROR(Widening(sums, objective, point, *wide).Run());
  return wide;
}

}  // namespace gradwire::fit
