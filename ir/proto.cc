#include "gradwire/ir/proto.h"

#include <utility>

#include "gradwire/status_macros.h"
#include "gradwire/v1/data.pb.h"
#include "gradwire/v1/error.pb.h"
#include "gradwire/v1/kernel.pb.h"
#include "ir/kind_rules.h"

namespace gradwire::ir {
namespace {

Attribute ReadAttribute(const v1::Value& value) {
  switch (value.attribute_case()) {
    case v1::Value::kIndex:
      return Index{value.index()};
    case v1::Value::kExponent:
      return Exponent{value.exponent()};
    case v1::Value::kRealConstant:
      return value.real_constant();
    case v1::Value::kComplexConstant:
      return std::complex(value.complex_constant().real(), value.complex_constant().imag());
    case v1::Value::kIntConstant:
      return int64_t{value.int_constant()};
    case v1::Value::kBoolConstant:
      return value.bool_constant();
    case v1::Value::kShape:
      return Shape{value.shape().rows(), value.shape().columns()};
    case v1::Value::kCell:
      return Cell{value.cell().row(), value.cell().column()};
    case v1::Value::kTable:
      return Table(value.table().entries().begin(), value.table().entries().end());
    case v1::Value::ATTRIBUTE_NOT_SET:
      break;
  }
  return {};
}

struct WriteAttribute {
  v1::Value& out;

