// Centres the columns of a factorised sum on a dataset.
//
// With x near 5279 and a spread of 30, the three terms of (x - p)^2 are 100,000 times their total.
// Those of ((x - c) + (c - p))^2 are not, if c is the mean of x. That mean is known only when a
// dataset is reduced, so a plan reads each centre as a fixed parameter, after the kernel's own.
//
// The dataset is reduced twice. The first time all centres are 0, and the last block gives the
// means. They then follow the words of the second time, where the sum's program finds them.

#pragma once

#include <optional>
#include <span>
#include <vector>

#include "server/compiler/products.h"
#include "server/compiler/simplifier.h"

namespace gradwire::compiler {

class Centres {
 public:
  Centres(Simplifier& graph, uint32_t fixed_count) : g_(graph), first_(fixed_count) {}

  // The leaf for the centre of an event-only value, unless there are too many.
  std::optional<NodeId> Of(NodeId value);

  // Appends the block for FindCentres, and returns the count of centres. If no column reads one,
  // then neither does a coefficient, and it appends nothing and returns 0.
  size_t AddBlock(std::vector<Block>& blocks, std::vector<NodeId>& columns);

 private:
  Simplifier& g_;
  const uint32_t first_;
  std::vector<NodeId> values_;
};

// Fills `centres` from the words of a plan's blocks. Each is finite.
void FindCentres(std::span<const double> words, std::span<double> centres);

}  // namespace gradwire::compiler
