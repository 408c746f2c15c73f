// Finds values of the form sum of a(parameters) * b(event), however they were written.
//
// Each value gets a list of terms, made from its operands' lists. Products and selects distribute
// over a list, and a solve whose matrix reads only one side is a product with rows of the inverse.
// Where a value is needed whole, its terms are merged, so that the sums over events' factors leave
// the loop as columns and those over parameters' factors as uniforms.
//
// A rewritten value may be NaN where the source's is not: a NaN coefficient of a branch not taken
// meets a column of zeros, and sqrt(a * x) is split though both are negative. So a result that is
// not finite must be computed again as written.

#pragma once

#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "server/compiler/centres.h"
#include "server/compiler/terms.h"

namespace gradwire::compiler {

// How far to go. Going further may make a loop longer, so callers try each and keep the best.
enum class Reach {
  kProducts,    // Regroups the factors of products, and leaves sums alone.
  kSums,        // Distributes over sums too.
  kScaledSums,  // Also opens sums of parameters times constants, as in a complex product.
};

// By node: whether it is, or feeds, a factor of a product of two mixed values.
std::vector<bool> FindFactors(const Graph& graph, std::span<const uint32_t> uses);

class LinearForms {
 public:
  // A caller that gives `centres` estimates the cancellation. It is then guarded, and terms may be
  // fragile.
  LinearForms(Simplifier& graph, std::span<const NodeId> roots, Reach reach,
              Centres* centres = nullptr);

  // These take a value that the roots need.
  NodeId Value(NodeId id);
  SeparatedProduct AsProduct(NodeId id);
  // Nothing unless it separates. It must be a root, or have a reader that does not separate.
  std::optional<Terms> Linear(NodeId id);

  // Whether Reach::kScaledSums could find anything else.
  bool met_scaled_sum() const { return met_scaled_sum_; }

 private:
  struct Form {
    Terms terms;
    bool bare = false;    // No arithmetic that joins events and parameters has rounded it yet.
    bool shared = false;  // It holds a sum that has other readers.
    bool merged = true;
    bool separates = false;  // All of its terms do.
    // Each is a condition still to be put on that many of the first terms, innermost first.
    std::vector<std::pair<size_t, NodeId>> masks;
  };

  Form Make(NodeId id);
  Form OfParameters(NodeId id);
  std::optional<Form> Sum(const Node& node);
  std::optional<Form> Centred(const Node& node);
  std::optional<Form> CommonFactor(const Node& node);
  std::optional<Form> Product(NodeId a, NodeId b);
  std::optional<Form> Expansion(NodeId id);
  std::optional<Form> Choice(const Node& node);
  std::optional<Form> Function(const Node& node);
  std::optional<Form> Exponential(const Node& node);
  std::optional<Form> Solution(const Node& result);
  Form Opaque(NodeId id);

  bool Distribute(Form& form, const SeparatedProduct& by);
  void Append(Form& sum, Form addend);
  void ApplyMasks(Form& form);
  Form& Merged(NodeId id);
  // The form of an operand, which its only reader may take and keep.
  Form Take(NodeId id);
  size_t Copied(NodeId id) const { return uses_[id] > 1 ? forms_[id].terms.size() : 0; }
  bool Spend(size_t terms);

  Simplifier& g_;
  TermMath math_;
  const Reach reach_;
  Centres* const centres_;
  const bool guarded_;
  const std::vector<uint32_t> uses_;
  const std::vector<bool> in_product_;
  std::vector<Form> forms_;                    // By node.
  std::vector<std::optional<NodeId>> values_;  // By node, once needed.
  size_t budget_;  // Of terms to copy. Once it is spent, nothing more is distributed.
  bool met_scaled_sum_ = false;
};

}  // namespace gradwire::compiler
