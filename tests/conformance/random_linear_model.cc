#include "tests/conformance/random_linear_model.h"

#include <complex>
#include <random>
#include <string>
#include <vector>

namespace gradwire::testing {
namespace {

using ir::Kind;

// Each draw is a statement of its own, so a seed means the same to every C++ compiler.
class Generator {
 public:
  explicit Generator(uint64_t seed) : random_(seed) {}

  LinearModel Run() {
    for (int k = 0; k < 3; ++k) forms_.push_back(Wave());
    for (size_t steps = 2 + Below(8); steps > 0; --steps) forms_.push_back(Step());
    const Expr a = forms_.back(), b = Form();
    const Expr cut = Cut();
    const Expr scale = Free();
    const Expr separable =
        Choose({NormSqr(a), IntegerPower(Abs(a), 2) * (1 + x_) + NormSqr(b),
                Real(a * Conj(a)) / (2 + scale), Real(a * Conj(b)) + Real(b) + 1e3,
                Where(cut, NormSqr(a), y_ * NormSqr(b)),
                Where(x_ > 0.5, NormSqr(a * Sqrt(x_ - 0.5)), NormSqr(b)),
                (1 + scale * y_) * NormSqr(a) + scale * x_});
    if (Below(4) > 0) return {separable + 0.1, true};
    // The second is a product of sums, which separates only if they are short.
    const Expr resonance = 1.0 / Complex(scale - x_, 0.3);
    return {
        Choose({separable + NormSqr(resonance), NormSqr(b * (1 + scale * z_)),
                NormSqr(a + resonance), Sqrt(1 + NormSqr(b * Sqrt(scale * y_) / (scale * x_)))}),
        false};
  }

 private:
  size_t Below(size_t count) { return random_() % count; }
  Expr Choose(const std::vector<Expr>& choices) { return choices[Below(choices.size())]; }

  Expr Free() {
    const size_t k = Below(8);
    return Parameter("p" + std::to_string(k), 0.3 + 0.09 * k);
  }

  Expr Cut() {
    const Expr p = Free();
    return Choose({x_<0.4, Column("p", Kind::Bool()), y_> fixed_, p > 0.6});
  }

  Expr OfParameters() {
    const Expr p = Free(), q = Free();
    const Expr turn = std::complex(0.6, -0.8);
    return Choose({p, Complex(p, q), p * Exp(Complex(0.0, q)), Complex(p, q) * turn, p - q,
                   -0.7 * p * fixed_, 1.0 / Complex(p, q), Complex(p, -q) / 3});
  }

  Expr OfEvents() {
    const double k = 1.0 + Below(4);
    return Choose({x_, -y_, z_, Conj(z_) * x_, Exp(Complex(0.0, k * y_)), Cos(k * x_), 1.0,
                   1.0 / Complex(fixed_ - x_, k), Column("v", Kind::Vector(3))[Below(3)]});
  }

  Expr Wave() {
    const Expr a = OfParameters(), b = OfEvents(), p = Free();
    return Choose({a * b, b * a, a * b, (x_ - p) * b, a * Exp(Complex(0.0, p + y_)),
                   Sqrt(p * x_) * b, b / (p * y_), Exp(p - x_) * b});
  }

  Expr Form() { return Choose(forms_); }

  Expr Step() {
    const Expr f = forms_.back(), g = Form(), wave = Wave();
    const Expr a = OfParameters(), b = OfEvents(), cut = Cut(), other_cut = Cut();
    const Expr right = Vector({f, g, wave});
    const auto solve = [&](const Expr& e) {
      return Solve(Matrix({{e, 30.0, 1.0}, {25.0 + e, 0.0, e}, {1.0, Conj(e), 40.0}}), 30 * right);
    };
    return Choose({f + wave, f + wave, wave - f, f + g, f * b + g, a * f + wave, Conj(f) + b,
                   Real(f) + a, Where(cut, f, g) + wave,
                   Where(cut, wave, Where(x_ < y_, f, Where(other_cut, a, g))), solve(b)[Below(3)],
                   solve(a)[0], Dot(Column("v", Kind::Vector(3)), right)});
  }

  std::mt19937_64 random_;
  const Expr x_ = Column("x"), y_ = Column("y"), z_ = Column("z", Kind::Complex());
  const Expr fixed_ = Parameter("fixed", 0.45, {.fixed = true});
  std::vector<Expr> forms_;
};

}  // namespace

LinearModel RandomLinearModel(uint64_t seed) { return Generator(seed).Run(); }

}  // namespace gradwire::testing
