#include "server/compiler/pieces.h"

#include <functional>
#include <map>
#include <utility>

#include "server/compiler/checkpoint.h"

// A sweep from the root hands each value the terms that it is multiplied by. It passes through
// sums, selects and products with a linear form, and ends at linear forms and products of two.

namespace gradwire::compiler {
namespace {

using enum Opcode;

constexpr size_t kMostScales = 1024;      // Of one value.
constexpr size_t kMostTerms = 2'000'000;  // Of all pieces.

class Cutter {
 public:
  Cutter(Simplifier& graph, LinearForms& forms) : g_(graph), forms_(forms), math_(graph) {}

  bool Cut(NodeId root) {
    const size_t first_stuck = result_.stuck.size();
    passed_.clear();
    rest_.clear();
    owed_ = {{root, {{math_.One(), g_.Bool(true)}}}};
    while (!owed_.empty()) {
      Checkpoint();
      const auto entry = owed_.extract(owed_.begin());
      if (entry.mapped().size() > kMostScales) return false;
      terms_ += entry.mapped().size();
      Visit(entry.key(), entry.mapped());
      if (terms_ > kMostTerms) return false;
    }

    for (size_t k = first_stuck; k < result_.stuck.size(); ++k) {
      rest_[result_.stuck[k]] = result_.stuck[k];
    }
    for (auto step = passed_.rbegin(); step != passed_.rend(); ++step) Rebuild(*step);
    result_.rest.push_back(Rest(root));
    return true;
  }

  Pieces Finish() && { return std::move(result_); }

 private:
  struct Scale {
    SeparatedProduct term;
    NodeId mask;  // Where this fails, the value is in a branch not taken, and may be NaN.
  };
  using Scales = std::vector<Scale>;

  // The sweep went on to the operands from `first` to `last`.
  struct Passed {
    NodeId id;
    size_t first, last;
  };

  void Visit(NodeId id, const Scales& scales) {
    if (const std::optional<Terms> linear = forms_.Linear(id)) return End(scales, *linear, {});
    const Node node = g_[id];
    if (node.exact) return result_.stuck.push_back(id);

    if (node.opcode == kNeg || node.opcode == kAdd || node.opcode == kSub) {
      for (size_t k = 0; k < node.operands.size(); ++k) {
        Terms sign = {math_.One()};
        if (node.opcode == kNeg || (node.opcode == kSub && k == 1)) math_.Negate(sign);
        Pass(scales, sign, node.operands[k]);
      }
      return passed_.push_back({id, 0, node.operands.size() - 1});
    }
    if (node.opcode == kSelect && !g_[node.operands[0]].mixed()) {
      Branch(scales, node.operands[0], node.operands[1]);
      Branch(scales, g_.Not(node.operands[0]), node.operands[2]);
      return passed_.push_back({id, 1, 2});
    }
    if (node.opcode != kMul) return result_.stuck.push_back(id);

    const std::optional<Terms> a = forms_.Linear(node.operands[0]);
    const std::optional<Terms> b = forms_.Linear(node.operands[1]);
    if (a && b) return End(scales, *a, *b);
    if ((!a && !b) || scales.size() * (a ? a : b)->size() > kMostScales) {
      return result_.stuck.push_back(id);
    }
    const size_t other = a ? 1 : 0;
    Pass(scales, a ? *a : *b, node.operands[other]);
    passed_.push_back({id, other, other});
  }

  Terms Masked(Terms terms, NodeId mask) {
    math_.Mask(terms, mask);
    return terms;
  }

  void Pass(const Scales& scales, const Terms& by, NodeId to) {
    for (const Scale& scale : scales) {
      for (const SeparatedProduct& term : by) {
        const SeparatedProduct factor = g_.Is(term.event, 1) ? term : Masked({term}, scale.mask)[0];
        owed_[to].push_back({math_.Times(scale.term, factor), scale.mask});
      }
    }
  }

  void Branch(const Scales& scales, NodeId condition, NodeId to) {
    for (const Scale& scale : scales) {
      owed_[to].push_back(math_.MasksEvents(condition)
                              ? Scale{scale.term, g_.And(scale.mask, condition)}
                              : Scale{Masked({scale.term}, condition)[0], scale.mask});
    }
  }

  void End(const Scales& scales, const Terms& left, const Terms& right) {
    if (left.empty()) return;  // A literal zero.
    terms_ += scales.size() * (left.size() + right.size());
    if (terms_ > kMostTerms) return;
    for (const Scale& scale : scales) {
      result_.pieces.push_back(
          {result_.rest.size(), scale.term, Masked(left, scale.mask), Masked(right, scale.mask)});
    }
  }

  NodeId Rest(NodeId id) {
    const auto found = rest_.find(id);
    return found == rest_.end() ? g_.Real(0) : found->second;
  }

  void Rebuild(const Passed& step) {
    Node node = g_[step.id];
    for (size_t k = step.first; k <= step.last; ++k) node.operands[k] = Rest(node.operands[k]);
    rest_[step.id] = g_.Make(node.opcode, std::move(node.operands));
  }

  Simplifier& g_;
  LinearForms& forms_;
  TermMath math_;
  std::map<NodeId, Scales, std::greater<>> owed_;
  std::vector<Passed> passed_;
  std::map<NodeId, NodeId> rest_;  // Of the values visited. Those that are missing have none.
  size_t terms_ = 0;
  Pieces result_;
};

}  // namespace

std::optional<Pieces> CutIntoPieces(Simplifier& graph, LinearForms& forms,
                                    std::span<const NodeId> roots) {
  Cutter cutter(graph, forms);
  for (const NodeId root : roots) {
    if (!cutter.Cut(root)) return std::nullopt;
  }
  return std::move(cutter).Finish();
}

}  // namespace gradwire::compiler
