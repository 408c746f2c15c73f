#include "server/backends/reference/functions.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <limits>
#include <numbers>
#include <optional>
#include <utility>

namespace gradwire::backends::reference {
namespace {

using ir::Op;

constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

long double Digamma(long double x) {
  constexpr long double kPi = std::numbers::pi_v<long double>;
  if (x <= 0) return Digamma(1 - x) - kPi / std::tan(kPi * (x - std::round(x)));
  long double sum = 0;
  while (x < 100) sum -= 1 / x++;
  const long double t = 1 / (x * x);
  return sum + std::log(x) - 1 / (2 * x) - t / 12 + t * t / 120 - t * t * t / 252;
}

using LongComplex = std::complex<long double>;

// The Faddeeva function and its derivative. Above the real axis it is (i / pi) times the integral
// of exp(-t^2) / (z - t). The trapezoid rule gives that but for the pole's share, which is known,
// and is least if the pole lies midway between two nodes.
std::pair<LongComplex, LongComplex> Faddeeva(LongComplex z) {
  constexpr long double kPi = std::numbers::pi_v<long double>, kStep = 0.375, kFar = 30;
  constexpr int kNodes = 20;
  const auto twice_gaussian = [&] {
    const long double size = 2 * std::exp((z.imag() - z.real()) * (z.imag() + z.real()));
    return z.real() == 0 ? LongComplex(size) : size * std::polar(1.0L, -2 * z.real() * z.imag());
  };
  if (z.imag() < 0) {
    const auto [value, derivative] = Faddeeva(-z);
    return {twice_gaussian() - value, derivative - 2.0L * z * twice_gaussian()};
  }
  LongComplex value, far_slope;
  for (int k = -kNodes; k <= kNodes; ++k) {
    const long double t = std::remainder(z.real(), kStep) + (k + 0.5L) * kStep;
    const LongComplex term = LongComplex(0, kStep / kPi) * std::exp(-t * t) / (z - t);
    value += term;
    far_slope -= term / (z - t);
  }
  if (z.imag() < kPi / kStep)
    value += twice_gaussian() / (1 + std::exp(2 * kPi * z.imag() / kStep));
  const LongComplex near_slope = LongComplex(0, 2 / std::sqrt(kPi)) - 2.0L * z * value;
  return {value, std::abs(z) > kFar ? far_slope : near_slope};
}

// 1 / c^2, also when c has overflowed.
template <typename T>
T InverseSquare(T c) {
  const T inverse = std::isinf(std::abs(c)) ? T(0) : Divide(T(1), c);
  return inverse * inverse;
}

template <typename T>
Dual<T> ApplyRealOrComplex(Op op, const Dual<T>& operand) {
  const T x = operand.value;
  const auto result = [&](T value, T derivative) { return Chain<T>({value}, operand, derivative); };
  switch (op) {
    case Op::kNeg:
      return -operand;
    case Op::kSqrt:
      return result(std::sqrt(x), Divide(T(0.5), std::sqrt(x)));
    case Op::kExp:
      return result(std::exp(x), std::exp(x));
    case Op::kLog:
      return result(std::log(x), Divide(T(1), x));
    case Op::kSin:
      return result(std::sin(x), std::cos(x));
    case Op::kCos:
      return result(std::cos(x), -std::sin(x));
    case Op::kTan:
      return result(std::tan(x), InverseSquare(std::cos(x)));
    case Op::kSinh:
      return result(std::sinh(x), std::cosh(x));
    case Op::kCosh:
      return result(std::cosh(x), std::sinh(x));
    case Op::kTanh:
      return result(std::tanh(x), InverseSquare(std::cosh(x)));
    default:
      std::abort();
  }
}

// By squaring, from the lowest bit up: the order decides the signs of zeros.
Complex Power(Complex base, int64_t exponent) {
  if (exponent < 0) return Divide(1.0, Power(base, -exponent));
  std::optional<Complex> product;
  for (; exponent > 0; exponent /= 2, base *= base) {
    if (exponent % 2 == 1) product = product ? *product * base : base;
  }
  return product.value_or(1.0);
}

Complex Power(Complex z, Complex p) {
  if (p == 0.0) return 1.0;
  if (z == 0.0) return p.real() > 0 ? Complex(0.0) : Complex(kNaN, kNaN);
  return std::exp(p * std::log(z));
}

double Power(double x, double p) { return std::pow(x, p); }

template <typename T>
Dual<T> PowOf(const Dual<T>& x, const Dual<T>& p) {
  Dual<T> result{Power(x.value, p.value)};
  if (p.value != 0.0) result = Chain(result, x, p.value * Power(x.value, p.value - 1.0));
  if (x.value != 0.0) result = Chain(result, p, result.value * std::log(x.value));
  return result;
}

}  // namespace

RealDual Apply(Op op, const RealDual& operand) {
  const double x = operand.value;
  const auto result = [&](double value, double derivative) {
    return Chain({value}, operand, derivative);
  };
  constexpr double kErfScale = 2 * std::numbers::inv_sqrtpi;
  switch (op) {
    case Op::kConj:
      return operand;
    case Op::kAtan:
      return result(std::atan(x), 1 / (1 + x * x));
    case Op::kAsin:
      return result(std::asin(x), 1 / std::sqrt((1 - x) * (1 + x)));
    case Op::kAcos:
      return result(std::acos(x), -1 / std::sqrt((1 - x) * (1 + x)));
    case Op::kLog1p:
      return result(std::log1p(x), 1 / (1 + x));
    case Op::kExpm1:
      return result(std::expm1(x), std::exp(x));
    case Op::kErf:
      return result(std::erf(x), kErfScale * std::exp(-x * x));
    case Op::kErfc:
      return result(std::erfc(x), -kErfScale * std::exp(-x * x));
    case Op::kErfcx: {
      if (std::isinf(x) && x > 0) return result(0, 0);
      const auto [value, derivative] = Faddeeva({0, x});
      return result(static_cast<double>(value.real()), static_cast<double>(-derivative.imag()));
    }
    case Op::kLgamma: {
      int sign = 0;  // std::lgamma would write it to a global.
      return result(lgamma_r(x, &sign), static_cast<double>(Digamma(x)));
    }
    case Op::kFloor:
      return {std::floor(x)};
    default:
      return ApplyRealOrComplex(op, operand);
  }
}

ComplexDual Apply(Op op, const ComplexDual& z) {
  if (op == Op::kFaddeeva) {
    const auto [value, derivative] = Faddeeva(z.value);
    return Chain({Complex(value)}, z, Complex(derivative));
  }
  if (op != Op::kConj) return ApplyRealOrComplex(op, z);
  return Propagate(ComplexDual{std::conj(z.value)}, z, [](Complex d) { return std::conj(d); });
}

RealDual Project(Op op, const RealDual& x) {
  switch (op) {
    case Op::kReal:
      return x;
    case Op::kImag:
      return {0.0};
    case Op::kNormSqr:
      return x * x;
    case Op::kAbs:
      return x.value == 0 ? RealDual{0.0} : std::signbit(x.value) ? -x : x;
    default:
      return {std::atan2(0.0, x.value)};
  }
}

RealDual Project(Op op, const ComplexDual& operand) {
  const Complex z = operand.value;
  const auto along = [&](Complex d) { return z.real() * d.real() + z.imag() * d.imag(); };
  switch (op) {
    case Op::kReal:
      return Propagate(RealDual{z.real()}, operand, [](Complex d) { return d.real(); });
    case Op::kImag:
      return Propagate(RealDual{z.imag()}, operand, [](Complex d) { return d.imag(); });
    case Op::kNormSqr:
      return Propagate(RealDual{along(z)}, operand, [&](Complex d) { return 2 * along(d); });
    case Op::kAbs:
      if (z == 0.0) return {0.0};
      return Propagate(RealDual{std::abs(z)}, operand,
                       [&](Complex d) { return along(d) / std::abs(z); });
    default:
      return Propagate(RealDual{std::arg(z)}, operand,
                       [&](Complex d) { return Divide(d, z).imag(); });
  }
}

RealDual IntegerPower(const RealDual& x, int32_t exponent) {
  // A square is correctly rounded, which pow does not promise.
  return exponent == 2 ? x * x : Pow(x, {static_cast<double>(exponent)});
}

ComplexDual IntegerPower(const ComplexDual& z, int32_t exponent) {
  if (exponent == 0) return {1.0};
  return Chain({Power(z.value, int64_t{exponent})}, z,
               static_cast<double>(exponent) * Power(z.value, int64_t{exponent} - 1));
}

RealDual Pow(const RealDual& x, const RealDual& p) { return PowOf(x, p); }

ComplexDual Pow(const ComplexDual& z, const ComplexDual& p) { return PowOf(z, p); }

RealDual Atan2(const RealDual& y, const RealDual& x) {
  const double radius = std::hypot(x.value, y.value);
  return Chain(Chain({std::atan2(y.value, x.value)}, y, x.value / radius / radius), x,
               -y.value / radius / radius);
}

std::vector<ComplexDual> Solve(std::vector<ComplexDual> matrix, std::vector<ComplexDual> rhs) {
  const size_t n = rhs.size();
  const auto at = [&](size_t row, size_t column) -> ComplexDual& {
    return matrix[row * n + column];
  };
  for (size_t k = 0; k < n; ++k) {
    size_t best = k;
    for (size_t i = k + 1; i < n; ++i) {
      if (std::abs(at(i, k).value) > std::abs(at(best, k).value)) best = i;
    }
    for (size_t j = k; j < n; ++j) std::swap(at(k, j), at(best, j));
    std::swap(rhs[k], rhs[best]);
    const Complex pivot = at(k, k).value;
    const Complex turn = std::conj(pivot) / std::exp2(std::logb(std::abs(pivot)));
    if (pivot == 0.0) at(k, k).value = {kNaN, kNaN};
    for (size_t i = k + 1; i < n; ++i) {
      ComplexDual factor = at(i, k) / at(k, k);
      // Exactly 1 for a repeated row, so that the matrix is seen to be singular.
      factor.value = at(i, k).value * turn / (pivot * turn).real();
      for (size_t j = k + 1; j < n; ++j) at(i, j) = at(i, j) - factor * at(k, j);
      rhs[i] = rhs[i] - factor * rhs[k];
    }
  }
  for (size_t k = n; k-- > 0;) {
    for (size_t j = k + 1; j < n; ++j) rhs[k] = rhs[k] - at(k, j) * rhs[j];
    rhs[k] = rhs[k] / at(k, k);
    rhs[k].value += Complex(0.0, 0.0);  // A solution has no negative zeros.
  }
  return rhs;
}

}  // namespace gradwire::backends::reference
