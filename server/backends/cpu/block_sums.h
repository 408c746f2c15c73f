// The sums of a compiler::Block over a run of events, as a matrix product.

#pragma once

#include <cstdint>
#include <span>

#include "server/compiler/products.h"

namespace gradwire::backends::cpu {

// Adds to the words of `blocks`, though only to the upper triangle of a square one. `count` is a
// multiple of kPlanePadding, and events of weight 0 must be finite unless another event is not.
// `weights` is null if all are 1.
void AddBlockSums(std::span<const compiler::Block> blocks, std::span<double* const> columns,
                  const double* weights, int64_t count, double* words);

// Fills in the lower triangles.
void MirrorBlocks(std::span<const compiler::Block> blocks, double* words);

}  // namespace gradwire::backends::cpu
