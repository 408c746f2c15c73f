// Lowers expressions to kernels. ir::Builder checks all that the IR can express.

#include <algorithm>
#include <map>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "client/cpp/node.h"
#include "client/cpp/standard_form.h"
#include "gradwire/expression.h"
#include "gradwire/ir/builder.h"
#include "gradwire/ir/diagnostic.h"
#include "gradwire/ir/text.h"
#include "gradwire/status_macros.h"

namespace gradwire {

using ir::Op;
using ir::ValueId;

namespace internal {

class Lowering {
 public:
  // A parameter that `overrides` has takes its settings from there. It must outlive this.
  explicit Lowering(const ParameterList* overrides = nullptr) : overrides_(overrides) {}

  const ir::Builder& builder() const { return builder_; }

  // Pushes `expression` after its operands, from the left, with a stack of its own.
  absl::StatusOr<ValueId> Lower(const Expr& expression) {
    struct Visit {
      const Node* node;
      size_t next_operand = 0;
    };
    const Node* root = Node::Of(expression).get();
    std::vector<Visit> stack;
    if (!ids_.contains(root)) stack.push_back({root});
    while (!stack.empty()) {
      const Node* node = stack.back().node;
      if (node->dataset == nullptr && stack.back().next_operand < node->operands.size()) {
        const Node* operand = node->operands[stack.back().next_operand++].get();
        // A literal waits for its neighbours, whose kinds settle its own.
        if (!operand->literal && !ids_.contains(operand)) stack.push_back({operand});
        continue;
      }
      GW_ASSIGN_OR_RETURN(const ValueId id, Push(*node));
      ids_[node] = id;
      stack.pop_back();
    }
    return ids_.at(root);
  }

  absl::StatusOr<Model> Finish(const absl::StatusOr<ir::Kernel>& kernel) const {
    if (!kernel.ok()) return kernel.status();
    if (!integrals_.empty()) GW_RETURN_IF_ERROR(CheckIntegralsMayStandIn(*kernel));
    return Assemble(*kernel, settings_, declared_, integrals_);
  }

  absl::StatusOr<Model> LowerScalar(const Expr& root) {
    GW_ASSIGN_OR_RETURN(const ValueId id, Lower(root));
    GW_ASSIGN_OR_RETURN(Model model, Finish(builder_.FinishScalar(id)));
    if (ranged_ == nullptr) return model;
    auto contents = std::make_shared<Model::Contents>(*model.contents_);
    contents->ranges = std::make_shared<Ranges>(Ranges{ranged_, Node::Of(root)->ranged != nullptr});
    return Model(std::move(contents));
  }

  // `done` has the integrands that were met before, by their kernels.
  static absl::StatusOr<Model> Override(const Model& model, const ParameterList& overrides,
                                        std::map<const ir::Kernel*, Model>& done) {
    if (const auto met = done.find(&model.kernel()); met != done.end()) return met->second;
    ParameterList declared;
    for (const auto& [name, own] : model.parameters().all()) {
      GW_RETURN_IF_ERROR(declared.Add(name, SettingsOf(name, own, &overrides)));
    }
    std::vector<ParameterSettings> settings = model.settings();
    for (size_t k = 0; k < settings.size(); ++k) {
      settings[k] = SettingsOf(model.kernel().parameters()[k].name, settings[k], &declared);
    }
    Integrals integrals;
    for (const auto& integral : LoweredIntegral::In(model)) {
      GW_ASSIGN_OR_RETURN(const Model integrand, Override(integral->integrand, overrides, done));
      integrals.push_back(
          std::make_shared<LoweredIntegral>(LoweredIntegral{integrand, integral->dataset}));
    }
    GW_ASSIGN_OR_RETURN(const Model made, Assemble(model.kernel(), settings, declared, integrals));
    return done.emplace(&model.kernel(), made).first->second;
  }

 private:
  // Each integrand as one real model, or as the two parts of a complex one.
  using Integrands = std::map<const Node*, std::vector<Model>>;
  using Integrals = std::vector<std::shared_ptr<const LoweredIntegral>>;

  // Each level costs a pass over the events, and here a recursion.
  static constexpr int kDeepestIntegral = 100;

  static ParameterSettings SettingsOf(const std::string& name, const ParameterSettings& own,
                                      const ParameterList* overrides) {
    if (overrides == nullptr) return own;
    const absl::StatusOr<size_t> position = overrides->Find(name);
    return position.ok() ? overrides->all()[*position].settings : own;
  }

