#include "server/fit/roughness.h"

#include <algorithm>

namespace gradwire::fit {
namespace {

using ir::Op;

bool IsEvenPower(const ir::Kernel& kernel, const ir::Value& value) {
  if (value.op == Op::kIntegerPower) return std::get<ir::Exponent>(value.attribute).value % 2 == 0;
  if (value.op == Op::kPow) {
    const auto* exponent = std::get_if<double>(&kernel.values()[value.operands[1]].attribute);
    return exponent != nullptr && *exponent == 2;
  }
  return value.op == Op::kNormSqr;
}

Roughness Of(const ir::Value& value) {
  const ir::KindRule rule = ir::Info(value.op).rule;
  if (rule == ir::KindRule::kOrder || rule == ir::KindRule::kToInt || value.op == Op::kFloor ||
      value.op == Op::kAbs || value.op == Op::kMin || value.op == Op::kMax) {
    return Roughness::kBranching;
  }
  // A complex root has a cusp wherever an event meets a threshold.
  const bool is_root = value.op == Op::kSqrt || value.op == Op::kPow;
  if (is_root && value.kind.is_complex() && value.value_class == ir::ValueClass::kEvent) {
    return Roughness::kBranching;
  }
  const bool has_cut = value.op == Op::kArg || value.op == Op::kAtan2;
  return has_cut || is_root ? Roughness::kUnderRoot : Roughness::kSmooth;
}

// Raises the roughness of the variables that the kernel reads. `of_root` is that of its own result.
void Spread(const Binding& binding, Roughness of_root, std::vector<Roughness>& variables,
            bool of_events_only = false) {
  const ir::Kernel& kernel = *binding.kernel.kernel;
  std::vector<Roughness> feeds(kernel.values().size());
  // The square of a magnitude is smooth.
  std::vector<bool> read_unsquared(feeds.size());
  feeds[kernel.root()] = of_root;
  read_unsquared[kernel.root()] = true;
  for (size_t id = feeds.size(); id-- > 0;) {
    const ir::Value& value = kernel.values()[id];
    const bool squares = IsEvenPower(kernel, value);
    const bool smooth = squares || (value.op == Op::kAbs && !read_unsquared[id]) ||
                        (of_events_only && value.value_class != ir::ValueClass::kEvent);
    const Roughness passed = smooth ? feeds[id] : std::max(feeds[id], Of(value));
    for (const ir::ValueId operand : value.operands) {
      feeds[operand] = std::max(feeds[operand], passed);
      if (!squares) read_unsquared[operand] = true;
    }
    if (value.op != Op::kParameter) continue;
    const ir::Parameter& parameter = kernel.parameters()[value.index()];
    if (parameter.fixed || binding.free[parameter.position] >= variables.size()) continue;
    Roughness& own = variables[binding.free[parameter.position]];
    own = std::max(own, passed);
  }
}

}  // namespace

std::vector<Roughness> FindRoughness(const Likelihood& likelihood) {
  std::vector<Roughness> variables(likelihood.varying_count());
  for (const Part& part : likelihood.parts) Spread(part.binding, Roughness::kSmooth, variables);
  for (size_t k = likelihood.integrals.size(); k-- > 0;) {
    Spread(likelihood.integrals[k].binding, variables[likelihood.free_count() + k], variables);
  }
  variables.resize(likelihood.free_count());
  return variables;
}

std::vector<bool> FindRippling(const Likelihood& likelihood) {
  std::vector<Roughness> variables(likelihood.free_count());
  for (const Part& part : likelihood.parts) {
    Spread(part.binding, Roughness::kSmooth, variables, /*of_events_only=*/true);
  }
  for (const auto& [binding, dataset] : likelihood.integrals) {
    if (likelihood.datasets[dataset].said_exact.value_or(false)) continue;
    Spread(binding, Roughness::kSmooth, variables, /*of_events_only=*/true);
  }
  std::vector<bool> rippling;
  rippling.reserve(variables.size());
  for (const Roughness each : variables) rippling.push_back(each == Roughness::kBranching);
  return rippling;
}

}  // namespace gradwire::fit
