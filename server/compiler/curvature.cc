#include "server/compiler/curvature.h"

#include <algorithm>
#include <map>
#include <utility>

#include "server/compiler/checkpoint.h"
#include "server/compiler/differentiate.h"
#include "server/compiler/form_blocks.h"
#include "server/compiler/holds.h"
#include "server/compiler/tangents.h"
#include "server/compiler/terms.h"

namespace gradwire::compiler {
namespace {

using enum Opcode;

// Each variable or parameter takes a sweep over the graph. So many visits take about a second.
constexpr size_t kMostVisits = 100'000'000;
// A narrower form would leave the patches of a block's product mostly empty.
constexpr size_t kLeastBlockWidth = 8;

class Builder {
 public:
  Builder(Simplifier& graph, size_t free_count, size_t most_steps)
      : g_(graph), free_count_(free_count), most_steps_(most_steps), zero_(graph.Real(0)) {}

  std::optional<Curvature> Run(NodeId term, Method method) && {
    const Forms forms = method == Method::kByParameters ? Forms::kNone
                        : method == Method::kFlatForms  ? Forms::kFlat
                                                        : Forms::kNested;
    const HeldTerm held = HoldVariables(g_, term, forms);
    FindVariables(held);
    if (method == Method::kByParameters) {
      if (!ByParameters()) return std::nullopt;
    } else {
      if (!SweepVariables()) return std::nullopt;
      TakeAsComplexLogarithm(held.root);
      FindChanges();
      if (method == Method::kGramBlocks && !TakeOutBlocks()) return std::nullopt;
      if (!Unroll()) return std::nullopt;
    }

    absl::flat_hash_map<NodeId, NodeId> seeds;
    for (size_t k = 0; k < uniform_count_; ++k) {
      seeds[variables_[k].passed.value] = total_changes_[k];
    }
    result_.product = TangentSweep(g_, result_.gradient).Run([&](NodeId id) -> Seeded {
      if (const auto seed = seeds.find(id); seed != seeds.end()) return seed->second;
      if (g_[id].per_event() || g_[id].opcode == kHold) return zero_;
      return AlongDirection(g_, id, free_count_);
    });
    return std::move(result_);
  }

 private:
  // An element of W's upper triangle.
  struct Element {
    size_t row, column;
    NodeId value;
  };

  // Those that the gradient does not reach, as one that only feeds a floor, are left out.
  void FindVariables(const HeldTerm& term) {
    HeldAdjoints adjoints;
    result_.gradient = DifferentiateHeld(g_, term.root, free_count_, adjoints);
    result_.magnitude = zero_;
    const auto add = [&](std::span<const NodeId> holds) {
      for (const NodeId hold : holds) {
        const auto found = adjoints.find(hold);
        if (found == adjoints.end()) continue;
        holds_.push_back(hold);
        variables_.push_back(found->second);
      }
    };
    add(term.uniforms);
    uniform_count_ = holds_.size();
    add(term.forms);
    total_changes_.assign(uniform_count_, zero_);
  }

  NodeId Held(size_t variable) const { return g_[holds_[variable]].operands[0]; }

  std::vector<NodeId> Uniforms() const {
    std::vector<NodeId> uniforms(uniform_count_);
    for (size_t k = 0; k < uniform_count_; ++k) uniforms[k] = Held(k);
    return uniforms;
  }

  std::vector<NodeId> EachEventsAdjoints() const {
    std::vector<NodeId> adjoints;
    adjoints.reserve(variables_.size());
    for (const HeldAdjoint& variable : variables_) adjoints.push_back(variable.each);
    return adjoints;
  }

  // Of x - y and y - x, one is made as the other's negation, so that they share a column or a
  // total.
  void AddProduct(NodeId& sum, NodeId a, NodeId b) {
    sum = g_.Add(sum, g_.Mul(a, b));
    if (g_[sum].opcode != kSub) return;
    const NodeId x = g_[sum].operands[0], y = g_[sum].operands[1];
    if (x > y) sum = g_.Neg(g_.Sub(y, x));
  }

  bool ByParameters() {
    const std::vector<NodeId> uniforms = Uniforms(), adjoints = EachEventsAdjoints();
    const TangentSweep on_host(g_, uniforms), in_loop(g_, adjoints);
    if (free_count_ * in_loop.size() > most_steps_) return false;
    if (free_count_ * g_.size() > kMostVisits) return false;
    for (size_t parameter = 0; parameter < free_count_; ++parameter) {
      const std::vector<NodeId> partials = on_host.Run([&](NodeId id) -> Seeded {
        if (g_[id].opcode != kFree) return std::nullopt;
        return g_.Real(g_[id].literal == parameter ? 1 : 0);
      });
      const std::vector<NodeId> changes = in_loop.Run([&](NodeId id) -> Seeded {
        if (g_[id].opcode == kFree) return zero_;
        if (g_[id].opcode != kHold) return std::nullopt;
        const auto hold = std::ranges::lower_bound(holds_, id);
        return hold != holds_.end() && *hold == id ? partials[hold - holds_.begin()] : zero_;
      });
      const NodeId direction = g_.Leaf(kFree, Type::kReal, free_count_ + parameter);
      for (size_t k = 0; k < uniform_count_; ++k) {
        AddProduct(total_changes_[k], g_.Call(kSum, changes[k]), direction);
      }
    }
    return true;
  }

