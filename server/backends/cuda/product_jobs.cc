#include "server/backends/cuda/product_jobs.h"

#include <algorithm>

// Only the upper triangle of a square block is summed, so that it comes out exactly symmetric. Its
// diagonal always comes from pairs, which also give the magnitudes.

namespace gradwire::backends::cuda {
namespace {

// A smaller block would leave a tile nearly empty.
constexpr size_t kLeastTiledColumns = 13;
constexpr double kNoColumn = -1;

}  // namespace

ProductJobs::ProductJobs(std::span<const compiler::Block> blocks) {
  auto& pairs = places_[static_cast<int>(Job::kPair)];
  auto& tiles = places_[static_cast<int>(Job::kTile)];
  size_t first_word = 0;
  for (const compiler::Block& block : blocks) {
    const size_t size = block.columns.size();
    const bool tiled = block.square && size >= kLeastTiledColumns;
    for (size_t row = 0; row < size; ++row) {
      const size_t end = block.square && !tiled ? size : row + 1;
      for (size_t column = row; column < end; ++column) {
        pairs.push_back({&block, first_word, row, column});
      }
      for (size_t column = row; tiled && row % kTileSide == 0 && column < size;
           column += kTileSide) {
        tiles.push_back({&block, first_word, row, column});
      }
    }
    first_word += block.words();
  }
}

std::vector<double> ProductJobs::Describe(Job kind, size_t first, size_t count) const {
  const size_t side = kind == Job::kTile ? kTileSide : 1;
  std::vector<double> words;
  for (const Place& place : std::span(places_[static_cast<int>(kind)]).subspan(first, count)) {
    const compiler::Block& block = *place.block;
    words.push_back(block.scale);
    for (const size_t start : {place.row, block.square ? place.column : block.columns.size()}) {
      for (size_t k = start; k < start + side; ++k) {
        words.push_back(k < block.columns.size() ? block.columns[k] : kNoColumn);
      }
    }
  }
  return words;
}

void ProductJobs::Add(Job kind, size_t job, const double* result, double* words) const {
  const Place& place = places_[static_cast<int>(kind)][job];
  const compiler::Block& block = *place.block;
  const size_t size = block.columns.size();
  words += place.first_word;
  const auto add = [&](size_t row, size_t column, double sum) {
    words[column * size + row] = words[row * size + column] += sum;
  };

  if (kind == Job::kPair) {
    for (int warp = 0; warp < kWarpsPerBlock; ++warp, result += 2) {
      if (block.square) {
        add(place.row, place.column, result[0]);
      } else {
        words[place.row] += result[0];
      }
      if (place.row == place.column) words[block.signed_words() + place.row] += result[1];
    }
    return;
  }
  const size_t end = std::min<size_t>(size, place.column + kTileSide);
  for (size_t row = place.row; row < place.row + kTileSide; ++row, result += kTileSide) {
    for (size_t column = std::max(place.column, row + 1); column < end; ++column) {
      add(row, column, result[column - place.column]);
    }
  }
}

}  // namespace gradwire::backends::cuda
