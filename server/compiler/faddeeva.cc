#include "server/compiler/faddeeva.h"

#include <cmath>
#include <numbers>
#include <utility>
#include <vector>

namespace gradwire::compiler {
namespace {

using enum Opcode;

// So many keep the second derivative within 1e-14 too.
constexpr int kTerms = 44;
constexpr double kL = 5.578;  // Near the best, which is the root of kTerms / sqrt(2).

// The coefficients of q_n, from the constant up.
std::vector<long double> Polynomial(uint64_t order) {
  // The series is that of (L^2 + t^2) exp(-t^2) in cosines, with t = L tan(angle / 2).
  constexpr int kAngles = 2 * kTerms;
  std::vector<long double> q(kTerms + 1);
  q[0] = std::numbers::inv_sqrtpi_v<long double>;
  for (int k = 1 - kAngles; k < kAngles; ++k) {
    const long double angle = std::numbers::pi_v<long double> * k / kAngles;
    const long double t = kL * std::tan(angle / 2), l = kL;
    const long double height = (l * l + t * t) * std::exp(-t * t) / (2 * kAngles * l);
    for (int n = 1; n <= kTerms; ++n) {
      q[n - 1] += height * std::cos(n * angle);
      q[n] += height * std::cos(n * angle);
    }
  }
  // q_(n + 1) = (n + 1) q_n + (Z + 1) q_n'.
  for (uint64_t n = 0; n < order; ++n) {
    for (size_t k = 0; k < q.size(); ++k) {
      q[k] = (n + 1 + k) * q[k] + (k + 1 < q.size() ? (k + 1) * q[k + 1] : 0);
    }
  }
  return q;
}

class Series {
 public:
  explicit Series(Simplifier& graph) : g_(graph), c_(graph) {}

  Pair Anywhere(Pair z, uint64_t order) {
    if (g_[z.im].opcode == kAbs) return Above(z, order);
    const NodeId below = g_.Less(z.im, g_.Real(0));
    const Pair mirrored{g_.Is(z.re, 0) ? z.re : g_.Select(below, g_.Neg(z.re), z.re),
                        g_.Call(kAbs, z.im)};
    const Pair w = Above(mirrored, order), twice = c_.Scale(Gaussian(z, order), g_.Real(2));
    return c_.Select(below, order % 2 == 0 ? c_.Sub(twice, w) : c_.Add(twice, w), w);
  }

 private:
  Pair Above(Pair z, uint64_t order) {
    const Pair bottom{g_.Add(g_.Real(kL), z.im), g_.Neg(z.re)};
    const NodeId one = g_.Real(1);
    const Pair u = g_.Is(z.re, 0) ? c_.Widen(g_.Div(one, bottom.re))
                                  : c_.Scale(c_.Conj(bottom), g_.Div(one, c_.NormSqr(bottom)));
    const Pair big_z = c_.Sub(c_.Scale(u, g_.Real(2 * kL)), c_.Constant(1));
    Pair result = c_.Mul(u, At(Polynomial(order), big_z));
    for (uint64_t n = 0; n < order; ++n) result = c_.Mul({g_.Neg(u.im), u.re}, result);
    return result;
  }

  // At a complex point it divides by the quadratic that has that root, for half of Horner's work.
  Pair At(const std::vector<long double>& coefficients, Pair x) {
    const bool real = g_.Is(x.im, 0);
    const NodeId linear = real ? x.re : g_.Mul(g_.Real(2), x.re);
    const NodeId square = real ? g_.Real(0) : c_.NormSqr(x);
    NodeId last = g_.Real(0), before = last;
    const auto rest = [&](size_t k) {
      return g_.Sub(g_.Real(static_cast<double>(coefficients[k])), g_.Mul(square, before));
    };
    for (size_t k = coefficients.size() - 1; k > 0; --k) {
      const NodeId known = rest(k);
      before = std::exchange(last, g_.Add(known, g_.Mul(linear, last)));
    }
    const Pair top = c_.Scale(x, last);
    return {g_.Add(rest(0), top.re), top.im};
  }

  // That derivative of exp(-z^2), by Hermite's recurrence.
  Pair Gaussian(Pair z, uint64_t order) {
    const NodeId difference = g_.Sub(z.im, z.re);
    const NodeId size = g_.Mul(difference, g_.Add(z.im, z.re));
    Pair last = c_.Exp({size, g_.Mul(g_.Real(-2), g_.Mul(z.re, z.im))}), before = c_.Constant(0);
    for (uint64_t n = 0; n < order; ++n) {
      const Pair product = c_.Mul(z, last);
      const Pair half = c_.Add(product, c_.Scale(before, g_.Real(static_cast<double>(n))));
      before = std::exchange(last, c_.Scale(half, g_.Real(-2)));
    }
    return last;
  }

  Simplifier& g_;
  ComplexMath c_;
};

}  // namespace

Pair ExpandFaddeeva(Simplifier& graph, Pair z, uint64_t order) {
  // Literal zeros must drop, or the imaginary axis would meet 0 times infinity.
  if (graph.care() == Care::kExact) graph.set_care(Care::kRounding);
  return Series(graph).Anywhere(z, order);
}

}  // namespace gradwire::compiler
