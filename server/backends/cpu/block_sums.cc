#include "server/backends/cpu/block_sums.h"

#include <algorithm>
#include <array>

#include "server/backends/plane.h"
#include "server/processor_copies.h"

// Only this file lets the compiler fuse multiplications into additions.

namespace gradwire::backends::cpu {
namespace {

constexpr int64_t kLanes = 4;
using Vector = double __attribute__((vector_size(kLanes * sizeof(double)), aligned(8)));

// Twelve sums and four operands fill the registers of AVX2.
constexpr size_t kRows = 3;
constexpr size_t kColumns = 4;
using Patch = std::array<std::array<double, kColumns>, kRows>;

GW_FOR_EACH_PROCESSOR Patch Multiply(const std::array<const double*, kRows>& rows,
                                     const std::array<const double*, kColumns>& columns,
                                     int64_t count) {
  Vector sums[kRows][kColumns] = {};
  for (int64_t event = 0; event < count; event += kLanes) {
#pragma GCC unroll 4
    for (size_t j = 0; j < kColumns; ++j) {
      const Vector column = *reinterpret_cast<const Vector*>(columns[j] + event);
#pragma GCC unroll 3
      for (size_t i = 0; i < kRows; ++i) {
        sums[i][j] += *reinterpret_cast<const Vector*>(rows[i] + event) * column;
      }
    }
  }
  Patch patch;
#pragma GCC unroll 12
  for (size_t k = 0; k < kRows * kColumns; ++k) {
    const Vector sum = sums[k / kColumns][k % kColumns];
    patch[k / kColumns][k % kColumns] = (sum[0] + sum[1]) + (sum[2] + sum[3]);
  }
  return patch;
}

struct Totals {
  double sum, magnitude;
};

// Writes weight * scale * column to `scaled`. Sums it, and its magnitude, which in a square block
// has the column in it twice.
GW_FOR_EACH_PROCESSOR Totals Scale(const double* weights, const double* scale, const double* column,
                                   bool square, int64_t count, double* scaled) {
  Vector sum = {}, magnitude = {};
  for (int64_t event = 0; event < count; event += kLanes) {
    const Vector value = *reinterpret_cast<const Vector*>(column + event);
    Vector term = *reinterpret_cast<const Vector*>(weights + event) *
                  *reinterpret_cast<const Vector*>(scale + event) * value;
    *reinterpret_cast<Vector*>(scaled + event) = term;
    sum += term;
    if (square) term *= value;
    magnitude += term < 0 ? -term : term;
  }
  return {(sum[0] + sum[1]) + (sum[2] + sum[3]),
          (magnitude[0] + magnitude[1]) + (magnitude[2] + magnitude[3])};
}

}  // namespace

void AddBlockSums(std::span<const compiler::Block> blocks, std::span<double* const> columns,
                  const double* weights, int64_t count, double* words) {
  Plane scaled(kRows * count);
  for (const compiler::Block& block : blocks) {
    const size_t size = block.columns.size();
    // A patch that overhangs the matrix repeats its last row or column, and that part is dropped.
    const auto column = [&](size_t k) { return columns[block.columns[std::min(k, size - 1)]]; };
    for (size_t top = 0; top < size; top += kRows) {
      const size_t height = std::min(kRows, size - top);
      std::array<const double*, kRows> rows;
      for (size_t i = 0; i < kRows; ++i) rows[i] = scaled.data() + std::min(i, height - 1) * count;
      for (size_t i = 0; i < height; ++i) {
        const Totals totals = Scale(weights, columns[block.scale], column(top + i), block.square,
                                    count, scaled.data() + i * count);
        if (!block.square) words[top + i] += totals.sum;
        words[block.signed_words() + top + i] += totals.magnitude;
      }
      for (size_t left = top; block.square && left < size; left += kColumns) {
        const Patch patch = Multiply(
            rows, {column(left), column(left + 1), column(left + 2), column(left + 3)}, count);
        for (size_t i = 0; i < height; ++i) {
          for (size_t j = 0; j < kColumns && left + j < size; ++j) {
            words[(top + i) * size + left + j] += patch[i][j];
          }
        }
      }
    }
    words += block.words();
  }
}

void MirrorBlocks(std::span<const compiler::Block> blocks, double* words) {
  for (const compiler::Block& block : blocks) {
    const size_t size = block.columns.size();
    for (size_t i = 0; block.square && i < size; ++i) {
      for (size_t j = 0; j < i; ++j) words[i * size + j] = words[j * size + i];
    }
    words += block.words();
  }
}

}  // namespace gradwire::backends::cpu
