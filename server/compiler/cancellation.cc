#include "server/compiler/cancellation.h"

#include <limits>
#include <vector>

#include "server/compiler/differentiate.h"
#include "server/compiler/tangents.h"

namespace gradwire::compiler {
namespace {

using enum Opcode;

// It leaves eleven digits.
constexpr double kMostCancellation = 1e5;

class Guard {
 public:
  Guard(Simplifier& graph, std::span<NodeId> result, size_t parts, size_t free_count)
      : g_(graph),
        result_(result),
        parts_(parts),
        free_count_(free_count),
        value_(Size(0)),
        kept_(graph.Bool(true)) {}

  NodeId value() const { return value_; }
  NodeId SizeOfGradient(size_t k) { return Size(1 + k); }
  NodeId SizeOfProduct(size_t k) { return Size(1 + free_count_ + k); }

  // A row of the Hessian is held to the value, and to its element on the diagonal.
  NodeId RowScale() {
    NodeId scale = value_;
    for (size_t k = 0; k < free_count_; ++k) {
      const NodeId direction = g_.Leaf(kFree, Type::kReal, free_count_ + k);
      scale = g_.Add(scale, g_.Mul(direction, SizeOfProduct(k)));
    }
    return scale;
  }

  void Require(NodeId terms, NodeId scale) {
    // Scaled down, so that infinite terms cannot pass.
    const NodeId least = g_.Mul(terms, g_.Real(1 / kMostCancellation));
    kept_ = g_.And(kept_, g_.Make(kLessEqual, {least, scale}));
  }

  // Each acts on what has been required since the last.
  void ApplyToValue() { Apply(result_[0]); }
  void ApplyToProduct() { Apply(result_[(1 + free_count_) * parts_]); }

 private:
  NodeId Size(size_t number) {
    NodeId sum = g_.Real(0);
    for (const NodeId part : result_.subspan(number * parts_, parts_)) {
      sum = g_.Add(sum, g_.Call(kAbs, part));
    }
    return sum;
  }

  void Apply(NodeId& number) {
    number = g_.Select(kept_, number, g_.Real(std::numeric_limits<double>::quiet_NaN()));
    kept_ = g_.Bool(true);
  }

  Simplifier& g_;
  const std::span<NodeId> result_;
  const size_t parts_, free_count_;
  const NodeId value_;
  NodeId kept_;
};

}  // namespace

void GuardFactorised(Simplifier& graph, std::span<NodeId> result, size_t parts, size_t free_count,
                     NodeId magnitude) {
  Guard guard(graph, result, parts, free_count);
  guard.Require(magnitude, guard.value());
  std::vector<NodeId> terms;
  if (result.size() > parts) {
    terms = Differentiate(graph, magnitude, {graph.Real(1), graph.Bool(true)}, /*summed=*/false,
                          free_count, {}, PassBackMagnitudes);
    for (size_t k = 0; k < free_count; ++k) {
      guard.Require(terms[k], graph.Add(guard.value(), guard.SizeOfGradient(k)));
    }
  }
  guard.ApplyToValue();
  if (result.size() <= (1 + free_count) * parts) return;

  const NodeId scale = guard.RowScale();
  terms = Tangents(graph, terms, free_count, PassBackMagnitudes);
  for (size_t k = 0; k < free_count; ++k) {
    guard.Require(terms[k], graph.Add(scale, guard.SizeOfProduct(k)));
  }
  guard.ApplyToProduct();
}

void GuardCurvature(Simplifier& graph, std::span<NodeId> result, size_t free_count,
                    NodeId magnitude) {
  Guard guard(graph, result, /*parts=*/1, free_count);
  guard.Require(magnitude, guard.RowScale());
  guard.ApplyToProduct();
}

}  // namespace gradwire::compiler