  // One sweep for each variable gives a column of W, and the forms' derivatives in that variable.
  // The adjoint that passes through a form is held too, which keeps the form's insides out of the
  // rest of W.
  bool SweepVariables() {
    const size_t count = variables_.size();
    std::vector<NodeId> values = EachEventsAdjoints();
    for (size_t k = uniform_count_; k < count; ++k) values.push_back(Held(k));
    const TangentSweep sweep(g_, values);
    if (count * g_.size() > kMostVisits) return false;

    gradients_.resize(count);
    const NodeId one = g_.Real(1);
    size_t entries = 0;
    for (size_t j = 0; j < count; ++j) {
      if (j < uniform_count_) {
        gradients_[j][j] = one;
      } else {
        MaskGradients(j);
      }
      const std::vector<NodeId> tangents = sweep.Run([&](NodeId id) -> Seeded {
        if (g_[id].opcode != kHold && g_[id].opcode != kFree) return std::nullopt;
        return id == holds_[j] ? one : zero_;
      });
      for (size_t i = 0; i <= j; ++i) {
        if (!g_.Is(tangents[i], 0)) elements_.push_back({i, j, tangents[i]});
      }
      for (size_t k = std::max(j + 1, uniform_count_); k < count; ++k) {
        entries += AddScaled(gradients_[k], tangents[count + k - uniform_count_], gradients_[j]);
      }
      Checkpoint(entries + elements_.size());
    }
    return true;
  }

  // Returns how many entries it visited.
  size_t AddScaled(SparseGradient& sum, NodeId scale, const SparseGradient& partials) {
    if (g_.Is(scale, 0)) return 0;
    for (const auto& [uniform, derivative] : partials) {
      AddProduct(sum.try_emplace(uniform, zero_).first->second, scale, derivative);
    }
    return partials.size();
  }

  // In a branch that is not taken W is zero, but a form's derivatives may be NaN.
  void MaskGradients(size_t form) {
    const NodeId guard = variables_[form].passed.guard;
    if (guard == g_.Bool(true)) return;
    TermMath math(g_);
    for (auto& [uniform, derivative] : gradients_[form]) {
      SeparatedProduct term = math.Atom(derivative);
      const NodeId factor = std::exchange(term.factor, g_.Real(1));
      derivative = g_.Mul(factor, g_.Select(guard, math.Value(term), zero_));
    }
  }

  // The value without its factors that have no derivative. It multiplies `factor` by those.
  NodeId Unscaled(NodeId id, NodeId& factor) {
    while (g_[id].opcode == kNeg || g_[id].opcode == kMul) {
      NodeId inner = g_[id].operands.front();
      NodeId by = g_[id].opcode == kNeg ? g_.Real(-1) : g_[id].operands.back();
      if (g_[by].has_derivative()) std::swap(inner, by);
      if (g_[by].has_derivative()) break;
      factor = g_.Mul(factor, by);
      id = inner;
    }
    return id;
  }

  // Which variable a node is, or their count if it is no form.
  size_t FormOf(NodeId id) const {
    return std::find(holds_.begin() + uniform_count_, holds_.end(), id) - holds_.begin();
  }

  size_t SquaredFormOf(NodeId id) const {
    const Node& node = g_[id];
    const bool square = node.opcode == kMul && node.operands[0] == node.operands[1];
    return square ? FormOf(node.operands[0]) : holds_.size();
  }