  static absl::StatusOr<Model> Assemble(const ir::Kernel& draft,
                                        const std::vector<ParameterSettings>& settings,
                                        const ParameterList& declared, const Integrals& integrals) {
    GW_ASSIGN_OR_RETURN(ir::Kernel kernel, InStandardForm(draft, settings));
    return Model(std::make_shared<Model::Contents>(
        Model::Contents{std::move(kernel), settings, declared, integrals}));
  }

  absl::Status CheckIntegralsMayStandIn(const ir::Kernel& kernel) const {
    if (kernel.form() != ir::Form::kScalar) {
      return absl::InvalidArgumentError("only a ScalarModel can hold an Integral");
    }
    for (const auto& [name, settings] : declared_.all()) {
      if (name.starts_with(LoweredIntegral::kPrefix)) {
        return ir::ToStatus({ir::DiagnosticCode::kBadName,
                             absl::StrCat("the name ", ir::Quoted(name), " is kept for Integral")});
      }
    }
    return absl::OkStatus();
  }

  absl::StatusOr<ValueId> Push(const Node& node) {
    if (node.ranged != nullptr) ranged_ = node.ranged;
    if (node.dataset != nullptr) return PushIntegral(node);
    if (node.op == Op::kInput) return PushInput(node);
    if (node.op != Op::kParameter) return PushOperation(node);
    const ParameterSettings settings = SettingsOf(node.name, node.settings, overrides_);
    GW_RETURN_IF_ERROR(declared_.Add(node.name, settings));
    const auto [first, is_new] = parameters_.try_emplace(node.name, &node);
    return is_new ? PushParameter(node.name, settings) : ids_.at(first->second);
  }

  absl::StatusOr<ValueId> PushInput(const Node& node) {
    const auto [first, is_new] = inputs_.try_emplace(node.name, &node);
    if (is_new) {
      GW_ASSIGN_OR_RETURN(const ir::Index index, builder_.DeclareInput(node.name, node.kind));
      return builder_.Push({Op::kInput, {}, index});
    }
    if (first->second->kind == node.kind) return ids_.at(first->second);
    return ir::ToStatus(
        {ir::DiagnosticCode::kBadName,
         absl::StrCat("column ", ir::Quoted(node.name), " is ", ir::ToString(first->second->kind),
                      " in one place but ", ir::ToString(node.kind), " in another")});
  }

  absl::StatusOr<ValueId> PushParameter(const std::string& name,
                                        const ParameterSettings& settings) {
    GW_ASSIGN_OR_RETURN(const ir::Index index,
                        builder_.DeclareParameter(name, settings.options.fixed));
    settings_.push_back(settings);
    return builder_.Push({Op::kParameter, {}, index});
  }

  absl::StatusOr<Model> LowerApart(const Expr& integrand) const {
    if (depth_ == kDeepestIntegral) {
      return absl::InvalidArgumentError(
          absl::StrCat("integrals nest more than ", kDeepestIntegral, " deep"));
    }
    Lowering apart(overrides_);
    apart.integrands_ = integrands_;
    apart.depth_ = depth_ + 1;
    return apart.LowerScalar(integrand);
  }

  absl::StatusOr<std::vector<Model>> RealParts(const Expr& integrand) const {
    std::vector<Model>& parts = (*integrands_)[Node::Of(integrand).get()];
    if (!parts.empty()) return parts;
    GW_ASSIGN_OR_RETURN(const Model whole, LowerApart(integrand));
    if (whole.kernel().derivative_kind().is_real()) return parts = {whole};
    GW_ASSIGN_OR_RETURN(const Model real, LowerApart(Real(integrand)));
    GW_ASSIGN_OR_RETURN(const Model imag, LowerApart(Imag(integrand)));
    return parts = {real, imag};
  }

  absl::StatusOr<ValueId> PushIntegral(const Node& node) {
    const auto& integrand = node.operands.front();
    const auto [first, is_new] = stand_ins_.try_emplace({integrand.get(), node.name}, &node);
    if (!is_new) return ids_.at(first->second);
    GW_ASSIGN_OR_RETURN(const std::vector<Model> parts, RealParts(Expr(integrand)));
    std::vector<ValueId> ids;
    for (const Model& part : parts) {
      GW_RETURN_IF_ERROR(declared_.Add(part.parameters()));
      const std::string name = absl::StrCat(LoweredIntegral::kPrefix, integrals_.size());
      GW_ASSIGN_OR_RETURN(const ValueId id, PushParameter(name, {.start = 1}));
      ids.push_back(id);
      integrals_.push_back(std::make_shared<LoweredIntegral>(LoweredIntegral{part, node.dataset}));
    }
    return ids.size() == 1 ? ids.front() : builder_.Push({Op::kComplex, ids});
  }

