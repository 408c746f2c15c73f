#include "server/compiler/adjoint_rules.h"

#include <cstdlib>
#include <numbers>

#include "server/compiler/complex_math.h"

// The adjoint of a complex z is dL/d(re z) + i dL/d(im z). For a holomorphic f, z is then owed the
// adjoint of f(z) times conj(f'(z)).

namespace gradwire::compiler {
namespace {

using enum Opcode;

class Rules {
 public:
  Rules(Simplifier& graph, NodeId id) : g_(graph), c_(graph), id_(id), node_(graph[id]) {}

  std::vector<Share> Apply(std::span<const NodeId> adjoints) && {
    if (node_.opcode == kSolve || node_.opcode == kSolveAdjoint) {
      Solve(ToPairs(adjoints));
    } else if (node_.opcode == kGramTimes) {
      const NodeId owed = g_.Make(kGramTimes, {adjoints.begin(), adjoints.end()}, node_.literal);
      for (size_t k = 0; k < adjoints.size(); ++k) Give(node_.operands[k], g_.Result(owed, k));
    } else if (node_.opcode == kComplexAbs) {
      Magnitude(adjoints[0]);
    } else if (IsCompound(node_.opcode)) {
      Holomorphic({adjoints[0], adjoints[1]});
    } else {
      Real(adjoints[0]);
    }
    return std::move(shares_);
  }

 private:
  void Give(NodeId operand, NodeId adjoint) { Give(operand, adjoint, g_.Bool(true)); }
  void Give(NodeId operand, NodeId adjoint, NodeId condition) {
    shares_.push_back({operand, adjoint, condition});
  }
  void Give(Pair operand, Pair adjoint) { Give(operand, adjoint, g_.Bool(true)); }
  void Give(Pair operand, Pair adjoint, NodeId condition) {
    Give(operand.re, adjoint.re, condition);
    Give(operand.im, adjoint.im, condition);
  }

  NodeId Inverse(NodeId x) { return g_.Div(g_.Real(1), x); }
  NodeId Square(NodeId x) { return g_.Mul(x, x); }

  void Real(NodeId adjoint) {
    const NodeId a = node_.operands[0];
    const NodeId b = node_.operands.back();
    switch (node_.opcode) {
      case kAdd:
      case kSub:
        Give(a, adjoint);
        return Give(b, node_.opcode == kAdd ? adjoint : g_.Neg(adjoint));
      case kMul:
        if (a == b) return Give(a, g_.Mul(g_.Mul(g_.Real(2), adjoint), a));
        Give(a, g_.Mul(adjoint, b));
        return Give(b, g_.Mul(adjoint, a));
      case kDiv: {
        const NodeId scaled = g_.Is(a, 1) ? g_.Mul(adjoint, id_) : g_.Div(adjoint, b);
        Give(a, scaled);
        return Give(b, g_.Neg(g_.Mul(scaled, id_)));
      }
      case kSelect:
        Give(node_.operands[1], adjoint, a);
        return Give(b, adjoint, g_.Not(a));
      case kEntry: {
        const Operands entries = g_[a].operands;
        for (size_t k = 0; k < entries.size(); ++k) {
          Give(entries[k], adjoint, g_.Make(kIntEqual, {b, g_.Int(static_cast<int64_t>(k))}));
        }
        return;
      }
      case kCopySign:  // Only of the constant 1, in the rule for abs.
      case kFloor:
      case kToReal:
      case kLookup:
        return;
      case kAbs:
        return Give(a, g_.Mul(adjoint, g_.Make(kCopySign, {g_.Real(1), a})), g_.Not(g_.IsZero(a)));
      case kLog:
        return Give(a, g_.Div(adjoint, a));
      case kPow: {
        const NodeId lower = g_.Make(kPow, {a, g_.Sub(b, g_.Real(1))});
        Give(a, g_.Mul(adjoint, g_.Mul(b, lower)), Counts(g_.IsZero(b), lower));
        return Give(b, g_.Mul(adjoint, g_.Mul(id_, g_.Call(kLog, a))), g_.Not(g_.IsZero(a)));
      }
      case kAtan2: {
        // By the radius twice, since its square could overflow.
        const NodeId inverse = Inverse(g_.Result(g_.Make(kComplexAbs, {b, a}), 0));
        const Pair partials = c_.Scale(c_.Scale({b, g_.Neg(a)}, inverse), inverse);
        Give(a, g_.Mul(adjoint, partials.re));
        return Give(b, g_.Mul(adjoint, partials.im));
      }
      default:
        return Give(a, g_.Mul(adjoint, Derivative(a)));
    }
  }

