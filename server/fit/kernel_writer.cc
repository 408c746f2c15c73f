#include "server/fit/kernel_writer.h"

#include <utility>

#include "absl/strings/str_cat.h"

namespace gradwire::fit {

using ir::Op;
using ir::ValueId;

ValueId KernelWriter::Push(Op op, std::vector<ValueId> operands, ir::Attribute attribute) {
  if (!failure_.ok()) return 0;
  const absl::StatusOr<ValueId> id = builder_.Push({op, std::move(operands), std::move(attribute)});
  failure_ = id.status();
  return id.value_or(0);
}

ValueId KernelWriter::Leaf(Op op, const absl::StatusOr<ir::Index>& index) {
  failure_.Update(index.status());
  return Push(op, {}, index.value_or(ir::Index{}));
}

ValueId KernelWriter::Parameter(bool fixed) {
  const std::string name = absl::StrCat("p", parameter_count_++);
  return Leaf(Op::kParameter, builder_.DeclareParameter(name, fixed));
}

std::vector<ValueId> KernelWriter::ParametersOf(const ir::Kernel& kernel) {
  std::vector<ValueId> parameters;
  parameters.reserve(kernel.parameters().size());
  for (const ir::Parameter& each : kernel.parameters()) parameters.push_back(Parameter(each.fixed));
  return parameters;
}

ValueId KernelWriter::Input(const ir::Input& input) {
  const auto [entry, is_new] = inputs_.try_emplace(ir::ToString(input.kind) + ":" + input.name);
  if (is_new) entry->second = Leaf(Op::kInput, builder_.DeclareInput(input.name, input.kind));
  return entry->second;
}

ValueId KernelWriter::Copy(const ir::Kernel& kernel, std::span<const ValueId> parameters) {
  return CopyAll(kernel, parameters)[kernel.root()];
}

std::vector<ValueId> KernelWriter::CopyAll(const ir::Kernel& kernel,
                                           std::span<const ValueId> parameters) {
  std::vector<ValueId> copies;
  for (const ir::Value& value : kernel.values()) {
    if (value.op == Op::kParameter) {
      copies.push_back(parameters[value.index()]);
    } else if (value.op == Op::kInput) {
      copies.push_back(Input(kernel.inputs()[value.index()]));
    } else {
      std::vector<ValueId> operands = value.operands;
      for (ValueId& operand : operands) operand = copies[operand];
      copies.push_back(Push(value.op, std::move(operands), value.attribute));
    }
  }
  return copies;
}

void KernelWriter::AddOutput(ValueId value) {
  outputs_.push_back({absl::StrCat("o", outputs_.size()), value});
}

absl::StatusOr<ir::Kernel> KernelWriter::Finish(ValueId root) const {
  if (!failure_.ok()) return failure_;
  return outputs_.empty() ? builder_.FinishScalar(root) : builder_.FinishCache(outputs_);
}

}  // namespace gradwire::fit
