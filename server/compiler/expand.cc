#include "server/compiler/expand.h"

#include <cstdlib>
#include <limits>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "server/compiler/complex_math.h"
#include "server/compiler/expand_solve.h"
#include "server/compiler/faddeeva.h"

namespace gradwire::compiler {
namespace {

using enum Opcode;

class Formulas {
 public:
  explicit Formulas(Simplifier& graph) : g_(graph), c_(graph) {}

  Operands Expand(const Node& compound, const Operands& operands) {
    const std::vector<Pair> pairs = ToPairs(operands);
    if (compound.opcode == kSolve || compound.opcode == kSolveAdjoint) {
      return ToParts(ExpandSolve(g_, pairs, compound.literal, compound.opcode == kSolveAdjoint));
    }
    if (compound.opcode == kComplexReciprocal) return Both(Reciprocal(pairs[0]));
    if (compound.opcode == kFaddeeva) return Both(ExpandFaddeeva(g_, pairs[0], compound.literal));
    // The rest are delicate: each term below is there for a zero's sign or for a cancellation.
    g_.set_care(Care::kExact);
    switch (compound.opcode) {
      case kComplexAbs:
        return {Magnitude(pairs[0])};
      case kComplexDivide:
        return Both(Divide(pairs[0], pairs[1]));
      case kComplexSqrt:
        return Both(Sqrt(pairs[0]));
      case kComplexLog:
        return Both(Log(pairs[0]));
      case kComplexTanh:
        return Both(Tanh(pairs[0]));
      case kComplexPow:
        return Both(Pow(pairs[0], pairs[1]));
      default:
        std::abort();
    }
  }

 private:
  static Operands Both(Pair z) { return {z.re, z.im}; }

  NodeId Abs(NodeId x) { return g_.Call(kAbs, x); }

  Pair Reciprocal(Pair z) {
    if (g_.Is(z.im, 0)) return c_.Widen(g_.Div(g_.Real(1), z.re));
    const NodeId norm = c_.NormSqr(z);
    // Adding 0 * norm makes an overflow NaN, where it would otherwise pass for a result of zero.
    return c_.Scale(c_.Conj(z), g_.Make(kMulAdd, {norm, g_.Real(0), g_.Div(g_.Real(1), norm)}));
  }

  // Smith's method, whose zeros have NumPy's signs.
  Pair Divide(Pair a, Pair b) {
    const NodeId steep = g_.Less(Abs(b.re), Abs(b.im));
    const NodeId large = g_.Select(steep, b.im, b.re);
    const NodeId small = g_.Select(steep, b.re, b.im);
    const NodeId ratio = g_.Div(small, large);
    const Pair scaled = c_.Scale(a, ratio);
    const Pair top = c_.Select(steep, {g_.Add(scaled.re, a.im), g_.Sub(scaled.im, a.re)},
                               {g_.Add(a.re, scaled.im), g_.Sub(a.im, scaled.re)});
    const NodeId bottom = g_.Add(large, g_.Mul(small, ratio));
    return {g_.Div(top.re, bottom), g_.Div(top.im, bottom)};
  }

  // Scaled by a power of two, so that the squares neither overflow nor vanish.
  NodeId Magnitude(Pair z) {
    if (g_.Is(z.im, 0)) return Abs(z.re);
    const NodeId size = g_.Add(Abs(z.re), Abs(z.im));
    const NodeId huge = g_.Less(g_.Real(0x1p400), size);
    const NodeId tiny = g_.Less(size, g_.Real(0x1p-400));
    const auto factor = [&](double if_huge) {
      return g_.Select(huge, g_.Real(if_huge), g_.Select(tiny, g_.Real(1 / if_huge), g_.Real(1)));
    };
    return g_.Mul(g_.Call(kSqrt, c_.NormSqr(c_.Scale(z, factor(0x1p-600)))), factor(0x1p600));
  }

