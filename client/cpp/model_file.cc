#include "gradwire/model_file.h"

#include <google/protobuf/util/json_util.h>

#include <algorithm>
#include <cmath>
#include <fstream>
#include <sstream>
#include <string_view>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "client/cpp/node.h"
#include "client/cpp/quadrature.h"
#include "gradwire/ir/proto.h"
#include "gradwire/ir/sha256.h"
#include "gradwire/ir/text.h"
#include "gradwire/status_macros.h"
#include "gradwire/v1/model.pb.h"

namespace gradwire {
namespace {

using internal::Node;

constexpr uint32_t kVersion = 2;  // The newest.
constexpr char kFormat[] = "gradwire model";
// How protobuf encodes the first field, and the start of the last.
constexpr std::string_view kBinaryStart = "\n\x0egradwire model", kChecksumStart = "\x7a\x20";
constexpr size_t kChecksumBytes = 32;

template <typename... Words>
absl::Status Refuse(const Words&... words) {
  return absl::InvalidArgumentError(absl::StrCat(words...));
}

absl::Status CheckVersion(const v1::ModelFile& file) {
  if (file.format() != kFormat) {
    return Refuse("it is not a gradwire model; if it is laddu's, convert it in Python with ",
                  "gw.load(old).save(new)");
  }
  if (file.version() >= 1 && file.version() <= kVersion) return absl::OkStatus();
  return Refuse("its format version is ", file.version(),
                ", but this gradwire reads only up to version ", kVersion,
                file.version() > kVersion ? "; upgrade gradwire" : "");
}

absl::StatusOr<v1::ModelFile> ParseBinary(const std::string& bytes) {
  const size_t body = bytes.size() - std::min(bytes.size(), kChecksumStart.size() + kChecksumBytes);
  const std::string ending = bytes.substr(body);
  v1::ModelFile file;
  if (!ending.starts_with(kChecksumStart) ||
      absl::BytesToHexString(ending.substr(kChecksumStart.size())) !=
          ir::Sha256().Bytes(bytes.data(), body).Hex() ||
      !file.ParseFromString(bytes)) {
    return Refuse("it is damaged or cut short");
  }
  GW_RETURN_IF_ERROR(CheckVersion(file));
  const size_t size = file.ByteSizeLong();
  file.DiscardUnknownFields();
  if (file.ByteSizeLong() != size)
    return Refuse("it has a field that version ", file.version(), " does not have");
  return file;
}

// JSON formatters shorten -0.0 to -0, which protobuf would read as an integer, with no sign.
std::string RestoreNegativeZeros(std::string_view json) {
  std::string restored;
  bool in_string = false, escaped = false;
  for (const char c : json) {
    const bool ends_number = !in_string && !absl::ascii_isalnum(c) && c != '.';
    const bool in_exponent = restored.ends_with("e-0") || restored.ends_with("E-0");
    if (ends_number && restored.ends_with("-0") && !in_exponent) restored += ".0";
    restored += c;
    if (c == '"' && !escaped) in_string = !in_string;
    escaped = c == '\\' && !escaped;
  }
  return restored;
}

absl::StatusOr<v1::ModelFile> ParseJson(std::string_view json) {
  constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
  if (json.starts_with(kByteOrderMark)) json.remove_prefix(kByteOrderMark.size());
  const std::string text = RestoreNegativeZeros(json);
  // Unknown fields are let through at first, since a newer version would explain them.
  v1::ModelFile file;
  for (const bool lenient : {true, false}) {
    google::protobuf::util::JsonParseOptions options;
    options.ignore_unknown_fields = lenient;
    file.Clear();
    const auto status = google::protobuf::util::JsonStringToMessage(text, &file, options);
    if (!status.ok()) {
      return Refuse("it is neither a binary model nor a valid one in UTF-8 JSON: ",
                    absl::CHexEscape(std::string(status.message()).substr(0, 300)));
    }
    GW_RETURN_IF_ERROR(CheckVersion(file));
  }
  return file;
}

absl::StatusOr<ParameterSettings> ReadSettings(const v1::SavedParameter& saved) {
  const std::string place = "parameter " + ir::Quoted(saved.name());
  if (!saved.has_value() || !std::isfinite(saved.value())) {
    return Refuse(place, " needs a finite value");
  }
  ParameterOptions options{.fixed = saved.fixed(), .periodic = saved.periodic()};
  if (saved.has_lower()) options.lower = saved.lower();
  if (saved.has_upper()) options.upper = saved.upper();
  if (!(options.lower < options.upper)) return Refuse(place, ": bounds must have lower < upper");
  if (saved.has_start_range()) {
    const v1::StartRange& range = saved.start_range();
    if (!range.has_lower() || !range.has_upper()) {
      return Refuse(place, ": start_range needs both ends");
    }
    options.start_range = {range.lower(), range.upper()};
  }
  return ParameterSettings{saved.value(), options};
}

// For a step that marks an earlier one, or integrates it, the index of that one.
absl::StatusOr<uint32_t> MarkedStep(const v1::Step& step, uint32_t index) {
  if (step.has_tagged()) {
    const auto& tags = step.tagged().tags();
    if (tags.empty() || std::ranges::any_of(tags, &std::string::empty)) {
      return Refuse("step ", index, " needs at least one tag, and none that is empty");
    }
  }
  if (!step.tagged().has_operand() && !step.has_intensity() && !step.density().has_operand() &&
      !step.quadrature().has_operand()) {
    return Refuse("step ", index, " has neither an operation nor an operand");
  }
  // Those that are not set are 0.
  const uint32_t operand = std::max({step.tagged().operand(), step.intensity(),
                                     step.density().operand(), step.quadrature().operand()});
  if (operand < index) return operand;
  return Refuse("step ", index, ": operand ", operand, " is not an earlier step");
}

// Has the IR check the steps. A mark repeats its operand, so that each step keeps its index.
absl::StatusOr<ir::Kernel> AsKernel(const v1::ModelFile& file) {
  v1::Kernel message;
  message.set_version(ir::kKernelFormatVersion);
  *message.mutable_inputs() = file.columns();
  for (const v1::SavedParameter& saved : file.parameters()) {
    v1::Parameter& parameter = *message.add_parameters();
    parameter.set_name(saved.name());
    parameter.set_fixed(saved.fixed());
  }
  for (const v1::Step& step : file.steps()) {
    v1::Value value = step.value();
    if (value.has_kind() || value.value_class() != v1::VALUE_CLASS_UNSPECIFIED) {
      return Refuse("step ", message.values_size(), " must declare no kind or value_class");
    }
    if (!step.has_value()) {
      GW_ASSIGN_OR_RETURN(const uint32_t operand, MarkedStep(step, message.values_size()));
      value = message.values(static_cast<int>(operand));
      if (step.has_quadrature()) {
        value = {};
        value.set_operation(v1::OPERATION_REAL_CONSTANT);
        value.set_real_constant(1);
      }
    }
    *message.add_values() = std::move(value);
  }
  if (!file.has_root() || file.root() >= static_cast<size_t>(file.steps_size())) {
    return Refuse("its root must be the index of one of its ", file.steps_size(), " steps");
  }
  v1::Output& output = *message.mutable_cache()->add_outputs();
  output.set_name("root");
  output.set_value(file.root());
  return ir::FromProto(message);
}

Expr AsExpression(const ir::Value& value, const Model& model, const std::vector<Expr>& earlier) {
  if (value.op == ir::Op::kInput) {
    const ir::Input& input = model.kernel().inputs()[value.index()];
    return Column(input.name, input.kind);
  }
  if (value.op == ir::Op::kParameter) {
    const auto& [start, options] = model.settings()[value.index()];
    return Parameter(model.kernel().parameters()[value.index()].name, start, options);
  }
  auto node = std::make_shared<Node>();
  node->op = value.op;
  node->attribute = value.attribute;
  for (const ir::ValueId id : value.operands) node->operands.push_back(Node::Of(earlier[id]));
  return Expr(std::move(node));
}

absl::StatusOr<Expr> AsQuadrature(const v1::Quadrature& saved, const Expr& integrand) {
  constexpr int kMostAxes = 3;
  auto node = std::make_shared<Node>();
  node->operands = {Node::Of(integrand)};
  for (const v1::QuadratureAxis& axis : saved.axes()) {
    node->axes.push_back({axis.observable(), axis.pieces()});
  }
  if (saved.axes().empty() || saved.axes_size() > kMostAxes ||
      std::ranges::count(node->axes, 0, &internal::Axis::pieces) > 0) {
    return Refuse("a quadrature needs 1 to ", kMostAxes, " axes, each with a piece");
  }
  return Expr(std::move(node));
}

// The root, with its quadratures written out, and marked with what a likelihood needs of it.
absl::StatusOr<Expr> WithRanges(const v1::ModelFile& file, const std::vector<Expr>& steps) {
  internal::Ranged ranged{steps[file.root()]};
  GW_ASSIGN_OR_RETURN(Expr root, internal::WithRules(ranged.root, {.is_unchecked = true}, nullptr));
  if (file.observables().empty()) return root;
  if (file.has_total()) {
    if (file.total() >= steps.size()) return Refuse("its total must be the index of a step");
    ranged.total = steps[file.total()];
  }
  for (const v1::SavedObservable& saved : file.observables()) {
    const std::vector ends(saved.ends().begin(), saved.ends().end());
    if (saved.column() >= static_cast<size_t>(file.columns_size()) || ends.empty() ||
        ends.size() % 2 != 0 || !std::ranges::is_sorted(ends) ||
        !std::isfinite(ends.back() - ends.front())) {
      return Refuse("an observable must be a column, with two rising ends for each range");
    }
    ranged.observables.push_back({file.columns(static_cast<int>(saved.column())).name(), ends});
  }
  auto marked = std::make_shared<Node>(*Node::Of(root));
  marked->ranged = std::make_shared<internal::Ranged>(std::move(ranged));
  return Expr(std::move(marked));
}

absl::StatusOr<Expr> Rebuild(const v1::ModelFile& file) {
  GW_ASSIGN_OR_RETURN(ir::Kernel kernel, AsKernel(file));
  std::vector<ParameterSettings> settings;
  for (const v1::SavedParameter& saved : file.parameters()) {
    GW_ASSIGN_OR_RETURN(const ParameterSettings read, ReadSettings(saved));
    settings.push_back(read);
  }
  GW_ASSIGN_OR_RETURN(const Model listed, Model::FromKernel(std::move(kernel), settings));

  std::vector<Expr> steps;
  for (const v1::Step& step : file.steps()) {
    const uint32_t index = steps.size();
    const ir::Value& value = listed.kernel().values()[index];
    if (step.has_intensity() && value.kind != ir::Kind::Complex()) {
      return Refuse("step ", index, ": only a complex step can be marked as an intensity");
    }
    Expr next =
        step.has_value() ? AsExpression(value, listed, steps) : steps[*MarkedStep(step, index)];
    if (step.has_quadrature()) {
      GW_ASSIGN_OR_RETURN(next, AsQuadrature(step.quadrature(), next));
    }
    steps.push_back(next);
  }

  GW_ASSIGN_OR_RETURN(Expr root, WithRanges(file, steps));
  GW_ASSIGN_OR_RETURN(const Model used, CacheModel({{"root", root}}));
  if (!std::ranges::equal(used.kernel().parameters(), listed.kernel().parameters(), {},
                          &ir::Parameter::name, &ir::Parameter::name)) {
    return Refuse("it must list just the parameters that it uses, in order of first appearance");
  }
  return root;
}

absl::StatusOr<Expr> Load(const std::filesystem::path& path) {
  std::ifstream stream(path, std::ios::binary);
  std::error_code ignored;
  if (!stream || std::filesystem::is_directory(path, ignored)) {
    return absl::NotFoundError("it cannot be opened as a file");
  }
  std::ostringstream contents;
  contents << stream.rdbuf();
  const std::string bytes = std::move(contents).str();
  if (bytes.empty()) return Refuse("it is empty");
  GW_ASSIGN_OR_RETURN(const v1::ModelFile file,
                      bytes.starts_with(kBinaryStart) ? ParseBinary(bytes) : ParseJson(bytes));
  return Rebuild(file);
}

}  // namespace

absl::StatusOr<Expr> LoadExpression(const std::filesystem::path& path) {
  absl::StatusOr<Expr> loaded = Load(path);
  if (loaded.ok()) return loaded;
  return absl::Status(loaded.status().code(),
                      absl::StrCat("cannot load ", path.string(), ": ", loaded.status().message()));
}

}  // namespace gradwire