  bool LiteralsAreInts(const Node& node) const {
    const ir::KindRule rule = ir::Info(node.op).rule;
    if (rule == ir::KindRule::kInts || rule == ir::KindRule::kLookup ||
        rule == ir::KindRule::kToReal) {
      return true;
    }
    return std::ranges::any_of(node.operands, [&](const auto& operand) {
      return !operand->literal && builder_.KindOf(ids_.at(operand.get())).is_int();
    });
  }

  absl::StatusOr<ValueId> PushLiteral(const Node& node, bool as_int) {
    if (as_int) return builder_.Push({Op::kIntConstant, {}, *node.literal});
    return builder_.Push({Op::kRealConstant, {}, node.attribute});
  }

  absl::StatusOr<ValueId> PushOperation(const Node& node) {
    GW_RETURN_IF_ERROR(node.fault);
    const bool ints = LiteralsAreInts(node);
    ir::Instruction instruction{node.op, {}, node.attribute};
    for (const auto& operand : node.operands) {
      const bool is_int = node.op == Op::kPick ? instruction.operands.empty() : ints;
      GW_ASSIGN_OR_RETURN(const ValueId id, operand->literal ? PushLiteral(*operand, is_int)
                                                             : ids_.at(operand.get()));
      instruction.operands.push_back(id);
    }
    return builder_.Push(std::move(instruction));
  }

  const ParameterList* const overrides_;
  ir::Builder builder_;
  absl::flat_hash_map<const Node*, ValueId> ids_;
  absl::flat_hash_map<std::string, const Node*> inputs_, parameters_;
  std::vector<ParameterSettings> settings_;  // Of the kernel's parameters.
  ParameterList declared_;
  // The first integral of each integrand over each dataset.
  std::map<std::pair<const Node*, std::string>, const Node*> stand_ins_;
  Integrals integrals_;
  // Shared by all levels, so that an integrand which many others read is lowered once.
  std::shared_ptr<Integrands> integrands_ = std::make_shared<Integrands>();
  int depth_ = 0;
  std::shared_ptr<const Ranged> ranged_;  // The last that was met.
};

absl::StatusOr<Model> WithSettings(const Expr& root, const ParameterList& overrides) {
  return Lowering(&overrides).LowerScalar(root);
}

absl::StatusOr<Model> WithSettings(const Model& model, const ParameterList& overrides) {
  std::map<const ir::Kernel*, Model> done;
  return Lowering::Override(model, overrides, done);
}

}  // namespace internal

using internal::Lowering;

absl::StatusOr<Model> Model::FromKernel(ir::Kernel kernel,
                                        const std::vector<ParameterSettings>& settings) {
  if (settings.size() != kernel.parameters().size()) {
    return absl::InvalidArgumentError(absl::StrCat("the kernel has ", kernel.parameters().size(),
                                                   " parameters but ", settings.size(),
                                                   " settings"));
  }
  auto contents = std::make_shared<Contents>(Contents{std::move(kernel), settings});
  for (size_t k = 0; k < settings.size(); ++k) {
    const ir::Parameter& parameter = contents->kernel.parameters()[k];
    if (settings[k].options.fixed != parameter.fixed) {
      return absl::InvalidArgumentError(absl::StrCat("parameter ", ir::Quoted(parameter.name),
                                                     " is ", parameter.fixed ? "free" : "fixed",
                                                     " in its settings, but not so in the kernel"));
    }
    GW_RETURN_IF_ERROR(contents->parameters.Add(parameter.name, settings[k]));
  }
  return Model(std::move(contents));
}

absl::StatusOr<Model> ScalarModel(const Expr& root) { return Lowering().LowerScalar(root); }

absl::StatusOr<Model> CacheModel(const std::vector<std::pair<std::string, Expr>>& outputs) {
  Lowering lowering;
  std::vector<ir::Output> lowered;
  for (const auto& [name, expression] : outputs) {
    GW_ASSIGN_OR_RETURN(const ValueId id, lowering.Lower(expression));
    lowered.push_back({name, id});
  }
  return lowering.Finish(lowering.builder().FinishCache(std::move(lowered)));
}

absl::StatusOr<Model> GradientModel(const Expr& root, const std::vector<Expr>& derivatives,
                                    ir::Component component) {
  Lowering lowering;
  GW_ASSIGN_OR_RETURN(const ValueId root_id, lowering.Lower(root));
  std::vector<ValueId> ids;
  for (const Expr& derivative : derivatives) {
    GW_ASSIGN_OR_RETURN(const ValueId id, lowering.Lower(derivative));
    ids.push_back(id);
  }
  return lowering.Finish(lowering.builder().FinishGradient(root_id, std::move(ids), component));
}

}  // namespace gradwire