  // The larger part comes from a sum with no cancellation, and the smaller from the larger.
  Pair Sqrt(Pair z) {
    const NodeId half = g_.Real(0.5);
    const NodeId large = g_.Call(kSqrt, g_.Mul(half, g_.Add(Abs(z.re), Magnitude(z))));
    const NodeId small =
        g_.Is(z.im, 0) ? g_.Real(0)
                       : g_.Select(g_.IsZero(large), large, g_.Div(g_.Mul(half, Abs(z.im)), large));
    const Pair root = c_.Select(g_.Less(z.re, g_.Real(0)), {small, large}, {large, small});
    return {root.re, g_.Make(kCopySign, {root.im, z.im})};
  }

  // Near the unit circle, log|z| would lose to the rounding of |z| what log1p(|z|^2 - 1) keeps.
  Pair Log(Pair z) {
    const NodeId one = g_.Real(1);
    const NodeId size = Magnitude(z);
    const NodeId near = g_.And(g_.Less(g_.Real(0.75), size), g_.Less(size, g_.Real(1.5)));
    const NodeId excess = g_.Add(g_.Mul(g_.Sub(z.re, one), g_.Add(z.re, one)), g_.Mul(z.im, z.im));
    return {g_.Select(near, g_.Mul(g_.Real(0.5), g_.Call(kLog1p, excess)), g_.Call(kLog, size)),
            g_.Make(kAtan2, {z.im, z.re})};
  }

  // (sinh x cosh x + i sin y cos y) / (sinh^2 x + cos^2 y), or its limit before that overflows.
  Pair Tanh(Pair z) {
    const NodeId sinh = g_.Call(kSinh, z.re);
    const NodeId cos = g_.Call(kCos, z.im);
    const NodeId top = g_.Mul(g_.Call(kSin, z.im), cos);
    const NodeId bottom = c_.NormSqr({sinh, cos});
    const Pair near{g_.Div(g_.Mul(sinh, g_.Call(kCosh, z.re)), bottom), g_.Div(top, bottom)};
    const NodeId decay = g_.Call(kExp, g_.Mul(g_.Real(-2), Abs(z.re)));
    const Pair far{g_.Make(kCopySign, {g_.Real(1), z.re}), g_.Mul(g_.Mul(g_.Real(4), top), decay)};
    return c_.Select(g_.Less(g_.Real(20), Abs(z.re)), far, near);
  }

  Pair Pow(Pair z, Pair w) {
    const NodeId of_zero = g_.Select(g_.Less(g_.Real(0), w.re), g_.Real(0),
                                     g_.Real(std::numeric_limits<double>::quiet_NaN()));
    const Pair power = c_.Select(c_.IsZero(z), {of_zero, of_zero}, c_.Exp(c_.Mul(w, Log(z))));
    return c_.Select(c_.IsZero(w), c_.Constant(1), power);
  }

  Simplifier& g_;
  ComplexMath c_;
};

}  // namespace

Graph ExpandCompounds(const Graph& graph) {
  const std::vector<uint32_t> uses = CountUses(graph);
  Simplifier expanded;
  Formulas formulas(expanded);
  std::vector<NodeId> moved(graph.size());
  absl::flat_hash_map<NodeId, Operands> results;  // By compound.
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (uses[id] == 0) continue;
    const Node& node = graph[id];
    Operands operands = node.operands;
    for (NodeId& operand : operands) operand = moved[operand];
    expanded.set_care(node.exact ? Care::kExact : Care::kRelaxed);
    if (IsLeaf(node.opcode)) {
      moved[id] = expanded.Leaf(node.opcode, node.type, node.literal);
    } else if (IsCompound(node.opcode)) {
      results[id] = formulas.Expand(node, operands);
    } else if (node.opcode == kResult && IsCompound(graph[node.operands[0]].opcode)) {
      moved[id] = results[node.operands[0]][node.literal];
    } else {
      moved[id] = expanded.Make(node.opcode, std::move(operands), node.literal);
    }
  }
  std::vector<NodeId> outputs = graph.outputs;
  for (NodeId& output : outputs) output = moved[output];
  return std::move(expanded).Finish(std::move(outputs));
}

}  // namespace gradwire::compiler
