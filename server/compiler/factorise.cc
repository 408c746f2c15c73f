#include "server/compiler/factorise.h"

#include <algorithm>
#include <map>
#include <utility>

#include "server/compiler/pieces.h"

namespace gradwire::compiler {
namespace {

using enum Opcode;

constexpr size_t kMostSquareColumns = 2048;
constexpr size_t kMostWords = 8 << 20;
constexpr size_t kMostUnrolledPairs = 36;
// Beside a loop that runs anyway, fewer terms than this do not repay a pass of their own.
constexpr size_t kFewestTerms = 4;
// Products below 1e-308 vanish. Added to each magnitude, these make the estimate cover that.
constexpr double kLeastRoot = 1e-140;
constexpr double kLeastSum = 1e-280;

// Gives each event factor of the pieces a place in a block. Factors share a square block if they
// have one scale and some piece multiplies them, so incoherent sums get matrices of their own.
class Layout {
 public:
  struct Place {
    size_t block, index;
  };

  Layout(Simplifier& graph, std::span<const Piece> pieces) : g_(graph) {
    for (const Piece& piece : pieces) {
      const size_t first = Entry(piece, piece.left[0]);
      for (const Terms* terms : {&piece.left, &piece.right}) {
        for (const SeparatedProduct& term : *terms) {
          const size_t group = Group(Entry(piece, term));
          parents_[group] = Group(first);
        }
      }
    }
    std::map<size_t, size_t> block_of;  // By group. All flat entries count as one.
    for (auto& [key, entry] : entries_) {
      const auto [square, scale, column] = key;
      const auto [block, is_new] =
          block_of.emplace(square ? Group(entry.number) : entries_.size(), blocks.size());
      if (is_new) blocks.push_back({Column(scale), {}, square});
      entry.place = {block->second, blocks[block->second].columns.size()};
      blocks[block->second].columns.push_back(Column(column));
    }
    for (const Block& block : blocks) starts.push_back(std::exchange(words, words + block.words()));
  }

  Place Find(const Piece& piece, const SeparatedProduct& term) {
    return entries_.at(KeyOf(piece, term)).place;
  }

  bool Fits() const {
    return words <= kMostWords && std::ranges::none_of(blocks, [](const Block& block) {
             return block.square && block.columns.size() > kMostSquareColumns;
           });
  }

  std::vector<Block> blocks;
  std::vector<size_t> starts;  // By block.
  std::vector<NodeId> columns;
  size_t words = 0;

 private:
  using Key = std::tuple<bool, NodeId, NodeId>;  // Whether square, the scale, and the column.
  struct Known {
    size_t number;
    Place place;
  };

  Key KeyOf(const Piece& piece, const SeparatedProduct& term) {
    if (!piece.right.empty()) return {true, piece.scale.event, term.event};
    return {false, g_.Real(1), g_.Mul(piece.scale.event, term.event)};
  }

  size_t Entry(const Piece& piece, const SeparatedProduct& term) {
    const auto [entry, is_new] = entries_.emplace(KeyOf(piece, term), Known{parents_.size()});
    if (is_new) parents_.push_back(parents_.size());
    return entry->second.number;
  }

  size_t Group(size_t entry) {
    while (parents_[entry] != entry) entry = parents_[entry] = parents_[parents_[entry]];
    return entry;
  }

  uint32_t Column(NodeId id) {
    const auto [column, is_new] = numbers_.emplace(id, columns.size());
    if (is_new) columns.push_back(id);
    return column->second;
  }

  Simplifier& g_;
  std::map<Key, Known> entries_;
  std::vector<size_t> parents_;
  std::map<NodeId, uint32_t> numbers_;
};

// Writes a piece's sum, and its magnitude, from the blocks' words.
class PieceSum {
 public:
  PieceSum(Simplifier& graph, Layout& layout, const Piece& piece)
      : g_(graph),
        math_(graph),
        layout_(layout),
        piece_(piece),
        block_(layout.blocks[layout.Find(piece, piece.left[0]).block]),
        start_(layout.starts[layout.Find(piece, piece.left[0]).block]) {}