  // If the term is w log(c (x^2 + y^2)) for forms x and y, rewrites their part of Z' W Z as
  // curvature.h says.
  void TakeAsComplexLogarithm(NodeId root) {
    NodeId weight = g_.Real(1), ignored = weight;
    const NodeId logarithm = Unscaled(root, weight);
    if (g_[logarithm].opcode != kLog) return;
    const size_t whole = FormOf(g_[logarithm].operands[0]);
    if (whole == holds_.size()) return;
    const NodeId norm = Unscaled(Held(whole), ignored);
    if (g_[norm].opcode != kAdd) return;
    const size_t x = SquaredFormOf(g_[norm].operands[0]), y = SquaredFormOf(g_[norm].operands[1]);
    // Were one made from the other, W would have more in it than the logarithm gives.
    if (std::max(x, y) == holds_.size() || x == y) return;
    const NodeId both[] = {Held(x), Held(y)};
    const std::vector<uint32_t> uses = CountUses(g_.graph(), both);
    if (uses[holds_[x]] > 0 || uses[holds_[y]] > 0) return;

    const NodeId inverse = g_.Div(g_.Real(1), norm);
    const NodeId re = g_.Mul(holds_[x], inverse), im = g_.Mul(holds_[y], inverse);
    SparseGradient of_size, of_phase;
    AddScaled(of_size, re, gradients_[x]);
    AddScaled(of_size, im, gradients_[y]);
    AddScaled(of_phase, re, gradients_[y]);
    AddScaled(of_phase, g_.Neg(im), gradients_[x]);
    gradients_[x] = std::move(of_size);
    gradients_[y] = std::move(of_phase);
    std::erase_if(elements_, [&](const Element& element) {
      return element.column == whole || element.column == x || element.column == y;
    });
    const NodeId twice = g_.Mul(g_.Real(2), weight);
    elements_.push_back({x, x, g_.Neg(twice)});
    elements_.push_back({y, y, twice});
  }

  // A uniform that only a branch not taken reads may have a derivative of NaN.
  void FindChanges() {
    changes_ = Tangents(g_, Uniforms(), free_count_);
    for (size_t k = 0; k < uniform_count_; ++k) {
      changes_[k] = g_.Select(variables_[k].passed.guard, changes_[k], zero_);
    }
  }

  bool TakeOutBlocks() {
    std::vector<FormPair> pairs;
    std::erase_if(elements_, [&](const Element& element) {
      const SparseGradient &left = gradients_[element.row], &right = gradients_[element.column];
      if (std::min(left.size(), right.size()) < kLeastBlockWidth) return false;
      pairs.push_back({element.value, &left, &right});
      return true;
    });
    std::optional<LoopBlocks> loop =
        SumAsBlocks(g_, pairs, changes_, total_changes_, result_.magnitude);
    if (!loop || loop->blocks.empty()) return false;
    result_.loop = *std::move(loop);
    return true;
  }

  bool Unroll() {
    std::vector<SparseGradient> weighted(variables_.size());  // W Z.
    size_t steps = 0;
    for (const auto& [row, column, value] : elements_) {
      steps += AddScaled(weighted[row], value, gradients_[column]);
      if (row != column) steps += AddScaled(weighted[column], value, gradients_[row]);
      if (steps > most_steps_) return false;
    }
    for (size_t k = 0; k < weighted.size(); ++k)
      steps += gradients_[k].size() * weighted[k].size() / 2;
    if (steps > most_steps_) return false;

    std::map<std::pair<size_t, size_t>, NodeId> triangle;
    for (size_t k = 0; k < weighted.size(); ++k) {
      for (const auto& [i, derivative] : gradients_[k]) {
        for (auto right = weighted[k].lower_bound(i); right != weighted[k].end(); ++right) {
          NodeId& sum = triangle.try_emplace({i, right->first}, zero_).first->second;
          AddProduct(sum, derivative, right->second);
        }
      }
    }
    std::vector<NodeId> magnitudes(uniform_count_, zero_);  // By row.
    const auto size = [&](NodeId value) { return g_.Call(kAbs, value); };
    for (const auto& [place, each] : triangle) {
      const auto [i, j] = place;
      const NodeId total = g_.Call(kSum, each);
      AddProduct(total_changes_[i], total, changes_[j]);
      if (i != j) AddProduct(total_changes_[j], total, changes_[i]);
      AddProduct(magnitudes[i], g_.Mul(g_.Real(i == j ? 1 : 2), size(total)), size(changes_[j]));
    }
    for (size_t i = 0; i < uniform_count_; ++i) {
      AddProduct(result_.magnitude, magnitudes[i], size(changes_[i]));
    }
    return true;
  }

  Simplifier& g_;
  const size_t free_count_, most_steps_;
  const NodeId zero_;

  // By variable. The uniforms come first.
  std::vector<NodeId> holds_;
  std::vector<HeldAdjoint> variables_;
  std::vector<SparseGradient> gradients_;  // The rows of Z.
  size_t uniform_count_ = 0;

  std::vector<Element> elements_;  // Those not yet summed.
  // By uniform, along the direction: its own change, and that of the total of its adjoints.
  std::vector<NodeId> changes_, total_changes_;
  Curvature result_;
};

}  // namespace

std::optional<Curvature> DifferentiateTwice(Simplifier& graph, NodeId term, size_t free_count,
                                            Method method, size_t most_steps) {
  return Builder(graph, free_count, most_steps).Run(term, method);
}

}  // namespace gradwire::compiler
