// Pivoted LU for complex systems too large to unroll. This text is compiled for the host, and is
// also placed in generated CUDA, so it includes nothing and calls nothing.
//
// Word k of a work array is work[k * stride], which lets neighbouring events interleave. The array
// holds the n x n matrix as pairs, then n pivot rows, then, when substituting, the vector as pairs.
// Factor leaves the multipliers below the diagonal, where later swaps do not move them, and the
// reciprocal of each pivot on it. A singular matrix gets NaN for all those reciprocals.

#ifndef GRADWIRE_SERVER_COMPILER_LU_H_
#define GRADWIRE_SERVER_COMPILER_LU_H_

#ifndef GRADWIRE_DEVICE
#define GRADWIRE_DEVICE inline
#endif

namespace gradwire::lu {

// A pivot whose squared magnitude lies outside these has lost its digits, and counts as singular.
constexpr double kLeastNorm = 0x1p-1022;
constexpr double kMostNorm = 0x1p1022;

struct Number {
  double re, im;
};

GRADWIRE_DEVICE Number Conj(Number a) { return {a.re, -a.im}; }
GRADWIRE_DEVICE Number Minus(Number a, Number b) { return {a.re - b.re, a.im - b.im}; }
GRADWIRE_DEVICE Number Times(Number a, Number b) {
  return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
}
GRADWIRE_DEVICE double Size(Number a) {
  return (a.re < 0 ? -a.re : a.re) + (a.im < 0 ? -a.im : a.im);
}

// Pairs of words, read and written as numbers.
struct Numbers {
  double* words;
  long long stride;

  GRADWIRE_DEVICE Number operator[](long long k) const {
    return {words[2 * k * stride], words[(2 * k + 1) * stride]};
  }
  GRADWIRE_DEVICE void Set(long long k, Number z) const {
    words[2 * k * stride] = z.re;
    words[(2 * k + 1) * stride] = z.im;
  }
  GRADWIRE_DEVICE void Swap(long long j, long long k) const {
    const Number kept = (*this)[j];
    Set(j, (*this)[k]);
    Set(k, kept);
  }
};

GRADWIRE_DEVICE void Factor(long long n, double* work, long long stride) {
  const Numbers a = {work, stride};
  bool singular = false;
  for (long long k = 0; k < n; ++k) {
    long long best = k;
    for (long long i = k + 1; i < n; ++i) {
      if (Size(a[i * n + k]) > Size(a[best * n + k])) best = i;
    }
    work[(2 * n * n + k) * stride] = static_cast<double>(best);
    for (long long j = k; j < n; ++j) a.Swap(k * n + j, best * n + j);

    const Number pivot = Conj(a[k * n + k]);
    const double norm = pivot.re * pivot.re + pivot.im * pivot.im;
    singular = singular || !(norm > kLeastNorm && norm < kMostNorm);
    a.Set(k * n + k, {pivot.re / norm, pivot.im / norm});
    for (long long i = k + 1; i < n; ++i) {
      // A true division gives exactly 1 for a repeated row, which is then seen to be singular.
      const Number scaled = Times(a[i * n + k], pivot);
      const Number factor = {scaled.re / norm, scaled.im / norm};
      a.Set(i * n + k, factor);
      for (long long j = k + 1; j < n; ++j) {
        a.Set(i * n + j, Minus(a[i * n + j], Times(factor, a[k * n + j])));
      }
    }
  }
  const double zero = 0;
  // NOLINTNEXTLINE(misc-redundant-expression): a NaN, with no header to include.
  for (long long k = 0; singular && k < n; ++k) a.Set(k * n + k, {zero / zero, zero / zero});
}

// Solves A x = b.
GRADWIRE_DEVICE void Substitute(long long n, double* work, long long stride) {
  const Numbers a = {work, stride};
  const Numbers x = {work + (2 * n * n + n) * stride, stride};
  for (long long k = 0; k < n; ++k) {
    x.Swap(k, static_cast<long long>(work[(2 * n * n + k) * stride]));
    for (long long i = k + 1; i < n; ++i) x.Set(i, Minus(x[i], Times(a[i * n + k], x[k])));
  }
  for (long long k = n - 1; k >= 0; --k) {
    Number rest = x[k];
    for (long long j = k + 1; j < n; ++j) rest = Minus(rest, Times(a[k * n + j], x[j]));
    x.Set(k, Times(rest, a[k * n + k]));
  }
}

// Solves conj(A)^T x = b: the steps of Substitute, each transposed, in the opposite order.
GRADWIRE_DEVICE void SubstituteAdjoint(long long n, double* work, long long stride) {
  const Numbers a = {work, stride};
  const Numbers x = {work + (2 * n * n + n) * stride, stride};
  for (long long k = 0; k < n; ++k) {
    x.Set(k, Times(x[k], Conj(a[k * n + k])));
    for (long long j = k + 1; j < n; ++j) x.Set(j, Minus(x[j], Times(Conj(a[k * n + j]), x[k])));
  }
  for (long long k = n - 1; k >= 0; --k) {
    for (long long i = k + 1; i < n; ++i) x.Set(k, Minus(x[k], Times(Conj(a[i * n + k]), x[i])));
    x.Swap(k, static_cast<long long>(work[(2 * n * n + k) * stride]));
  }
}

}  // namespace gradwire::lu

#endif  // GRADWIRE_SERVER_COMPILER_LU_H_
