#include "server/backends/cpu/block_sums.h"

#include <algorithm>

#include "server/backends/plane.h"
#include "server/processor_copies.h"

// Only this file lets the compiler fuse multiplications into additions.

namespace gradwire::backends::cpu {
namespace {

constexpr int64_t kLanes = 4;
// Clang lowers an alignment only for an attribute in this place.
using Vector [[gnu::vector_size(kLanes * sizeof(double)), gnu::aligned(8)]] = double;

// A patch is twelve sums, which with four operands fill the registers of AVX2.
constexpr size_t kRows = 3;
constexpr size_t kColumns = 4;
// A band of scaled rows stays in the first-level cache, 24 KiB of it, while all the columns pass.
constexpr size_t kBandRows = 12;
constexpr int64_t kRunEvents = 256;
// Rows a power of two apart would compete for the same few lines of the cache.
constexpr int64_t kBandStride = kRunEvents + 8;

[[gnu::always_inline]] inline const Vector& At(const double* words) {
  return *reinterpret_cast<const Vector*>(words);
}

// Adds the products of `height` rows of a band with `width` columns to `words`, whose rows are
// `size` apart. What overhangs the matrix is computed and dropped.
GW_FOR_EACH_PROCESSOR void AddPatch(const double* rows, size_t height, const double* const* columns,
                                    size_t width, int64_t count, double* words, size_t size) {
  Vector sums[kRows][kColumns] = {};
  for (int64_t event = 0; event < count; event += kLanes) {
#pragma GCC unroll 4
    for (size_t j = 0; j < kColumns; ++j) {
      const Vector column = At(columns[j] + event);
#pragma GCC unroll 3
      for (size_t i = 0; i < kRows; ++i) sums[i][j] += At(rows + i * kBandStride + event) * column;
    }
  }
#pragma GCC unroll 3
  for (size_t i = 0; i < kRows; ++i) {
    if (i == height) return;
    const Vector a = sums[i][0], b = sums[i][1], c = sums[i][2], d = sums[i][3];
    const Vector ab = Vector{a[0], b[0], a[2], b[2]} + Vector{a[1], b[1], a[3], b[3]};
    const Vector cd = Vector{c[0], d[0], c[2], d[2]} + Vector{c[1], d[1], c[3], d[3]};
    const Vector totals = Vector{ab[0], ab[1], cd[0], cd[1]} + Vector{ab[2], ab[3], cd[2], cd[3]};
    if (width == kColumns) {
      *reinterpret_cast<Vector*>(words + i * size) += totals;
    } else {
      for (size_t j = 0; j < width; ++j) words[i * size + j] += totals[j];
    }
  }
}

struct Totals {
  double sum, magnitude;
};

// Writes scale * column to `scaled`. Sums it, and its magnitude, which in a square block has the
// column in it twice.
GW_FOR_EACH_PROCESSOR Totals Scale(const double* scale, const double* column, bool square,
                                   int64_t count, double* scaled) {
  using Bits = int64_t __attribute__((vector_size(sizeof(Vector))));
  constexpr int64_t kChains = kPlanePadding / kLanes;  // They hide the latency of an addition.
  Vector sums[kChains] = {}, magnitudes[kChains] = {};
  for (int64_t event = 0; event < count; event += kPlanePadding) {
#pragma GCC unroll 4
    for (int64_t k = 0; k < kChains; ++k) {
      const int64_t at = event + k * kLanes;
      Vector term = At(scale + at) * At(column + at);
      *reinterpret_cast<Vector*>(scaled + at) = term;
      if (square) {
        term *= At(column + at);
      } else {
        sums[k] += term;
      }
      magnitudes[k] += reinterpret_cast<Vector>(reinterpret_cast<Bits>(term) & INT64_MAX);
    }
  }
  const Vector sum = (sums[0] + sums[1]) + (sums[2] + sums[3]);
  const Vector magnitude = (magnitudes[0] + magnitudes[1]) + (magnitudes[2] + magnitudes[3]);
  return {(sum[0] + sum[1]) + (sum[2] + sum[3]),
          (magnitude[0] + magnitude[1]) + (magnitude[2] + magnitude[3])};
}

// For `count` events from `first` on, at most kRunEvents. `scale` starts at the first.
void AddRun(const compiler::Block& block, std::span<double* const> columns, const double* scale,
            int64_t first, int64_t count, double* words) {
  alignas(64) double band[kBandRows * kBandStride];
  const size_t size = block.columns.size();
  const auto column = [&](size_t k) {
    return columns[block.columns[std::min(k, size - 1)]] + first;
  };
  for (size_t top = 0; top < size; top += kBandRows) {
    const size_t height = std::min(kBandRows, size - top);
    for (size_t i = 0; i < height; ++i) {
      const Totals totals =
          Scale(scale, column(top + i), block.square, count, band + i * kBandStride);
      if (!block.square) words[top + i] += totals.sum;
      words[block.signed_words() + top + i] += totals.magnitude;
    }
    if (!block.square) continue;
    for (size_t i = height; i % kRows != 0; ++i) std::fill_n(band + i * kBandStride, count, 0.0);
    for (size_t left = top; left < size; left += kColumns) {
      const double* four[] = {column(left), column(left + 1), column(left + 2), column(left + 3)};
      for (size_t i = 0; i < height && top + i < left + kColumns; i += kRows) {
        AddPatch(band + i * kBandStride, height - i, four, std::min(kColumns, size - left), count,
                 words + (top + i) * size + left, size);
      }
    }
  }
}

}  // namespace

void AddBlockSums(std::span<const compiler::Block> blocks, std::span<double* const> columns,
                  const double* weights, int64_t count, double* words) {
  alignas(64) double weighted[kRunEvents];
  for (const compiler::Block& block : blocks) {
    for (int64_t first = 0; first < count; first += kRunEvents) {
      const int64_t run = std::min(kRunEvents, count - first);
      const double* scale = columns[block.scale] + first;
      for (int64_t k = 0; weights != nullptr && k < run; ++k) {
        weighted[k] = weights[first + k] * scale[k];
      }
      AddRun(block, columns, weights != nullptr ? weighted : scale, first, run, words);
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