  void operator()(std::monostate) const {}
  void operator()(Index index) const { out.set_index(index.value); }
  void operator()(Exponent exponent) const { out.set_exponent(exponent.value); }
  void operator()(double value) const { out.set_real_constant(value); }
  void operator()(std::complex<double> z) const {
    out.mutable_complex_constant()->set_real(z.real());
    out.mutable_complex_constant()->set_imag(z.imag());
  }
  void operator()(int64_t value) const { out.set_int_constant(value); }
  void operator()(bool value) const { out.set_bool_constant(value); }
  void operator()(Shape shape) const {
    out.mutable_shape()->set_rows(shape.rows);
    out.mutable_shape()->set_columns(shape.columns);
  }
  void operator()(Cell cell) const {
    out.mutable_cell()->set_row(cell.row);
    out.mutable_cell()->set_column(cell.column);
  }
  void operator()(const Table& table) const {
    out.mutable_table()->mutable_entries()->Add(table.begin(), table.end());
  }
};

Instruction ReadInstruction(const v1::Value& value) {
  Instruction instruction{static_cast<Op>(value.operation()),
                          {value.operands().begin(), value.operands().end()},
                          ReadAttribute(value)};
  if (value.has_kind()) instruction.kind = FromProto(value.kind());
  if (value.value_class() != v1::VALUE_CLASS_UNSPECIFIED) {
    instruction.value_class = static_cast<ValueClass>(value.value_class());
  }
  return instruction;
}

absl::StatusOr<Kernel> Finish(const Builder& builder, const v1::Kernel& message) {
  switch (message.form_case()) {
    case v1::Kernel::kScalar:
      return builder.FinishScalar(message.scalar().root());
    case v1::Kernel::kCache: {
      std::vector<Output> outputs;
      for (const v1::Output& output : message.cache().outputs()) {
        outputs.push_back({output.name(), output.value()});
      }
      return builder.FinishCache(std::move(outputs));
    }
    case v1::Kernel::kGradient: {
      const v1::GradientForm& form = message.gradient();
      return builder.FinishGradient(form.root(), {form.outputs().begin(), form.outputs().end()},
                                    static_cast<Component>(form.component()));
    }
    case v1::Kernel::FORM_NOT_SET:
      break;
  }
  return Fault(DiagnosticCode::kBadForm, "the kernel has no form: set scalar, cache or gradient");
}

void WriteForm(const Kernel& kernel, v1::Kernel& message) {
  switch (kernel.form()) {
    case Form::kScalar:
      message.mutable_scalar()->set_root(kernel.root());
      break;
    case Form::kCache:
      for (const Output& output : kernel.outputs()) {
        v1::Output& out = *message.mutable_cache()->add_outputs();
        out.set_name(output.name);
        out.set_value(output.value);
      }
      break;
    case Form::kGradient:
      message.mutable_gradient()->set_root(kernel.root());
      message.mutable_gradient()->set_component(static_cast<v1::Component>(kernel.component()));
      for (const ValueId id : kernel.given_derivatives()) {
        message.mutable_gradient()->add_outputs(id);
      }
      break;
  }
}

}  // namespace

absl::Status CheckCounts(const v1::Kernel& message, const Limits& limits) {
  const auto check = [](const char* what, uint64_t amount, uint64_t limit) {
    if (amount <= limit) return absl::OkStatus();
    return Fault(DiagnosticCode::kLimitExceeded, amount, " ", what, " exceed the limit of ", limit);
  };
  GW_RETURN_IF_ERROR(check("parameters", message.parameters_size(), limits.parameters));
  return check("values", message.values_size(), limits.values);
}

absl::StatusOr<Kernel> FromProto(const v1::Kernel& message, const Limits& limits) {
  if (message.values().empty()) {
    return Fault(DiagnosticCode::kEmptyKernel, "the kernel has no values");
  }
  if (message.version() != kKernelFormatVersion) {
    return Fault(DiagnosticCode::kUnknownVersion, "the kernel's format version is ",
                 message.version(), ", but only ", kKernelFormatVersion, " is known");
  }
  Builder builder(limits);
  for (const v1::Input& input : message.inputs()) {
    GW_RETURN_IF_ERROR(builder.DeclareInput(input.name(), FromProto(input.kind())).status());
  }
  for (const v1::Parameter& parameter : message.parameters()) {
    GW_RETURN_IF_ERROR(builder.DeclareParameter(parameter.name(), parameter.fixed()).status());
  }
  for (const v1::Value& value : message.values()) {
    GW_RETURN_IF_ERROR(builder.Push(ReadInstruction(value)).status());
  }
  return Finish(builder, message);
}

v1::Kernel ToProto(const Kernel& kernel) {
  v1::Kernel message;
  message.set_version(kKernelFormatVersion);
  for (const Input& input : kernel.inputs()) {
    v1::Input& out = *message.add_inputs();
    out.set_name(input.name);
    *out.mutable_kind() = ToProto(input.kind);
  }
  for (const Parameter& parameter : kernel.parameters()) {
    v1::Parameter& out = *message.add_parameters();
    out.set_name(parameter.name);
    out.set_fixed(parameter.fixed);
  }
  for (const Value& value : kernel.values()) {
    v1::Value& out = *message.add_values();
    out.set_operation(static_cast<v1::Operation>(value.op));
    out.mutable_operands()->Add(value.operands.begin(), value.operands.end());
    std::visit(WriteAttribute{out}, value.attribute);
  }
  WriteForm(kernel, message);
  return message;
}

Kind FromProto(const v1::Kind& message) {
  return {static_cast<BaseKind>(message.base()), message.rows(), message.columns()};
}

v1::Kind ToProto(Kind kind) {
  v1::Kind message;
  message.set_base(static_cast<v1::BaseKind>(kind.base));
  message.set_rows(kind.rows);
  message.set_columns(kind.columns);
  return message;
}

ColumnSchema FromProto(const v1::ColumnSchema& message) {
  return {message.name(), FromProto(message.kind()), static_cast<Encoding>(message.encoding())};
}

v1::ColumnSchema ToProto(const ColumnSchema& schema) {
  v1::ColumnSchema message;
  message.set_name(schema.name);
  *message.mutable_kind() = ToProto(schema.kind);
  message.set_encoding(static_cast<v1::Encoding>(schema.encoding));
  return message;
}

Diagnostic FromProto(const v1::Diagnostic& message) {
  Diagnostic diagnostic{static_cast<DiagnosticCode>(message.code()), message.message()};
  if (message.has_value()) diagnostic.value = message.value();
  return diagnostic;
}

v1::Diagnostic ToProto(const Diagnostic& diagnostic) {
  v1::Diagnostic message;
  message.set_code(static_cast<v1::DiagnosticCode>(diagnostic.code));
  message.set_message(diagnostic.message);
  if (diagnostic.value) message.set_value(*diagnostic.value);
  return message;
}

}  // namespace gradwire::ir
