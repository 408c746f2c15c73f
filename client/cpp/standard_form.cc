#include "client/cpp/standard_form.h"

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <variant>

#include "absl/container/flat_hash_map.h"
#include "gradwire/ir/builder.h"
#include "gradwire/status_macros.h"

namespace gradwire::internal {
namespace {

using ir::ValueId;

// The kernel has already passed its maker's limits, and does not grow here.
constexpr ir::Limits kNoLimits = {UINT64_MAX, UINT64_MAX, UINT64_MAX, UINT64_MAX,
                                  UINT64_MAX, UINT64_MAX, UINT64_MAX};

// Numbers are compared by their bits, since -0.0 == 0.0.
struct AppendBits {
  void operator()(std::monostate) const {}
  template <typename Plain>
  void operator()(const Plain& plain) const {
    key.append(reinterpret_cast<const char*>(&plain), sizeof(plain));
  }
  template <typename Plain>
  void operator()(const std::vector<Plain>& list) const {
    for (const Plain& plain : list) (*this)(plain);
  }

  std::string& key;
};

std::string KeyOf(const ir::Instruction& instruction) {
  std::string key;
  const AppendBits append{key};
  append(instruction.op);
  append(instruction.operands.size());
  append(instruction.operands);
  std::visit(append, instruction.attribute);
  return key;
}

class Copier {
 public:
  Copier(const ir::Kernel& kernel, ir::Builder& builder)
      : kernel_(kernel), builder_(builder), copies_(kernel.values().size()) {}

  // It has a stack of its own, so that a chain of any length can be copied.
  absl::StatusOr<ValueId> Copy(ValueId root) {
    std::vector<std::pair<ValueId, size_t>> stack;  // Each with its next operand.
    if (!copies_[root]) stack.emplace_back(root, 0);
    while (!stack.empty()) {
      auto& [id, next] = stack.back();
      const ir::Value& value = kernel_.values()[id];
      if (next == value.operands.size()) {
        GW_ASSIGN_OR_RETURN(copies_[id], Push(value));
        stack.pop_back();
      } else if (const ValueId operand = value.operands[next++]; !copies_[operand]) {
        stack.emplace_back(operand, 0);
      }
    }
    return *copies_[root];
  }

 private:
  absl::StatusOr<ValueId> Push(const ir::Value& value) {
    ir::Instruction instruction{value.op, value.operands, value.attribute};
    for (ValueId& operand : instruction.operands) operand = *copies_[operand];
    const auto [entry, is_new] = pushed_.try_emplace(KeyOf(instruction));
    if (is_new) {
      GW_ASSIGN_OR_RETURN(entry->second, builder_.Push(std::move(instruction)));
    }
    return entry->second;
  }

  const ir::Kernel& kernel_;
  ir::Builder& builder_;
  std::vector<std::optional<ValueId>> copies_;
  absl::flat_hash_map<std::string, ValueId> pushed_;
};

}  // namespace

absl::StatusOr<ir::Kernel> InStandardForm(const ir::Kernel& kernel,
                                          const std::vector<ParameterSettings>& settings) {
  ir::Builder builder(kNoLimits);
  for (const auto& [name, kind] : kernel.inputs()) {
    GW_RETURN_IF_ERROR(builder.DeclareInput(name, kind).status());
  }
  std::vector<ValueId> derivatives;
  for (size_t k = 0; k < settings.size(); ++k) {
    const ir::Parameter& parameter = kernel.parameters()[k];
    const bool fixed = parameter.fixed || settings[k].options.fixed;
    GW_RETURN_IF_ERROR(builder.DeclareParameter(parameter.name, fixed).status());
    if (!fixed && kernel.form() == ir::Form::kGradient) {
      derivatives.push_back(kernel.given_derivatives()[parameter.position]);
    }
  }
  Copier copier(kernel, builder);
  std::vector<ir::Output> outputs = kernel.outputs();
  for (ir::Output& output : outputs) {
    GW_ASSIGN_OR_RETURN(output.value, copier.Copy(output.value));
  }
  for (ValueId& derivative : derivatives) {
    GW_ASSIGN_OR_RETURN(derivative, copier.Copy(derivative));
  }
  if (kernel.form() == ir::Form::kCache) return builder.FinishCache(std::move(outputs));
  if (kernel.form() == ir::Form::kScalar) return builder.FinishScalar(outputs.front().value);
  return builder.FinishGradient(outputs.front().value, std::move(derivatives), kernel.component());
}

}  // namespace gradwire::internal
