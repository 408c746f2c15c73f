#include "client/cpp/quadrature.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <set>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "client/cpp/node.h"
#include "gradwire/ir/text.h"
#include "gradwire/status_macros.h"

namespace gradwire::internal {
namespace {

using NodePointer = std::shared_ptr<const Node>;

constexpr double kMostNodes = 2'200'000, kMostWrittenSteps = 300'000;
// The nodes in a piece that a quadrature of one, two or three axes starts with.
constexpr size_t kInADataset[] = {256, 32, 16}, kWrittenOut[] = {32, 16, 8};
// A piece among so many is short, and starts with fewer.
constexpr size_t kManyPieces = 16, kInAShortPiece = 8;
constexpr size_t kLeastFine = 64;       // The coarsest rule that reaches the ends of its pieces.
constexpr size_t kProbeNodes = 16'384;  // In all, to look for a peak that no breakpoint marks.
constexpr double kReach = 3.2;          // Of a tanh-sinh rule.
constexpr char kPiece[] = "@piece ", kOffset[] = "@offset ";

// Each once, operands first, and none inside an Integral.
std::vector<NodePointer> NodesOf(const Expr& root) {
  std::vector<NodePointer> nodes;
  absl::flat_hash_set<const Node*> seen;
  for (std::vector<std::pair<NodePointer, size_t>> stack = {{Node::Of(root), 0}}; !stack.empty();) {
    auto& [node, next] = stack.back();
    if (node->dataset != nullptr || next == node->operands.size()) {
      nodes.push_back(std::move(node));
      stack.pop_back();
    } else if (NodePointer operand = node->operands[next++]; seen.insert(operand.get()).second) {
      stack.emplace_back(std::move(operand), 0);
    }
  }
  return nodes;
}

// `change` sees each node with its operands already replaced.
absl::StatusOr<Expr> Rewritten(const Expr& root,
                               const std::function<absl::StatusOr<Expr>(const Expr&)>& change) {
  absl::flat_hash_map<const Node*, NodePointer> done;
  for (const NodePointer& node : NodesOf(root)) {
    NodePointer rebuilt = node;
    auto operands = node->operands;
    for (auto& operand : operands) operand = node->dataset ? operand : done.at(operand.get());
    if (operands != node->operands) {
      auto copy = std::make_shared<Node>(*node);
      copy->operands = std::move(operands);
      rebuilt = std::move(copy);
    }
    GW_ASSIGN_OR_RETURN(const Expr changed, change(Expr(std::move(rebuilt))));
    done[node.get()] = Node::Of(changed);
  }
  return Expr(done.at(Node::Of(root).get()));
}

Expr Substituted(const Expr& root, const std::string& column, const Expr& value) {
  return *Rewritten(root, [&](const Expr& each) {
    const Node& node = *Node::Of(each);
    return node.op == ir::Op::kInput && node.name == column ? value : each;
  });
}

struct UnitNode {
  double offset, weight;
};

// The root of a Legendre polynomial that is k-th from 1, by Newton's method.
UnitNode GaussNode(size_t k, size_t count) {
  constexpr int kSteps = 6;
  double x = std::cos(std::numbers::pi * (k + 0.75) / (count + 0.5)), slope = 0;
  for (int step = 0; step < kSteps; ++step) {
    double value = x, before = 1;
    for (size_t n = 2; n <= count; ++n) {
      before = std::exchange(value, ((2 * n - 1) * x * value - (n - 1) * before) / n);
    }
    slope = count * (x * value - before) / (x * x - 1);
    x -= value / slope;
  }
  return {(1 - x) / 2, 1 / ((1 - x * x) * slope * slope)};
}

UnitNode TanhSinhNode(size_t k, size_t count) {
  const double step = 2 * kReach / count, t = step * (k + 0.5);
  const double distance = 1 / (1 + std::exp(std::numbers::pi * std::sinh(t)));
  return {distance, step * std::numbers::pi * std::cosh(t) * distance * (1 - distance)};
}

std::vector<UnitNode> UnitRule(size_t count) {
  std::vector<UnitNode> nodes;
  for (size_t k = 0; k < count / 2; ++k) {
    const UnitNode node = count < kLeastFine ? GaussNode(k, count) : TanhSinhNode(k, count);
    nodes.insert(nodes.end(), {node, {-node.offset, node.weight}});
  }
  return nodes;
}

size_t NodesInAPiece(const Axis& axis, size_t rank, bool written, const Refinement& refinement) {
  const size_t first =
      axis.pieces > kManyPieces ? kInAShortPiece : (written ? kWrittenOut : kInADataset)[rank - 1];
  const auto steps = refinement.steps.find(axis.observable);
  const bool is_fine = refinement.is_unchecked && rank == 1 && axis.pieces <= kManyPieces;
  if (steps == refinement.steps.end()) return is_fine ? 2 * kLeastFine : first;
  size_t count = std::max(kLeastFine, 2 * first) << (steps->second - 1);
  while (refinement.is_probe && rank == 1 && !written && count * axis.pieces < kProbeNodes)
    count *= 2;
  return count;
}

Rule RuleOf(const std::vector<Axis>& axes, const std::vector<size_t>& counts, size_t size) {
  Rule rule{.weights = std::vector<double>(size, 1)};
  for (size_t a = 0, stride = 1; a < axes.size(); stride *= axes[a].pieces * counts[a], ++a) {
    const std::vector<UnitNode> unit = UnitRule(counts[a]);
    auto& pieces = rule.pieces[kPiece + axes[a].observable];
    auto& offsets = rule.offsets[kOffset + axes[a].observable];
    for (size_t row = 0; row < size; ++row) {
      const size_t place = row / stride;
      pieces.push_back(static_cast<int64_t>(place / counts[a] % axes[a].pieces));
      offsets.push_back(unit[place % counts[a]].offset);
      rule.weights[row] *= unit[place % counts[a]].weight;
    }
  }
  return rule;
}

Expr WrittenOut(Expr total, const std::vector<Axis>& axes, const std::vector<size_t>& counts) {
  for (size_t a = axes.size(); a-- > 0;) {
    std::vector<Expr> terms;
    for (uint32_t piece = 0; piece < axes[a].pieces; ++piece) {
      const Expr own = Substituted(total, kPiece + axes[a].observable, Int(piece));
      for (const auto [offset, weight] : UnitRule(counts[a])) {
        terms.push_back(Substituted(own, kOffset + axes[a].observable, offset) * weight);
      }
    }
    total = Add(terms);
  }
  return total;
}

absl::StatusOr<Expr> Summed(const Node& quadrature, const Refinement& refinement,
                            const Integrate& integrate) {
  const std::vector<Axis>& axes = quadrature.axes;
  const Expr integrand(quadrature.operands.front());
  const std::vector<NodePointer> nodes = NodesOf(integrand);
  const auto is_conditional = [&](const NodePointer& node) {
    return node->op == ir::Op::kInput && std::ranges::none_of(axes, [&](const Axis& axis) {
             return node->name == kPiece + axis.observable ||
                    node->name == kOffset + axis.observable;
           });
  };
  const bool written = !integrate || std::ranges::any_of(nodes, is_conditional);
  std::vector<size_t> counts;
  double size = 1;
  for (const Axis& axis : axes) {
    size *= 1.0 * axis.pieces *
            counts.emplace_back(NodesInAPiece(axis, axes.size(), written, refinement));
  }
  if (written ? size * nodes.size() > kMostWrittenSteps : size > kMostNodes) {
    return absl::ResourceExhaustedError("the quadrature over " +
                                        ir::Quoted(axes.front().observable) + " is too large");
  }
  if (written) return WrittenOut(integrand, axes, counts);
  return integrate(integrand, RuleOf(axes, counts, static_cast<size_t>(size)));
}

}  // namespace

Refinement Refinement::Finer(const std::string& observable, bool probe) const {
  Refinement finer{steps, probe};
  ++finer.steps[observable];
  return finer;
}

absl::StatusOr<Expr> WithRules(const Expr& root, const Refinement& refinement,
                               const Integrate& integrate) {
  return Rewritten(root, [&](const Expr& each) -> absl::StatusOr<Expr> {
    const Node& node = *Node::Of(each);
    if (node.axes.empty()) return each;
    return Summed(node, refinement, integrate);
  });
}

std::vector<std::string> RuledObservables(const Expr& root) {
  std::set<std::string> names;
  for (const NodePointer& node : NodesOf(root)) {
    for (const Axis& axis : node->axes) names.insert(axis.observable);
  }
  return {names.begin(), names.end()};
}

}  // namespace gradwire::internal
