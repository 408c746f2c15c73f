#include "server/compiler/form_blocks.h"

#include <algorithm>
#include <iterator>
#include <utility>
#include <vector>

#include "server/compiler/checkpoint.h"
#include "server/compiler/terms.h"

namespace gradwire::compiler {
namespace {

using enum Opcode;

// Each task of a pass keeps this many words for each point, and a pass has several.
constexpr size_t kMostWords = 4 << 20;

// A per-event value, less the factors that the host can apply. Values that differ only in those
// share a column.
struct Scaled {
  NodeId coefficient, column;
};

Scaled Split(Simplifier& graph, NodeId value) {
  TermMath math(graph);
  const SeparatedProduct term = math.Atom(value);
  return {math.Coefficient(term), graph.Mul(term.event, term.mixed)};
}

struct Gram {
  NodeId scale;
  std::vector<NodeId> columns;  // In rising order.
  size_t start = 0;             // Among the words of all.

  size_t IndexOf(NodeId column) const {
    return std::ranges::lower_bound(columns, column) - columns.begin();
  }
};

// Pairs of one scale share a matrix if that takes fewer products than one each. So the parts of a
// coherent sum do, and incoherent sums do not.
size_t Place(Simplifier& graph, const FormPair& pair, std::vector<Gram>& grams) {
  Gram own{Split(graph, pair.scale).column};
  for (const SparseGradient* partials : {pair.left, pair.right}) {
    for (const auto& [uniform, derivative] : *partials)
      own.columns.push_back(Split(graph, derivative).column);
  }
  std::ranges::sort(own.columns);
  own.columns.erase(std::ranges::unique(own.columns).begin(), own.columns.end());

  const auto products = [](const std::vector<NodeId>& list) { return list.size() * list.size(); };
  for (size_t k = 0; k < grams.size(); ++k) {
    Checkpoint();
    if (grams[k].scale != own.scale) continue;
    std::vector<NodeId> both;
    std::ranges::set_union(grams[k].columns, own.columns, std::back_inserter(both));
    if (products(both) > products(grams[k].columns) + products(own.columns)) continue;
    grams[k].columns = std::move(both);
    return k;
  }
  grams.push_back(std::move(own));
  return grams.size() - 1;
}

// Adds scale * left * right' * vector to `product`. Returns a bound on right' * vector, such as
// factorise.h describes.
NodeId AddProduct(Simplifier& graph, const Gram& gram, NodeId scale, const SparseGradient& left,
                  const SparseGradient& right, std::span<const NodeId> vector,
                  std::span<NodeId> product) {
  const size_t size = gram.columns.size();
  Operands gathered(size, graph.Real(0));
  NodeId bound = graph.Real(0);
  for (const auto& [uniform, derivative] : right) {
    const Scaled scaled = Split(graph, derivative);
    const size_t index = gram.IndexOf(scaled.column);
    const NodeId element = graph.Mul(scaled.coefficient, vector[uniform]);
    gathered[index] = graph.Add(gathered[index], element);
    const NodeId diagonal = graph.Leaf(kTotal, Type::kReal, gram.start + size * size + index);
    bound = graph.Add(bound, graph.Mul(graph.Call(kAbs, element), graph.Call(kSqrt, diagonal)));
  }
  const NodeId tuple = graph.Make(kGramTimes, std::move(gathered), kAmongTotals + gram.start);
  for (const auto& [uniform, derivative] : left) {
    const Scaled scaled = Split(graph, derivative);
    const NodeId element = graph.Result(tuple, gram.IndexOf(scaled.column));
    product[uniform] =
        graph.Add(product[uniform], graph.Mul(graph.Mul(scale, scaled.coefficient), element));
  }
  return bound;
}

}  // namespace

std::optional<LoopBlocks> SumAsBlocks(Simplifier& graph, std::span<const FormPair> pairs,
                                      std::span<const NodeId> vector, std::span<NodeId> product,
                                      NodeId& magnitude) {
  std::vector<Gram> grams;
  std::vector<size_t> places;  // By pair.
  for (const FormPair& pair : pairs) places.push_back(Place(graph, pair, grams));

  LoopBlocks loop;
  std::map<NodeId, uint32_t> numbers;
  const auto number = [&](NodeId column) {
    const auto [entry, is_new] = numbers.emplace(column, loop.columns.size());
    if (is_new) loop.columns.push_back(column);
    return entry->second;
  };
  size_t words = 0;
  for (Gram& gram : grams) {
    Block& block = loop.blocks.emplace_back(Block{number(gram.scale), {}, /*square=*/true});
    for (const NodeId column : gram.columns) block.columns.push_back(number(column));
    gram.start = std::exchange(words, words + block.words());
    if (words > kMostWords) return std::nullopt;
  }

  for (size_t k = 0; k < pairs.size(); ++k) {
    const auto& [value, left, right] = pairs[k];
    const Gram& gram = grams[places[k]];
    const NodeId scale = Split(graph, value).coefficient;
    const NodeId of_right = AddProduct(graph, gram, scale, *left, *right, vector, product);
    NodeId of_left = of_right;
    if (left != right) {
      of_left = AddProduct(graph, gram, scale, *right, *left, vector, product);
      of_left = graph.Add(of_left, of_left);
    }
    magnitude =
        graph.Add(magnitude, graph.Mul(graph.Call(kAbs, scale), graph.Mul(of_left, of_right)));
  }
  return loop;
}

}  // namespace gradwire::compiler