  // The derivative of a^0 is 0 even where a^-1 is not finite. Elsewhere the product must stand,
  // since its own derivative in the exponent is not 0.
  NodeId Counts(NodeId zero_exponent, NodeId lower) {
    return g_.Or(g_.Not(zero_exponent), g_.IsZero(g_.Sub(lower, lower)));
  }

  NodeId Derivative(NodeId x) {
    const NodeId one = g_.Real(1);
    switch (node_.opcode) {
      case kNeg:
        return g_.Real(-1);
      case kSqrt:
        return g_.Mul(g_.Real(0.5), Inverse(id_));
      case kExp:
        return id_;
      case kExpm1:
        return g_.Call(kExp, x);
      case kLog1p:
        return Inverse(g_.Add(one, x));
      case kSin:
        return g_.Call(kCos, x);
      case kCos:
        return g_.Neg(g_.Call(kSin, x));
      case kTan:
        return g_.Add(one, Square(id_));
      case kSinh:
        return g_.Call(kCosh, x);
      case kCosh:
        return g_.Call(kSinh, x);
      case kTanh:
        return SechSquared(c_.Widen(g_.Call(kAbs, x))).re;
      case kAtan:
        return Inverse(g_.Add(one, Square(x)));
      case kAsin:
      case kAcos: {
        const NodeId derivative = Inverse(g_.Call(kSqrt, g_.Mul(g_.Sub(one, x), g_.Add(one, x))));
        return node_.opcode == kAsin ? derivative : g_.Neg(derivative);
      }
      case kErf:
      case kErfc:
        return g_.Mul(g_.Real((node_.opcode == kErf ? 2 : -2) * std::numbers::inv_sqrtpi),
                      g_.Call(kExp, g_.Neg(Square(x))));
      case kLgamma:
        return Digamma(x);
      default:
        std::abort();
    }
  }

  // For re z >= 0. Unlike 1 - tanh^2, this keeps its digits where tanh is nearly 1.
  Pair SechSquared(Pair z) {
    const Pair decay = c_.Exp(c_.Scale(z, g_.Real(-2)));
    const Pair sum = c_.Add(c_.Constant(1), decay);
    return c_.Div(c_.Scale(decay, g_.Real(4)), c_.Mul(sum, sum));
  }

  // Reflects to y >= 1/2, steps up by ten, and sums the asymptotic series in 1/y^2.
  NodeId Digamma(NodeId x) {
    const NodeId half = g_.Real(0.5);
    const NodeId reflected = g_.Less(x, half);
    NodeId y = g_.Select(reflected, g_.Sub(g_.Real(1), x), x);
    NodeId steps = g_.Real(0);
    for (int k = 0; k < 10; ++k, y = g_.Add(y, g_.Real(1))) steps = g_.Add(steps, Inverse(y));

    // B(2k) / 2k, from k = 7 down.
    constexpr double kSeries[] = {1.0 / 12,  -691.0 / 32760, 1.0 / 132, -1.0 / 240,
                                  1.0 / 252, -1.0 / 120,     1.0 / 12};
    NodeId tail = g_.Real(0);
    for (const double term : kSeries)
      tail = g_.Mul(g_.Add(tail, g_.Real(term)), Square(Inverse(y)));
    const NodeId value =
        g_.Sub(g_.Call(kLog, y), g_.Add(g_.Add(tail, g_.Mul(half, Inverse(y))), steps));

    const NodeId pi = g_.Real(std::numbers::pi);
    const NodeId angle = g_.Mul(pi, g_.Sub(x, g_.Call(kFloor, g_.Add(x, half))));
    return g_.Select(reflected, g_.Sub(value, g_.Div(pi, g_.Call(kTan, angle))), value);
  }

  void Magnitude(NodeId adjoint) {
    const Pair z{node_.operands[0], node_.operands[1]};
    const NodeId size = g_.Result(id_, 0);
    Give(z, c_.Scale(c_.DivByReal(z, size), adjoint), g_.Not(g_.IsZero(size)));
  }

