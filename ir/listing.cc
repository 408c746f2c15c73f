#include "gradwire/ir/listing.h"

#include <cmath>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "gradwire/ir/text.h"

namespace gradwire::ir {
namespace {

struct AttributeText {
  std::string operator()(std::monostate) const { return ""; }
  std::string operator()(Index index) const { return absl::StrCat(index.value); }
  std::string operator()(Exponent exponent) const { return absl::StrCat(exponent.value); }
  std::string operator()(double value) const { return ShortestText(value); }
  std::string operator()(std::complex<double> z) const {
    return absl::StrCat(ShortestText(z.real()), std::signbit(z.imag()) ? "" : "+",
                        ShortestText(z.imag()), "i");
  }
  std::string operator()(int64_t value) const { return absl::StrCat(value); }
  std::string operator()(bool value) const { return value ? "true" : "false"; }
  std::string operator()(Shape shape) const { return absl::StrCat(shape.rows, "x", shape.columns); }
  std::string operator()(Cell cell) const { return absl::StrCat(cell.row, ", ", cell.column); }
  std::string operator()(const Table& table) const {
    return absl::StrCat("[", table.size(), " entries]");
  }
};

std::vector<std::string> Names(const std::vector<ValueId>& ids) {
  std::vector<std::string> names;
  names.reserve(ids.size());
  for (const ValueId id : ids) names.push_back(absl::StrCat("%", id));
  return names;
}

std::string Definition(const Kernel& kernel, const Value& value) {
  if (value.op == Op::kInput) return "input " + Quoted(kernel.inputs()[value.index()].name);
  if (value.op == Op::kParameter) {
    const Parameter& parameter = kernel.parameters()[value.index()];
    return (parameter.fixed ? "fixed parameter " : "parameter ") + Quoted(parameter.name);
  }
  const OpInfo& info = Info(value.op);
  std::string attribute = std::visit(AttributeText{}, value.attribute);
  if (info.rule == KindRule::kLeaf) return attribute;

  std::vector<std::string> arguments = Names(value.operands);
  if (info.symbol != nullptr) {
    if (info.max_operands == 1) return info.symbol + arguments[0];
    return absl::StrJoin(arguments, absl::StrCat(" ", info.symbol, " "));
  }
  if (!attribute.empty()) arguments.push_back(std::move(attribute));
  return absl::StrCat(info.name, "(", absl::StrJoin(arguments, ", "), ")");
}

}  // namespace

std::string Listing(const Kernel& kernel, size_t most_bytes) {
  std::string text;
  ValueId id = 0;
  for (const Value& value : kernel.values()) {
    absl::StrAppend(&text, "%", id++, " = ", Definition(kernel, value), " : ", ToString(value.kind),
                    value.value_class == ValueClass::kEvent ? " event\n" : " invariant\n");
    if (text.size() > most_bytes) return text;
  }
  if (kernel.form() == Form::kCache) {
    for (const Output& output : kernel.outputs()) {
      absl::StrAppend(&text, "output ", Quoted(output.name), " %", output.value, "\n");
    }
    return text;
  }
  absl::StrAppend(&text, "root %", kernel.root(), "\n");
  if (kernel.form() == Form::kGradient) {
    absl::StrAppend(&text, "gradient of the ",
                    kernel.component() == Component::kReal ? "real" : "imaginary", " part [",
                    absl::StrJoin(Names(kernel.given_derivatives()), ", "), "]\n");
  }
  return text;
}

}  // namespace gradwire::ir