  NodeId Value() {
    std::optional<NodeId> tuple;
    if (piece_.left.size() * piece_.right.size() > kMostUnrolledPairs) {
      Operands vector(block_.columns.size(), g_.Real(0));
      for (const SeparatedProduct& term : piece_.right) {
        vector[Index(term)] = g_.Add(vector[Index(term)], math_.Coefficient(term));
      }
      tuple = g_.Make(kGramTimes, std::move(vector), start_);
    }
    const NodeId sum = Dot(piece_.left, [&](size_t row) {
      if (!block_.square) return Word(row);
      if (tuple) return g_.Result(*tuple, row);
      return Dot(piece_.right, [&](size_t k) { return Word(row * block_.columns.size() + k); });
    });
    return g_.Mul(math_.Coefficient(piece_.scale), sum);
  }

  NodeId Magnitude() {
    NodeId product = Size(piece_.scale);
    for (const Terms* terms : {&piece_.left, &piece_.right}) {
      NodeId sum = g_.Real(terms->empty() ? 1 : 0);
      for (const SeparatedProduct& term : *terms) {
        const NodeId word = Word(block_.signed_words() + Index(term));
        const NodeId bound = block_.square ? g_.Add(g_.Call(kSqrt, word), g_.Real(kLeastRoot))
                                           : g_.Add(word, g_.Real(kLeastSum));
        sum = g_.Add(sum, g_.Mul(Size(term), bound));
      }
      product = g_.Mul(product, sum);
    }
    return product;
  }

 private:
  size_t Index(const SeparatedProduct& term) { return layout_.Find(piece_, term).index; }
  NodeId Word(size_t place) { return g_.Leaf(kProduct, Type::kReal, start_ + place); }
  NodeId Size(const SeparatedProduct& term) {
    return g_.Add(g_.Call(kAbs, math_.Coefficient(term)), g_.Real(kLeastSum));
  }

  template <typename Entry>
  NodeId Dot(const Terms& terms, Entry entry) {
    NodeId sum = g_.Real(0);
    for (const SeparatedProduct& term : terms) {
      const NodeId value = entry(Index(term));
      sum = g_.Add(sum, g_.Mul(math_.Coefficient(term), value));
    }
    return sum;
  }

  Simplifier& g_;
  TermMath math_;
  Layout& layout_;
  const Piece& piece_;
  const Block& block_;
  const size_t start_;
};

bool Repays(const Simplifier& graph, const Pieces& cut) {
  size_t terms = 0;
  for (const Piece& piece : cut.pieces) terms += piece.left.size() + piece.right.size();
  const bool whole = std::ranges::all_of(cut.rest, [&](NodeId id) { return graph.Is(id, 0); });
  return terms >= (whole ? 1 : kFewestTerms);
}

}  // namespace

Factorised Unfactorised(Simplifier& graph, std::span<const NodeId> roots) {
  const NodeId zero = graph.Real(0);
  return {std::vector(roots.size(), zero), {roots.begin(), roots.end()}, zero};
}

Factorised Factorise(Simplifier& graph, std::span<const NodeId> roots, uint32_t fixed_count) {
  Factorised best = Unfactorised(graph, roots);
  size_t best_words = 0;
  for (const Reach reach : {Reach::kSums, Reach::kScaledSums}) {
    Centres centres(graph, fixed_count);
    LinearForms forms(graph, roots, reach, &centres);
    const std::optional<Pieces> cut = CutIntoPieces(graph, forms, roots);
    if (!cut) break;
    if (best.blocks.empty()) best.stuck = cut->stuck;
    Layout layout(graph, cut->pieces);
    if (Repays(graph, *cut) && layout.Fits() &&
        (best.blocks.empty() || (cut->rest == best.rest && layout.words < best_words))) {
      best = Unfactorised(graph, cut->rest);
      for (const Piece& piece : cut->pieces) {
        PieceSum sum(graph, layout, piece);
        best.lifted[piece.root] = graph.Add(best.lifted[piece.root], sum.Value());
        best.magnitude = graph.Add(best.magnitude, sum.Magnitude());
      }
      best.blocks = std::move(layout.blocks);
      best.columns = std::move(layout.columns);
      best.centre_count = centres.AddBlock(best.blocks, best.columns);
      best.stuck = cut->stuck;
      best_words = layout.words;
    }
    if (!forms.met_scaled_sum()) break;
  }
  return best;
}

}  // namespace gradwire::compiler