  void Holomorphic(Pair adjoint) {
    const std::vector<Pair> operands = ToPairs(node_.operands);
    const Pair z = operands.front();
    const Pair w = operands.back();
    const Pair result = c_.Results(id_, 1)[0];
    const auto times = [&](Pair owed, Pair derivative) {
      return c_.Mul(owed, c_.Conj(derivative));
    };
    switch (node_.opcode) {
      case kComplexReciprocal:
        return Give(z, c_.Neg(times(times(adjoint, result), result)));
      case kComplexDivide: {
        const Pair scaled = times(adjoint, c_.Reciprocal(w));
        Give(z, scaled);
        return Give(w, c_.Neg(times(scaled, result)));
      }
      case kComplexSqrt:
        return Give(z, times(adjoint, c_.Scale(c_.Reciprocal(result), g_.Real(0.5))));
      case kComplexLog:
        return Give(z, times(adjoint, c_.Reciprocal(z)));
      case kComplexTanh:
        return Give(
            z, times(adjoint, SechSquared(c_.Select(g_.Less(z.re, g_.Real(0)), c_.Neg(z), z))));
      case kFaddeeva: {
        const NodeId derivative = g_.Make(kFaddeeva, node_.operands, node_.literal + 1);
        return Give(z, times(adjoint, c_.Results(derivative, 1)[0]));
      }
      case kComplexPow: {
        const Pair lower = c_.Compound(kComplexPow, {z, c_.Sub(w, c_.Constant(1))});
        Give(z, times(adjoint, c_.Mul(w, lower)), Counts(c_.IsZero(w), g_.Add(lower.re, lower.im)));
        return Give(w, times(adjoint, c_.Mul(result, c_.Compound(kComplexLog, {z}))),
                    g_.Not(c_.IsZero(z)));
      }
      default:
        std::abort();
    }
  }

  // For A x = b, b is owed y with conj(A)^T y = the adjoint of x, and A is owed -y conj(x)^T. Both
  // solves expand to the same factorisation, which the simplifier then shares. The adjoint system
  // is the same with conj(A)^T for A.
  void Solve(const std::vector<Pair>& adjoint) {
    const size_t n = adjoint.size();
    const std::vector<Pair> system = ToPairs(node_.operands);
    std::vector<Pair> transposed = system;
    std::copy(adjoint.begin(), adjoint.end(), transposed.begin() + n * n);
    const std::vector<Pair> x = c_.Results(id_, n);
    const bool plain = node_.opcode == kSolve;
    const std::vector<Pair> y =
        c_.Results(g_.Make(plain ? kSolveAdjoint : kSolve, ToParts(transposed), n), n);
    for (size_t i = 0; i < n; ++i) {
      Give(system[n * n + i], y[i]);
      for (size_t j = 0; j < n; ++j) {
        const Pair owed = c_.Neg(c_.Mul(y[i], c_.Conj(x[j])));
        Give(system[plain ? i * n + j : j * n + i], plain ? owed : c_.Conj(owed));
      }
    }
  }

  Simplifier& g_;
  ComplexMath c_;
  const NodeId id_;
  const Node node_;  // A copy, since making nodes moves the graph's own.
  std::vector<Share> shares_;
};

}  // namespace

std::vector<Share> PassBack(Simplifier& graph, NodeId id, std::span<const NodeId> adjoints) {
  return Rules(graph, id).Apply(adjoints);
}

std::vector<Share> PassBackMagnitudes(Simplifier& graph, NodeId id,
                                      std::span<const NodeId> adjoints) {
  const Opcode opcode = graph[id].opcode;
  if (opcode == kAbs) return {{graph[id].operands[0], adjoints[0], graph.Bool(true)}};
  std::vector<Share> shares = PassBack(graph, id, adjoints);
  for (size_t k = 0; opcode != kAdd && k < shares.size(); ++k) {
    shares[k].adjoint = graph.Call(kAbs, shares[k].adjoint);
  }
  return shares;
}

size_t ResultCount(const Node& tuple) {
  if (tuple.opcode == kSolve || tuple.opcode == kSolveAdjoint) return 2 * tuple.literal;
  if (tuple.opcode == kGramTimes) return tuple.operands.size();
  if (tuple.opcode == kScatter) return tuple.table().size;
  return tuple.opcode == kComplexAbs ? 1 : 2;
}

}  // namespace gradwire::compiler
