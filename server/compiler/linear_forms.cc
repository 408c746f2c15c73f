#include "server/compiler/linear_forms.h"

#include <algorithm>
#include <utility>

#include "server/compiler/checkpoint.h"
#include "server/compiler/complex_math.h"

namespace gradwire::compiler {
namespace {

using enum Opcode;

constexpr size_t kTermsPerNode = 32;
constexpr size_t kSpareTerms = 200'000;

}  // namespace

std::vector<bool> FindFactors(const Graph& graph, std::span<const uint32_t> uses) {
  std::vector<bool> found(uses.size());
  for (NodeId id = uses.size(); id-- > 0;) {
    const Node& node = graph[id];
    const bool product =
        node.opcode == kMul && graph[node.operands[0]].mixed() && graph[node.operands[1]].mixed();
    if (uses[id] == 0 || !(product || found[id])) continue;
    for (const NodeId operand : node.operands) found[operand] = true;
  }
  return found;
}

LinearForms::LinearForms(Simplifier& graph, std::span<const NodeId> roots, Reach reach,
                         Centres* centres)
    : g_(graph),
      math_(graph),
      reach_(reach),
      centres_(centres),
      guarded_(centres != nullptr),
      uses_(CountUses(graph.graph(), roots)),
      in_product_(FindFactors(graph.graph(), uses_)),
      forms_(uses_.size()),
      values_(uses_.size()),
      budget_(kSpareTerms + kTermsPerNode * (uses_.size() - std::ranges::count(uses_, 0))) {
  std::vector<bool> is_branch(uses_.size());
  for (NodeId id = uses_.size(); id-- > 0;) {
    const Node& node = g_[id];
    if (uses_[id] == 0) continue;
    for (const NodeId operand : node.operands) {
      is_branch[operand] = node.opcode == kSelect && uses_[operand] == 1;
    }
  }

  for (NodeId id = 0; id < uses_.size(); ++id) {
    Checkpoint();
    if (uses_[id] == 0) continue;
    std::optional<Form> expansion = guarded_ && in_product_[id] ? Expansion(id) : std::nullopt;
    Form& form = forms_[id] = expansion ? *std::move(expansion) : Make(id);
    if (!is_branch[id]) ApplyMasks(form);
    if (form.merged) form.separates = math_.Separates(form.terms);  // A long sum already knows.
    if (uses_[id] > 1 && Merged(id).terms.size() > 1) form.shared |= g_[id].mixed();
  }
}

NodeId LinearForms::Value(NodeId id) {
  if (!g_[id].mixed() || g_[id].exact || IsLeaf(g_[id].opcode)) return id;
  if (!values_[id]) {
    if (g_[id].type == Type::kTuple) {
      Opaque(id);
    } else {
      values_[id] = math_.Value(Merged(id).terms);
    }
  }
  return *values_[id];
}

SeparatedProduct LinearForms::AsProduct(NodeId id) {
  return forms_[id].terms.size() == 1 ? forms_[id].terms[0] : math_.Atom(Value(id));
}

std::optional<Terms> LinearForms::Linear(NodeId id) {
  if (g_[id].type != Type::kReal || !forms_[id].separates) return std::nullopt;
  Terms terms = Merged(id).terms;
  math_.MergeByEvent(terms);
  return terms;
}

LinearForms::Form LinearForms::Make(NodeId id) {
  const Node node = g_[id];
  if (node.type == Type::kTuple && (node.opcode == kSolve || !node.mixed())) return {};
  if (g_.Is(id, 0)) return {.bare = true};
  if (node.dependence == kOnFree && node.type == Type::kReal) return OfParameters(id);
  if (!node.mixed() || node.exact || IsLeaf(node.opcode)) return {{math_.Atom(id)}, !node.mixed()};

  std::optional<Form> form;
  switch (node.opcode) {
    case kNeg:
      if (!Spend(forms_[node.operands[0]].terms.size())) break;
      form = Take(node.operands[0]);
      math_.Negate(form->terms);
      break;
    case kAdd:
    case kSub:
      if (guarded_ && in_product_[id]) form = Centred(node);
      if (!form) form = Sum(node);
      break;
    case kMul:
      form = Product(node.operands[0], node.operands[1]);
      break;
    case kSelect:
      form = Choice(node);
      break;
    case kDiv:
    case kSqrt:
    case kAbs:
      form = Function(node);
      break;
    case kExp:
      form = Exponential(node);
      break;
    case kResult:
      form = Solution(node);
      break;
    default:
      break;
  }
  return form ? *std::move(form) : Opaque(id);
}

LinearForms::Form LinearForms::Opaque(NodeId id) {
  Node node = g_[id];
  for (NodeId& operand : node.operands) operand = Value(operand);
  SeparatedProduct term = math_.One();
  values_[id] = term.mixed = g_.Make(node.opcode, std::move(node.operands), node.literal);
  return {{term}};
}

// Takes constants out, so that a coupling is one coefficient whatever it was multiplied by.
LinearForms::Form LinearForms::OfParameters(NodeId id) {
  constexpr size_t kMostTerms = 64;
  const Node node = g_[id];
  if (!IsAdditive(node.opcode) && node.opcode != kMul && node.opcode != kDiv)
    return {{math_.Atom(id)}, true};
  Terms a = forms_[node.operands.front()].terms;
  Terms b = forms_[node.operands.back()].terms;
  const auto constant = [&](size_t k) { return g_[node.operands[k]].dependence == 0; };
  // The difference of two plain parameters may be exact, and so must stay whole.
  const auto scaled = [&](const Terms& terms) {
    return terms.size() > 1 ||
           (terms.size() == 1 && !g_.Is(terms[0].factor, 1) && !g_.Is(terms[0].factor, -1));
  };

  if (node.opcode == kNeg) {
    math_.Negate(a);
  } else if (node.opcode == kDiv && constant(1)) {
    math_.Scale(a, math_.Atom(g_.Div(g_.Real(1), node.operands[1])));
  } else if (node.opcode == kMul && b.size() == 1 && (a.size() == 1 || constant(1))) {
    math_.Scale(a, b[0]);
  } else if (node.opcode == kMul && a.size() == 1 && constant(0)) {
    math_.Scale(b, a[0]);
    a = std::move(b);
  } else {
    const bool opens = IsAdditive(node.opcode) && scaled(a) && scaled(b) &&
                       a.size() + b.size() <= kMostTerms && !constant(0) && !constant(1);
    met_scaled_sum_ |= opens;
    if (!opens || reach_ != Reach::kScaledSums) return {{math_.Atom(id)}, true};
    if (node.opcode == kSub) math_.Negate(b);
    a.insert(a.end(), b.begin(), b.end());
  }
  return {std::move(a), true};
}

std::optional<LinearForms::Form> LinearForms::Sum(const Node& node) {
  const NodeId a = node.operands[0];
  const NodeId b = node.operands[1];
  // x - m is exact near m, and x * y - m * y is not.
  const bool fragile = forms_[a].bare && forms_[b].bare;
  if (fragile && !guarded_) return std::nullopt;
  if (reach_ == Reach::kProducts) return CommonFactor(node);
  // A guarded caller will ask for the part that does separate.
  if (guarded_ && !(forms_[a].separates && forms_[b].separates)) return std::nullopt;
  const size_t negated = node.opcode == kSub ? forms_[b].terms.size() : 0;
  if (!Spend(Copied(a) + Copied(b) + negated)) return std::nullopt;

  Form sum = Take(a);
  Form addend = Take(b);
  if (node.opcode == kSub) math_.Negate(addend.terms);
  Append(sum, std::move(addend));
  for (size_t k = 0; fragile && k < sum.terms.size(); ++k) sum.terms[k].fragile = true;
  return sum;
}

// x - p is (x - c) + (c - p), whose powers do not cancel if c lies among the events' x.
std::optional<LinearForms::Form> LinearForms::Centred(const Node& node) {
  const size_t side = g_[node.operands[0]].per_event() ? 0 : 1;
  const NodeId x = node.operands[side];
  if (!g_[x].event_only() || g_[node.operands[1 - side]].per_event()) return std::nullopt;
  const std::optional<NodeId> centre = centres_->Of(x);
  if (!centre) return std::nullopt;
  Operands shifted = node.operands;
  shifted[side] = *centre;
  Terms terms = {math_.Atom(g_.Sub(x, *centre))};
  if (node.opcode == kSub && side == 1) math_.Negate(terms);
  terms.push_back(math_.Atom(g_.Make(node.opcode, std::move(shifted))));
  for (SeparatedProduct& term : terms) term.fragile = true;
  return Form{std::move(terms)};
}

// c * x + c * y is c * (x + y).
std::optional<LinearForms::Form> LinearForms::CommonFactor(const Node& node) {
  Terms terms = forms_[node.operands[0]].terms;
  Terms others = forms_[node.operands[1]].terms;
  if (terms.size() != 1 || others.size() != 1) return std::nullopt;
  if (node.opcode == kSub) math_.Negate(others);
  SeparatedProduct& term = terms[0];
  const SeparatedProduct& other = others[0];
  const bool opposite = other.factor == g_.Neg(term.factor);
  if (other.free != term.free || (other.factor != term.factor && !opposite)) return std::nullopt;
  const NodeId first = g_.Mul(term.event, term.mixed);
  const NodeId second = g_.Mul(other.event, other.mixed);
  term.event = term.mixed = g_.Real(1);
  return Form{{math_.Times(term, math_.Atom(g_.Make(opposite ? kSub : kAdd, {first, second})))}};
}

std::optional<LinearForms::Form> LinearForms::Product(NodeId a, NodeId b) {
  if (!Spend(forms_[a].terms.size() + forms_[b].terms.size())) return std::nullopt;
  // A sum of parameters that was opened is still one factor of another sum.
  const auto single = [&](NodeId id) -> std::optional<SeparatedProduct> {
    if (Merged(id).terms.size() == 1) return forms_[id].terms[0];
    return g_[id].mixed() ? std::nullopt : std::optional(math_.Atom(id));
  };
  if (Merged(b).terms.size() > Merged(a).terms.size()) std::swap(a, b);
  if (!single(b)) std::swap(a, b);
  const std::optional<SeparatedProduct> by = single(b);
  if (!by) return std::nullopt;

  Form product = forms_[a];
  if (!Distribute(product, *by)) {
    SeparatedProduct whole = math_.One();
    whole.mixed = Value(a);
    return Form{{math_.Times(g_[a].mixed() ? whole : math_.Atom(a), *by)}};
  }
  return product;
}

// Two routes from one sum can cancel, as in v - a * x * v. Done again and again, that expands a
// power into a polynomial whose terms are far larger than their total.
bool LinearForms::Distribute(Form& form, const SeparatedProduct& by) {
  if (form.terms.size() > 1) {
    const bool by_parameters = !g_.Is(by.free, 1);
    const bool fragile = form.shared && by_parameters;
    if (!math_.Separates(by) || (fragile && !guarded_)) return false;
    if (by_parameters) math_.MergeByEvent(form.terms);
    for (SeparatedProduct& term : form.terms) term.fragile |= fragile;
  }
  math_.Scale(form.terms, by);
  form.bare = false;
  form.separates &= math_.Separates(by);
  return true;
}

// A product of two sums, one of them short, that is itself a factor and so had better be linear.
std::optional<LinearForms::Form> LinearForms::Expansion(NodeId id) {
  constexpr size_t kMostInShorter = 6;
  constexpr size_t kMostTerms = 1024;
  const Node node = g_[id];
  if (node.opcode != kMul || node.exact) return std::nullopt;
  for (const NodeId operand : node.operands) {
    if (!g_[operand].mixed() || !forms_[operand].separates) return std::nullopt;
  }
  const Terms a = *Linear(node.operands[0]);
  const Terms b = *Linear(node.operands[1]);
  const size_t shorter = std::min(a.size(), b.size());
  const size_t count = a.size() * b.size();
  if (shorter < 2 || shorter > kMostInShorter || count > kMostTerms || !Spend(count)) return {};
  Form product;
  for (const SeparatedProduct& left : a) {
    for (const SeparatedProduct& right : b)
      product.terms.emplace_back(math_.Times(left, right)).fragile = true;
  }
  return product;
}

std::optional<LinearForms::Form> LinearForms::Choice(const Node& node) {
  const NodeId condition = node.operands[0];
  const NodeId a = node.operands[1];
  const NodeId b = node.operands[2];
  if (reach_ == Reach::kProducts || node.type != Type::kReal || g_[condition].mixed() ||
      !forms_[a].separates || !forms_[b].separates ||
      !Spend(Copied(a) + Copied(b) + std::min(forms_[a].terms.size(), forms_[b].terms.size()))) {
    return std::nullopt;
  }
  Form longer = Take(a);
  Form shorter = Take(b);
  longer.masks.emplace_back(longer.terms.size(), condition);
  shorter.masks.emplace_back(shorter.terms.size(), g_.Not(condition));
  if (shorter.terms.size() > longer.terms.size()) std::swap(longer, shorter);
  const bool bare = longer.bare || shorter.bare;
  ApplyMasks(shorter);
  Append(longer, std::move(shorter));
  longer.bare = bare;
  return longer;
}

// The functions that take a product to a product.
std::optional<LinearForms::Form> LinearForms::Function(const Node& node) {
  const Terms& terms = Merged(node.operands.back()).terms;
  if (terms.size() != 1 || !math_.Separates(terms)) return std::nullopt;
  if (node.opcode == kDiv && !g_.Is(node.operands[0], 1)) return std::nullopt;
  const auto apply = [&](NodeId x) {
    return math_.Atom(node.opcode == kDiv ? g_.Div(g_.Real(1), x) : g_.Call(node.opcode, x));
  };
  const SeparatedProduct of_parameters = apply(terms[0].free);
  SeparatedProduct term =
      math_.Times(of_parameters, apply(g_.Mul(terms[0].factor, terms[0].event)));
  term.fragile = terms[0].fragile;
  return Form{{term}};
}

// A free exponent added to an event's. The product may underflow.
std::optional<LinearForms::Form> LinearForms::Exponential(const Node& node) {
  const bool negated = g_[node.operands[0]].opcode == kNeg;
  const Node sum = g_[negated ? g_[node.operands[0]].operands[0] : node.operands[0]];
  if (!guarded_ || (sum.opcode != kAdd && sum.opcode != kSub)) return std::nullopt;
  // Both are taken as the source rounded them, since an exponent's error does not shrink with it.
  NodeId free = sum.operands[0];
  NodeId event = sum.opcode == kSub ? g_.Neg(sum.operands[1]) : sum.operands[1];
  if (g_[free].per_event()) std::swap(free, event);
  if (g_[free].per_event() || !g_[event].event_only()) return std::nullopt;
  const auto factor = [&](NodeId x) { return math_.Atom(g_.Call(kExp, negated ? g_.Neg(x) : x)); };
  const SeparatedProduct first = factor(free);
  SeparatedProduct term = math_.Times(first, factor(event));
  term.fragile = true;
  return Form{{term}};
}

// Row i of the inverse is conj(y), where y solves the adjoint system for the i-th unit vector.
std::optional<LinearForms::Form> LinearForms::Solution(const Node& result) {
  const NodeId tuple = result.operands[0];
  if (reach_ == Reach::kProducts || g_[tuple].opcode != kSolve || g_[tuple].exact ||
      !Spend(g_[tuple].operands.size())) {
    return std::nullopt;
  }
  const size_t n = g_[tuple].literal;
  std::vector<Pair> system = ToPairs(g_[tuple].operands);
  const std::vector<Pair> right(system.end() - n, system.end());
  ComplexMath complex(g_);
  for (size_t j = 0; j < n; ++j) system[n * n + j] = complex.Constant(j == result.literal / 2);
  const NodeId row = g_.Make(kSolveAdjoint, ToParts(system), n);
  if (g_[row].mixed()) return std::nullopt;

  Form sum{.separates = true};
  const std::vector<Pair> y = complex.Results(row, n);
  for (size_t j = 0; j < n; ++j) {
    // What the real and the imaginary part of the right-hand side are multiplied by.
    const Pair by = result.literal % 2 == 0 ? y[j] : Pair{g_.Neg(y[j].im), y[j].re};
    for (const auto part : {&Pair::re, &Pair::im}) {
      Form addend = Merged(right[j].*part);
      if (!Spend(addend.terms.size()) || !Distribute(addend, math_.Atom(by.*part))) return {};
      Append(sum, std::move(addend));
    }
  }
  return sum;
}

// The longer list stays where it is, so a long sum takes linear time.
void LinearForms::Append(Form& sum, Form addend) {
  if (addend.terms.size() > sum.terms.size()) std::swap(sum.terms, addend.terms);
  sum.terms.insert(sum.terms.end(), addend.terms.begin(), addend.terms.end());
  sum.shared |= addend.shared;
  sum.separates &= addend.separates;
  sum.bare = sum.merged = false;
}

// From the outside in, so that the terms of a chain of selects share their conditions.
void LinearForms::ApplyMasks(Form& form) {
  NodeId of_events = g_.Bool(true);
  NodeId of_parameters = of_events;
  for (; !form.masks.empty(); form.masks.pop_back()) {
    const auto [end, condition] = form.masks.back();
    NodeId& mask = math_.MasksEvents(condition) ? of_events : of_parameters;
    mask = g_.And(mask, condition);
    const size_t first = form.masks.size() > 1 ? form.masks.end()[-2].first : 0;
    const std::span<SeparatedProduct> terms = std::span(form.terms).subspan(first, end - first);
    math_.Mask(terms, of_events);
    math_.Mask(terms, of_parameters);
  }
}

LinearForms::Form& LinearForms::Merged(NodeId id) {
  Form& form = forms_[id];
  ApplyMasks(form);
  if (!std::exchange(form.merged, true)) math_.MergeByFree(form.terms);
  return form;
}

LinearForms::Form LinearForms::Take(NodeId id) {
  return uses_[id] > 1 ? forms_[id] : std::exchange(forms_[id], {});
}

bool LinearForms::Spend(size_t terms) {
  if (terms > budget_) return false;
  budget_ -= terms;
  return true;
}

}  // namespace gradwire::compiler
