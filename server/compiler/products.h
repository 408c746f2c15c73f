// Sums over events of products of columns: Gram matrices, and their like.

#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace gradwire::compiler {

// With b[i] its columns, and u its scale times the event's weight, a block is these sums:
//   square: u * b[i] * b[j], row after row, and then |u| * b[i]^2;
//   flat:   u * b[i], and then |u * b[i]|.
// The second run bounds the rounding error of the first. An event of weight 0 adds nothing.
struct Block {
  uint32_t scale;                 // Among the outputs of the loop that makes the columns.
  std::vector<uint32_t> columns;  // Likewise.
  bool square;

  size_t signed_words() const { return columns.size() * (square ? columns.size() : 1); }
  size_t words() const { return signed_words() + columns.size(); }
};

// Blocks lie end to end.
inline size_t Words(std::span<const Block> blocks) {
  size_t words = 0;
  for (const Block& block : blocks) words += block.words();
  return words;
}

}  // namespace gradwire::compiler
