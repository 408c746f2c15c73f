// Cuts blocks of products into the jobs of products.cuh, and puts their results together.

#pragma once

#include <array>
#include <span>
#include <vector>

#include "server/backends/cuda/emit_cuda.h"
#include "server/compiler/products.h"

namespace gradwire::backends::cuda {

class ProductJobs {
 public:
  // They must outlive this.
  explicit ProductJobs(std::span<const compiler::Block> blocks);

  size_t count(Job kind) const { return places_[static_cast<int>(kind)].size(); }
  // Those from `first` on, as the kernel reads them.
  std::vector<double> Describe(Job kind, size_t first, size_t count) const;

  // How many words one block of threads writes.
  static constexpr size_t ResultWords(Job kind) {
    return kind == Job::kTile ? kTileSide * kTileSide : 2 * kWarpsPerBlock;
  }
  // Adds those to the words of the blocks of products.
  void Add(Job kind, size_t job, const double* result, double* words) const;

 private:
  // A pair's element, or a tile's corner.
  struct Place {
    const compiler::Block* block;
    size_t first_word, row, column;
  };

  std::array<std::vector<Place>, 2> places_;  // By kind.
};

}  // namespace gradwire::backends::cuda
