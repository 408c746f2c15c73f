#include "server/fit/matrix.h"

#include <Eigen/Cholesky>
#include <Eigen/Eigenvalues>

namespace gradwire::fit {
namespace {

// Eigen stores column after column, so it sees our matrix as the transpose.
Eigen::Map<Eigen::MatrixXd> Transposed(Matrix& matrix) {
  return {matrix.entries.data(), static_cast<Eigen::Index>(matrix.columns),
          static_cast<Eigen::Index>(matrix.rows)};
}

Eigen::Map<const Eigen::MatrixXd> Transposed(const Matrix& matrix) {
  return {matrix.entries.data(), static_cast<Eigen::Index>(matrix.columns),
          static_cast<Eigen::Index>(matrix.rows)};
}

}  // namespace

void Symmetrise(Matrix& matrix) {
  for (size_t i = 0; i < matrix.rows; ++i) {
    for (size_t j = 0; j < i; ++j) {
      matrix[i][j] = matrix[j][i] = 0.5 * matrix[i][j] + 0.5 * matrix[j][i];
    }
  }
}

Matrix Transpose(const Matrix& matrix) {
  Matrix transpose(matrix.columns, matrix.rows);
  Transposed(transpose) = Transposed(matrix).transpose();
  return transpose;
}

Matrix Product(const Matrix& left, const Matrix& right) {
  Matrix product(left.rows, right.columns);
  Transposed(product).noalias() = Transposed(right) * Transposed(left);
  return product;
}

Matrix Gram(const Matrix& matrix) {
  Matrix gram(matrix.columns, matrix.columns);
  Transposed(gram).noalias() = Transposed(matrix) * Transposed(matrix).transpose();
  Symmetrise(gram);
  return gram;
}

bool Cholesky::Factor(const Matrix& matrix, double shift) {
  factor_ = matrix;
  if (matrix.rows == 0) return true;
  Eigen::Map<Eigen::MatrixXd> entries = Transposed(factor_);
  entries.diagonal().array() += shift;
  const Eigen::LLT<Eigen::Ref<Eigen::MatrixXd>> in_place(entries);
  return in_place.info() == Eigen::Success && entries.diagonal().allFinite();
}

void Cholesky::Solve(std::span<double> vector) const {
  if (vector.empty()) return;
  Eigen::Map<Eigen::VectorXd> column(vector.data(), static_cast<Eigen::Index>(vector.size()));
  const Eigen::Map<const Eigen::MatrixXd> factor = Transposed(factor_);
  factor.triangularView<Eigen::Lower>().solveInPlace(column);
  factor.transpose().triangularView<Eigen::Upper>().solveInPlace(column);
}

// They are the rows of the lower triangle's inverse.
Matrix Cholesky::ConjugateDirections() const {
  Matrix directions(factor_.rows, factor_.rows);
  Eigen::Map<Eigen::MatrixXd> columns = Transposed(directions);
  columns.setIdentity();
  Transposed(factor_).transpose().triangularView<Eigen::Upper>().solveInPlace(columns);
  return directions;
}

Eigensystem Diagonalise(const Matrix& matrix) {
  Eigensystem system{Vector(matrix.rows), Matrix(matrix.rows, matrix.rows)};
  if (matrix.rows == 0) return system;
  const Eigen::SelfAdjointEigenSolver<Eigen::MatrixXd> solver(Transposed(matrix));
  std::ranges::copy(solver.eigenvalues(), system.values.begin());
  if (solver.info() != Eigen::Success) std::ranges::fill(system.values, kNaN);
  Transposed(system.vectors) = solver.eigenvectors();
  return system;
}

}  // namespace gradwire::fit
