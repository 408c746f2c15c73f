#include "server/compiler/explain.h"

#include <algorithm>
#include <map>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "gradwire/ir/text.h"

namespace gradwire::compiler {
namespace {

using absl::StrAppend;
using absl::StrCat;
using enum Opcode;

// The operands through which a mixed value is more than a polynomial in the parameters.
std::span<const NodeId> NonlinearOperands(const Graph& graph, const Node& node) {
  const std::span<const NodeId> operands = node.operands;
  if (IsAdditive(node.opcode) || node.opcode == kMul || node.opcode == kResult ||
      node.opcode == kSelect) {
    return {};
  }
  if (node.opcode != kSolve) return operands;
  const auto matrix = operands.first(2 * node.literal * node.literal);
  uint8_t dependence = 0;
  for (const NodeId operand : matrix) dependence |= graph[operand].dependence;
  return Node{.dependence = dependence}.mixed() ? matrix : std::span<const NodeId>();
}

std::vector<uint32_t> ParametersOf(const Graph& graph, std::span<const NodeId> values) {
  const std::vector<uint32_t> uses = CountUses(graph, values);
  std::vector<uint32_t> positions;
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (uses[id] > 0 && graph[id].opcode == kFree) positions.push_back(graph[id].literal);
  }
  std::ranges::sort(positions);
  return positions;
}

std::string Counted(size_t count, const char* noun) {
  return StrCat(count, " ", noun, count == 1 ? "" : "s");
}

size_t Count(const Graph& graph, Opcode opcode) {
  return std::ranges::count(graph.nodes, opcode, &Node::opcode);
}

// With the slow ones by name.
std::string Operations(const Graph& graph) {
  size_t count = 0;
  std::map<Opcode, size_t> slow;
  for (const Node& node : graph.nodes) {
    const Opcode opcode = node.opcode;
    count += !IsLeaf(opcode) && opcode != kResult && opcode != kNeg ? 1 : 0;
    if (Info(opcode).cost.additions > 1 || (node.type == Type::kTuple && !IsLeaf(opcode))) {
      ++slow[opcode];
    }
  }
  const std::string names = absl::StrJoin(slow, ", ", [](std::string* out, const auto& entry) {
    StrAppend(out, entry.second, " ", Name(entry.first));
  });
  return Counted(count, "operation") + (slow.empty() ? "" : " (" + names + ")");
}

std::string Shapes(std::span<const Block> blocks) {
  std::map<std::string, size_t> counts;
  for (const Block& block : blocks) {
    const size_t size = block.columns.size();
    ++counts[block.square ? StrCat(size, "x", size, " Gram matrix")
                          : StrCat(size, "-element vector")];
  }
  return absl::StrJoin(counts, ", ", [](std::string* out, const auto& entry) {
    StrAppend(out, entry.second == 1 ? "one " : StrCat(entry.second, " times a "), entry.first);
  });
}

std::string Factorisation(const ir::Kernel& kernel, Use use, const Plan& plan) {
  const bool loops = !plan.per_event.body.outputs.empty();
  std::string text;
  if (!plan.blocks.empty()) {
    const auto blocks = std::span(plan.blocks).first(plan.blocks.size() - (plan.centre_count > 0));
    StrAppend(&text, loops ? "partly factorised" : "factorised", ": a dataset is reduced once to ",
              Shapes(blocks), ", ", Words(blocks) * sizeof(double), " bytes in all\n");
  }
  if (plan.centre_count > 0) {
    StrAppend(&text, "centred on the dataset's mean: ", Counted(plan.centre_count, "value"), "\n");
  }
  if (!loops) return text;
  text += plan.blocks.empty() ? "not factorised: " : "the rest is not factorised: ";
  if (use.reduction == Reduction::kSumOfLogs) return text + "each event has its own logarithm\n";
  if (use.reduction == Reduction::kSumOfHalfSquares) {
    return text + "a sum of squares would lose its digits near a minimum\n";
  }
  if (kernel.form() == ir::Form::kGradient) return text + "its derivatives are run as given\n";
  if (plan.obstacles.empty()) return text + "it would take too many terms, or too large a matrix\n";

  std::vector<std::string> names;
  for (const ir::Parameter& parameter : kernel.parameters()) {
    if (!parameter.fixed && std::ranges::binary_search(plan.obstacles, parameter.position)) {
      names.push_back(ir::Quoted(parameter.name));
    }
  }
  return StrCat(text, "it does not separate from the events while these float: ",
                absl::StrJoin(names, ", "), "\n");
}

}  // namespace

std::vector<uint32_t> FindObstacles(const Graph& graph, std::span<const NodeId> stuck) {
  const std::vector<uint32_t> uses = CountUses(graph, stuck);
  std::vector<NodeId> nonlinear;
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (uses[id] == 0 || !graph[id].mixed()) continue;
    const std::span<const NodeId> operands = NonlinearOperands(graph, graph[id]);
    nonlinear.insert(nonlinear.end(), operands.begin(), operands.end());
  }
  // Otherwise it is a polynomial of too high a degree.
  return ParametersOf(graph, nonlinear.empty() ? stuck : nonlinear);
}

std::string Describe(const ir::Kernel& kernel, Use use, const Plan& plan) {
  const Graph& body = plan.per_event.body;
  const bool is_sum = use.is_sum() && !use.gives_products();
  std::string text = is_sum ? Factorisation(kernel, use, plan) : "";
  const char* caveat =
      plan.rewritten ? "a point at which this fails or loses digits is run again as written\n" : "";
  const std::string rows =
      plan.whole_hessian ? StrCat("each row of the Hessian: ", Operations(plan.per_row), "\n") : "";
  if (is_sum && body.outputs.empty()) {
    return StrCat(text, "once a point: ", Operations(plan.after_sum), "\neach event: nothing\n",
                  rows, caveat);
  }
  if (is_sum) {
    StrAppend(&text, "once a dataset: ", Operations(plan.per_dataset.body), " an event fill ",
              Counted(plan.stored_count(), "stored column"), "\n");
  }
  const size_t columns = Count(body, kColumn) + Count(body, kStored);
  StrAppend(&text, "once a point: ", Operations(plan.per_event.uniforms), " give ",
            Counted(plan.per_event.uniforms.outputs.size(), "lifted value"), "\n",
            "each event: ", Operations(body), " read ", Counted(columns, "column"), " (",
            columns * sizeof(double), is_sum ? " bytes, and any weight" : " bytes", ") and give ",
            Counted(plan.sum_count(), is_sum ? "sum" : "result"), "\n");
  if (plan.bin_count > 0) {
    StrAppend(&text, "for the tables of parameters, each event also adds to ", plan.scatter_count,
              " of ", Counted(plan.bin_count, "bin"), "\n");
  }
  if (!plan.loop_blocks.empty()) {
    StrAppend(&text, "for the Hessian, each event also adds to ", Shapes(plan.loop_blocks), "\n");
  }
  if (plan.by_terms) text += "long sums in few parameters are taken a term at a time\n";
  if (is_sum) StrAppend(&text, "after the sum: ", Operations(plan.after_sum), "\n");
  if (use.order() == 2 && !plan.whole_hessian) {
    text += "a Hessian runs this once for each free parameter\n";
  }
  return text + rows + caveat;
}

}  // namespace gradwire::compiler
