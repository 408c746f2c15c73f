// Lowers expressions to kernels. ir::Builder checks all that the IR can express.

#include <algorithm>
#include <cmath>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "client/cpp/node.h"
#include "gradwire/expression.h"
#include "gradwire/ir/builder.h"
#include "gradwire/ir/diagnostic.h"
#include "gradwire/ir/text.h"
#include "gradwire/status_macros.h"

namespace gradwire {
namespace {

using internal::Node;
using ir::Op;
using ir::ValueId;

std::string ToString(const ParameterSettings& settings) {
  const auto interval = [](double lower, double upper) {
    return absl::StrCat("[", ir::ShortestText(lower), ", ", ir::ShortestText(upper), "]");
  };
  const auto& [start, options] = settings;
  const auto& range = options.start_range;
  return absl::StrCat(options.fixed ? "fixed at " : "free from ", ir::ShortestText(start),
                      options.periodic ? " within the period " : " within ",
                      interval(options.lower, options.upper),
                      range ? " with starts in " + interval(range->first, range->second) : "");
}

// All that a column or a parameter was declared with. Equal texts mean equal settings.
std::string Declaration(const Node& leaf) {
  return leaf.op == Op::kInput ? ir::ToString(leaf.kind) : ToString(leaf.settings);
}

class Lowering {
 public:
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
      if (stack.back().next_operand < node->operands.size()) {
        const Node* operand = node->operands[stack.back().next_operand++].get();
        // A literal waits for its neighbours, whose kinds settle its own.
        if (!operand->literal && !ids_.contains(operand)) stack.push_back({operand});
        continue;
      }
      const bool named = node->op == Op::kInput || node->op == Op::kParameter;
      GW_ASSIGN_OR_RETURN(const ValueId id, named ? PushNamed(*node) : PushOperation(*node));
      ids_[node] = id;
      stack.pop_back();
    }
    return ids_.at(root);
  }

  absl::StatusOr<Model> Finish(absl::StatusOr<ir::Kernel> kernel) const {
    if (!kernel.ok()) return kernel.status();
    return Model::FromKernel(*std::move(kernel), settings_);
  }

 private:
  absl::StatusOr<ValueId> PushNamed(const Node& node) {
    const bool input = node.op == Op::kInput;
    const auto [entry, is_new] = (input ? inputs_ : parameters_).try_emplace(node.name, &node);
    if (!is_new) {
      const std::string first = Declaration(*entry->second), second = Declaration(node);
      if (first == second) return ids_.at(entry->second);
      return ir::ToStatus(
          {ir::DiagnosticCode::kBadName,
           absl::StrCat(input ? "column " : "parameter ", ir::Quoted(node.name), " is ", first,
                        " in one place but ", second, " in another")});
    }
    GW_ASSIGN_OR_RETURN(const ir::Index index,
                        input ? builder_.DeclareInput(node.name, node.kind)
                              : builder_.DeclareParameter(node.name, node.settings.options.fixed));
    if (!input) settings_.push_back(node.settings);
    return builder_.Push({node.op, {}, index});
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
      GW_ASSIGN_OR_RETURN(const ValueId id,
                          operand->literal ? PushLiteral(*operand, ints) : ids_.at(operand.get()));
      instruction.operands.push_back(id);
    }
    return builder_.Push(std::move(instruction));
  }

  ir::Builder builder_;
  absl::flat_hash_map<const Node*, ValueId> ids_;
  absl::flat_hash_map<std::string, const Node*> inputs_, parameters_;
  std::vector<ParameterSettings> settings_;
};

}  // namespace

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
    const auto& [start, options] = settings[k];
    const auto refuse = [&](const char* reason) {
      return absl::InvalidArgumentError(absl::StrCat("parameter ", ir::Quoted(parameter.name),
                                                     " is ", ToString(settings[k]), reason));
    };
    if (options.fixed != parameter.fixed) return refuse(", but not so in the kernel");
    if (!(options.lower <= options.upper) || start < options.lower || start > options.upper) {
      return refuse(", which puts it outside its bounds");
    }
    if (options.periodic && !std::isfinite(options.upper - options.lower)) {
      return refuse(", but a periodic parameter needs both bounds");
    }
    if (options.start_range) {
      const auto [first, last] = *options.start_range;
      if (!(std::isfinite(last - first) && options.lower <= first && first < last &&
            last <= options.upper)) {
        return refuse(", but its start range must be a finite interval within the bounds");
      }
    }
    if (parameter.fixed) {
      contents->fixed_names.push_back(parameter.name);
      contents->fixed_values.push_back(start);
    } else {
      contents->names.push_back(parameter.name);
      contents->starts.push_back(start);
      contents->lower.push_back(options.lower);
      contents->upper.push_back(options.upper);
    }
  }
  return Model(std::move(contents));
}

absl::StatusOr<Model> ScalarModel(const Expr& root) {
  Lowering lowering;
  GW_ASSIGN_OR_RETURN(const ValueId id, lowering.Lower(root));
  return lowering.Finish(lowering.builder().FinishScalar(id));
}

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
