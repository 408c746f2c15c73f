#include "server/compiler/centres.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace gradwire::compiler {

using enum Opcode;

std::optional<NodeId> Centres::Of(NodeId value) {
  constexpr size_t kMostCentres = 64;
  const size_t place = std::ranges::find(values_, value) - values_.begin();
  if (place == kMostCentres) return std::nullopt;
  if (place == values_.size()) values_.push_back(value);
  return g_.Leaf(kFixed, Type::kReal, first_ + place);
}

// Each centre has two columns: its value, and 1. Both are 0 where the value is not finite, as it
// may be in a branch that is not taken.
size_t Centres::AddBlock(std::vector<Block>& blocks, std::vector<NodeId>& columns) {
  const std::vector<uint32_t> uses = CountUses(g_.graph(), columns);
  if (std::ranges::none_of(values_, [&](NodeId value) { return uses[*Of(value)] > 0; })) return 0;
  Block& block = blocks.emplace_back(Block{static_cast<uint32_t>(columns.size()), {}, false});
  columns.push_back(g_.Real(1));
  for (const NodeId value : values_) {
    const NodeId size = g_.Call(kAbs, value);
    const NodeId finite = g_.Less(size, g_.Real(std::numeric_limits<double>::infinity()));
    for (const NodeId column : {value, g_.Real(1)}) {
      block.columns.push_back(columns.size());
      columns.push_back(g_.Select(finite, column, g_.Real(0)));
    }
  }
  return values_.size();
}

// Weights of both signs could put a mean anywhere, so the size is the mean of |x| under |w|. That
// lies among the events if their x has one sign, and is within their spread if it does not.
void FindCentres(std::span<const double> words, std::span<double> centres) {
  const std::span<const double> sums = words.last(4 * centres.size());
  const std::span<const double> sizes = sums.last(2 * centres.size());
  for (size_t k = 0; k < centres.size(); ++k) {
    const double mean =
        std::copysign(sizes[2 * k] / sizes[2 * k + 1], sums[2 * k] * sums[2 * k + 1]);
    centres[k] = std::isfinite(mean) ? mean : 0;
  }
}

}  // namespace gradwire::compiler
