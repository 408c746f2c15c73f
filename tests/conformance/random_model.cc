#include "tests/conformance/random_model.h"

#include <random>
#include <vector>

#include "tests/conformance/engine.h"

namespace gradwire::testing {
namespace {

using ir::Kind;

class Generator {
 public:
  Generator(uint64_t seed, const Expr& x, const Expr& a) : random_(seed), x_(x), a_(a) {}

  Expr Run() {
    const size_t steps = 6 + Below(30);
    for (size_t k = 0; k < steps; ++k) Step();
    // The newest values, so that most of what was made is used.
    Expr root = reals_.back() + a_ * reals_[reals_.size() - 2];
    const Expr z = complexes_.back() + 0.5 * complexes_[complexes_.size() - 2];
    return Below(4) == 0 ? root * z : root + NormSqr(z);
  }

 private:
  size_t Below(size_t count) { return random_() % count; }

  Expr From(const std::vector<Expr>& pool) {
    const size_t one = Below(pool.size());
    return pool[std::max(one, Below(pool.size()))];
  }

  // Draws all operands first and then chooses, so a seed means the same to every C++ compiler.
  void Step() {
    const Expr r = From(reals_), s = From(reals_), z = From(complexes_), w = From(complexes_);
    const Expr i = From(ints_), j = From(ints_), p = From(bools_), q = From(bools_);
    const Expr v = From(vectors_);
    // Each step's own edge, so that no comparison sits on a tie.
    const double edge = 0.05 + 0.9 * 0x1p-64 * random_();
    const Expr lifted = 1.5 + NormSqr(w);
    const auto choose = [&](std::vector<Expr>& pool, const std::vector<Expr>& choices) {
      pool.push_back(choices[Below(choices.size())]);
    };
    switch (Below(10)) {
      case 0:
        return choose(bools_,
                      {r < edge, r - s >= edge, p && q, p || !q, i < j, (i & 1) == 0, p != q});
      case 1:
        return choose(ints_, {(i + j) & 63, (i * j) >> 59, CountOnes(i ^ ~j), Where(p, i, j),
                              ToInt(5 * r + edge), TrailingZeros(i << 2)});
      case 2:
        return choose(vectors_,
                      {Vector({z, r, w}), v * Tanh(r), Where(p, v, Conj(v)), v / lifted - z,
                       Solve(Matrix({{z, lifted * 4, r},
                                     {0.0, w, lifted * 4},
                                     {9 + NormSqr(z) + r * r, s, 1.0}}),
                             v)});
      case 3:
      case 4:
      case 5:
        return choose(complexes_, {z + w,
                                   z - r,
                                   -z,
                                   z * w / lifted,
                                   r * z,
                                   Complex(r, s),
                                   Complex(0.0, r),
                                   Conj(z),
                                   z / Complex(lifted, r),
                                   r / Complex(s, lifted),
                                   Exp(Complex(Sin(r), s)),
                                   Sqrt(Complex(r, lifted)),
                                   Sqrt(Complex(-lifted, 0.0)),
                                   Log(Complex(r, -lifted)),
                                   Pow(Complex(lifted, r), Complex(Cos(s), 0.3)),
                                   Tanh(Complex(r, Sin(s))),
                                   Where(p, z, r),
                                   v[1],
                                   Dot(v, v) / lifted,
                                   Sin(z / (1 + Abs(z)))});
      default:
        return choose(reals_, {r + s,
                               r - s,
                               -r,
                               r * s,
                               r * 0.0 + s,
                               r / lifted,
                               Add({r, s, edge}),
                               Mul({r, edge, s}),
                               Sin(r),
                               Exp(-r * r),
                               Erf(r),
                               Atan2(r, lifted),
                               Log(lifted),
                               Pow(lifted, Sin(r)),
                               IntegerPower(Cos(r), 3),
                               Real(z),
                               Imag(z),
                               Abs(r + edge),
                               Min(r, s + edge),
                               Max(r, edge),
                               Where(p, r, s),
                               Where(r > edge, Sqrt(r), s),
                               Where(r < -edge, s, Log1p(r)),
                               Where(r > edge, Where(s > edge, Log(r) * Sqrt(s), Log(r)), 0.0),
                               Floor(r + edge) * s,
                               Lookup({0.3, -1, 2, 0}, i & 3),
                               ToReal(i) / 64});
    }
  }

  std::mt19937_64 random_;
  const Expr x_, a_;
  std::vector<Expr> reals_ = {x_,
                              a_,
                              Column("y"),
                              Parameter("fixed", 0.4, {.fixed = true}),
                              Parameter("b", -0.6),
                              x_* Parameter("c", 1.3)};
  std::vector<Expr> complexes_ = {std::complex(0.2, -0.7), Column("z", Kind::Complex()),
                                  Complex(Parameter("b", -0.6), Parameter("c", 1.3))};
  std::vector<Expr> ints_ = {Int(6), Column("i", Kind::Int())};
  std::vector<Expr> bools_ = {Parameter("b", -0.6) < 0, Column("p", Kind::Bool())};
  std::vector<Expr> vectors_ = {Column("v", Kind::Vector(3))};
};

}  // namespace

Expr RandomRoot(uint64_t seed, const Expr& x, const Expr& a) { return Generator(seed, x, a).Run(); }

Model RandomModel(uint64_t seed) {
  return Scalar(RandomRoot(seed, Column("x"), Parameter("a", 0.8)));
}

}  // namespace gradwire::testing
