// Numbers that carry their derivatives forward.

#pragma once

#include <complex>
#include <cstdint>
#include <map>

namespace gradwire::backends::reference {

using Complex = std::complex<double>;

// A parameter that played no part in the value has no entry. That is not the same as an entry of
// zero, which an infinite derivative further on would turn into NaN.
template <typename T>
struct Dual {
  T value{};
  std::map<uint32_t, T> derivatives;
};

using RealDual = Dual<double>;
using ComplexDual = Dual<Complex>;

// Adds `rule` of each of `operand`'s derivatives to `result`'s.
template <typename T, typename U, typename Rule>
Dual<T> Propagate(Dual<T> result, const Dual<U>& operand, Rule rule) {
  for (const auto& [parameter, derivative] : operand.derivatives) {
    result.derivatives[parameter] += rule(derivative);
  }
  return result;
}

// The chain rule, for an operand in which `result` has this derivative.
template <typename T>
Dual<T> Chain(Dual<T> result, const Dual<T>& operand, T derivative) {
  return Propagate(std::move(result), operand, [&](T inner) { return derivative * inner; });
}

inline ComplexDual Widen(const RealDual& x) {
  return Propagate(ComplexDual{x.value}, x, [](double d) { return Complex(d); });
}

inline double Divide(double a, double b) { return a / b; }

// Smith's method, spelt out because it decides the signs of zeros, which must be NumPy's.
inline Complex Divide(Complex a, Complex b) {
  if (std::abs(b.real()) >= std::abs(b.imag())) {
    const double ratio = b.imag() / b.real();
    return Complex(a.real() + a.imag() * ratio, a.imag() - a.real() * ratio) /
           (b.real() + b.imag() * ratio);
  }
  const double ratio = b.real() / b.imag();
  return Complex(a.real() * ratio + a.imag(), a.imag() * ratio - a.real()) /
         (b.imag() + b.real() * ratio);
}

template <typename T>
Dual<T> operator-(const Dual<T>& a) {
  return Propagate(Dual<T>{-a.value}, a, std::negate<T>());
}

template <typename T>
Dual<T> operator+(Dual<T> a, const Dual<T>& b) {
  a.value += b.value;
  return Propagate(std::move(a), b, std::identity());
}

template <typename T>
Dual<T> operator-(Dual<T> a, const Dual<T>& b) {
  a.value -= b.value;
  return Propagate(std::move(a), b, std::negate<T>());
}

template <typename T>
Dual<T> operator*(const Dual<T>& a, const Dual<T>& b) {
  return Chain(Chain<T>({a.value * b.value}, a, b.value), b, a.value);
}

template <typename T>
Dual<T> operator/(const Dual<T>& a, const Dual<T>& b) {
  const T quotient = Divide(a.value, b.value);
  return Chain(Chain<T>({quotient}, a, Divide(T(1), b.value)), b, -Divide(quotient, b.value));
}

}  // namespace gradwire::backends::reference
