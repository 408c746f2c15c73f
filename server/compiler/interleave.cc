#include "server/compiler/interleave.h"

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "server/compiler/checkpoint.h"
#include "server/compiler/schedule.h"

namespace gradwire::compiler {
namespace {

using enum Opcode;

constexpr size_t kLeastTerms = 8;
// With more, a value is taken to belong to all terms, and not to one.
constexpr uint32_t kMostUsesInATerm = 11;

bool IsLink(const Node& node) {
  const bool adds = IsAdditive(node.opcode) || node.opcode == kMulAdd;
  return node.mixed() && (node.opcode == kOr || (adds && !node.exact));
}

std::span<const NodeId> Addends(const Node& link) {
  return std::span<const NodeId>(link.operands).subspan(link.opcode == kMulAdd ? 2 : 0);
}

// By node: how many links end in it, if only a later link of the same chain reads it. Otherwise 0.
std::vector<uint32_t> InnerLinks(const Graph& body) {
  const std::vector<uint32_t> uses = CountUses(body);
  std::vector<uint32_t> links(body.size()), inner(body.size());
  for (NodeId id = 0; id < body.size(); ++id) {
    if (!IsLink(body[id])) continue;
    links[id] = 1;
    for (const NodeId addend : Addends(body[id])) {
      if (uses[addend] == 1) inner[addend] = links[addend];
      links[id] += inner[addend];
    }
  }
  return inner;
}

class Interleaver {
 public:
  Interleaver(const Graph& body, size_t parts)
      : body_(body),
        uses_(CountUses(body)),
        inner_(InnerLinks(body)),
        ready_(body.size()),
        moved_(body.size()) {
    for (size_t k = 0; k < std::min(parts, body.outputs.size()); ++k) {
      value_end_ = std::max(value_end_, body.outputs[k]);
    }
  }

  Graph Run() && {
    for (NodeId id = 0; id < body_.size(); ++id) {
      Checkpoint(regrouped_.size());
      ready_[id] = WhenReady(id);
      const std::vector<SignedProduct> terms =
          IsLink(body_[id]) && inner_[id] == 0 ? TermsOf(id) : std::vector<SignedProduct>();
      const bool is_long = terms.size() >= kLeastTerms, in_value = id <= value_end_;
      moved_[id] = is_long && !in_value ? Chain(body_[id], terms) : Copy(id);
      if (in_value && IsLink(body_[id])) steps_.emplace_back(ready_[id], moved_[id]);
      if (is_long) last_chain_ = id;
    }

    // Schedule finishes its outputs in turn, so the steps are passed off as the first of those.
    std::ranges::sort(steps_);
    std::vector<NodeId> order;
    order.reserve(steps_.size() + body_.outputs.size());
    for (const auto& [time, node] : steps_) order.push_back(node);
    for (const NodeId output : body_.outputs) order.push_back(moved_[output]);
    Graph result = Schedule(regrouped_, order, NoBoundary);
    result.outputs.erase(result.outputs.begin(), result.outputs.begin() + std::ssize(steps_));
    return result;
  }

 private:
  struct SignedProduct {
    Operands factors;  // One, or the two of a multiply-add.
    bool negated;
    NodeId ready;
    size_t place;  // Breaks ties, so that no sorting algorithm has a say in the bits.
  };

  // Time is counted in the nodes of the value. A derivative's node is ready when its operands are,
  // and so is one of the value's that builds on a term of an earlier sum.
  NodeId WhenReady(NodeId id) const {
    const Node& node = body_[id];
    if (!node.mixed() || node.operands.empty()) return 0;
    const NodeId latest =
        std::ranges::max(node.operands, {}, [&](NodeId operand) { return ready_[operand]; });
    const bool builds_on_a_term =
        ready_[latest] > 0 && ready_[latest] < last_chain_ && uses_[latest] <= kMostUsesInATerm;
    return id > value_end_ || builds_on_a_term ? ready_[latest] : id;
  }

  // In the order that they are ready.
  std::vector<SignedProduct> TermsOf(NodeId root) const {
    std::vector<SignedProduct> terms;
    const auto add = [&](Operands factors, bool negated) {
      const NodeId ready = std::max(ready_[factors.front()], ready_[factors.back()]);
      terms.push_back({std::move(factors), negated, ready, terms.size()});
    };
    for (std::vector<std::pair<NodeId, bool>> links = {{root, false}}; !links.empty();) {
      const Node& link = body_[links.back().first];
      const bool negated = links.back().second;
      links.pop_back();
      if (link.opcode == kMulAdd) add({link.operands[0], link.operands[1]}, negated);
      const std::span<const NodeId> addends = Addends(link);
      for (size_t k = 0; k < addends.size(); ++k) {
        const bool minus = negated != (link.opcode == kNeg || (link.opcode == kSub && k == 1));
        if (inner_[addends[k]] > 0) {
          links.emplace_back(addends[k], minus);
        } else {
          add({addends[k]}, minus);
        }
      }
    }
    std::ranges::sort(terms, {},
                      [](const SignedProduct& term) { return std::pair(term.ready, term.place); });
    return terms;
  }

  NodeId Chain(const Node& root, std::span<const SignedProduct> terms) {
    const auto make = [&](Opcode opcode, Operands operands) {
      return regrouped_.Append({opcode, root.type, std::move(operands), 0, false, root.dependence});
    };
    std::optional<NodeId> total;
    for (const SignedProduct& term : terms) {
      NodeId first = moved_[term.factors.front()];
      if (term.negated && (!total || term.factors.size() == 2)) first = make(kNeg, {first});
      if (term.factors.size() == 2) {
        const NodeId second = moved_[term.factors.back()];
        total = total ? make(kMulAdd, {first, second, *total}) : make(kMul, {first, second});
      } else {
        const Opcode opcode = root.opcode == kOr ? kOr : term.negated ? kSub : kAdd;
        total = total ? make(opcode, {*total, first}) : first;
      }
      steps_.emplace_back(term.ready, *total);
    }
    return total.value();
  }

  // If it lies inside a long chain, nothing will read the copy.
  NodeId Copy(NodeId id) {
    Node node = body_[id];
    for (NodeId& operand : node.operands) operand = moved_[operand];
    return regrouped_.Append(std::move(node));
  }

  const Graph& body_;
  const std::vector<uint32_t> uses_;
  const std::vector<uint32_t> inner_;
  std::vector<NodeId> ready_;
  NodeId value_end_ = 0;  // All that the value needs comes up to here, and nothing else does.
  NodeId last_chain_ = 0;
  std::vector<NodeId> moved_;
  Graph regrouped_;
  std::vector<std::pair<NodeId, NodeId>> steps_;  // When, and which node of `regrouped_`.
};

}  // namespace

Graph Interleave(const Graph& body, size_t parts) {
  // The value's terms are made in the order that it adds them, however it was written.
  const Graph in_order = Schedule(body, body.outputs, NoBoundary, InnerLinks(body));
  return Interleaver(in_order, parts).Run();
}

size_t MostAlive(const Graph& body) {
  std::vector<bool> alive(body.size());
  size_t count = 0, most = 0;
  for (NodeId id = body.size(); id-- > 0;) {
    if (alive[id]) --count;
    for (const NodeId operand : body[id].operands) {
      if (alive[operand] || IsLeaf(body[operand].opcode)) continue;
      alive[operand] = true;
      ++count;
    }
    most = std::max(most, count);
  }
  return most + body.outputs.size();
}

}  // namespace gradwire::compiler
