// The linear algebra of a fit. Only matrix.cc reads Eigen's headers, which are slow to compile.

#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <limits>
#include <numeric>
#include <span>
#include <vector>

namespace gradwire::fit {

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();
inline constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

using Vector = std::vector<double>;

inline double Dot(std::span<const double> a, std::span<const double> b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

inline double Norm(std::span<const double> a) { return std::sqrt(Dot(a, a)); }

// Adds `factor` times `addend` to the first elements of `sum`.
inline void AddScaled(std::span<double> sum, double factor, std::span<const double> addend) {
  for (size_t k = 0; k < addend.size(); ++k) sum[k] += factor * addend[k];
}

inline bool AllFinite(std::span<const double> numbers) {
  return std::ranges::all_of(numbers, [](double number) { return std::isfinite(number); });
}

// Row after row.
struct Matrix {
  Matrix() = default;
  Matrix(size_t rows, size_t columns) : rows(rows), columns(columns), entries(rows * columns) {}

  std::span<double> operator[](size_t row) { return {entries.data() + row * columns, columns}; }
  std::span<const double> operator[](size_t row) const {
    return {entries.data() + row * columns, columns};
  }

  size_t rows = 0, columns = 0;
  Vector entries;
};

// Replaces a square matrix with the mean of itself and its transpose.
void Symmetrise(Matrix& matrix);

Matrix Transpose(const Matrix& matrix);
Matrix Product(const Matrix& left, const Matrix& right);
// The transpose of `matrix` times itself.
Matrix Gram(const Matrix& matrix);

// The factors of a symmetric matrix that is positive definite.
class Cholesky {
 public:
  // Factors `matrix` plus `shift` on its diagonal. False if that is not positive definite.
  bool Factor(const Matrix& matrix, double shift = 0);
  // Multiplies by the inverse. The last Factor must have succeeded.
  void Solve(std::span<double> vector) const;
  // Directions, one a row, in which the matrix is the identity. The last Factor must have
  // succeeded.
  Matrix ConjugateDirections() const;

 private:
  Matrix factor_;
};

struct Eigensystem {
  Vector values;   // Rising.
  Matrix vectors;  // A row for each value, of length 1.
};

// `matrix` must be symmetric and finite.
Eigensystem Diagonalise(const Matrix& matrix);

}  // namespace gradwire::fit
