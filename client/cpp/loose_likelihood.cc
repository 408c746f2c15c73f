#include "client/cpp/loose_likelihood.h"

#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "client/cpp/description.h"
#include "client/cpp/node.h"

namespace gradwire {
namespace internal {
namespace {

// Copies a likelihood with each of its shards changed. What was shared stays shared.
class ShardSwap {
 public:
  using Change = std::shared_ptr<const Shard> (*)(const std::shared_ptr<const Shard>&);

  explicit ShardSwap(Change change) : change_(change) {}

  Likelihood Of(const Likelihood& likelihood) {
    Addends addends = Access::Of(likelihood);
    addends.first_kernel = Of(addends.first_kernel);
    for (Sample& sample : addends.samples) {
      sample.kernel = Of(sample.kernel);
      sample.data = *Of(sample.data);
      if (sample.expected) sample.expected = Of(*sample.expected);
      if (sample.mc) sample.mc = *Of(*sample.mc);
    }
    for (AddedTerm& term : addends.terms) term.expression = Of(term.expression);
    if (!changed_) return likelihood;  // With the description that it has written.
    return Access::LikelihoodOf(std::make_shared<LikelihoodParts>(std::move(addends)));
  }

 private:
  std::shared_ptr<const Dataset> Of(const Dataset& dataset) {
    std::shared_ptr<const Dataset>& done = datasets_[&Access::Of(dataset)];
    if (done != nullptr) return done;
    auto held = std::make_shared<HeldDataset>(Access::Of(dataset));
    for (auto& shard : held->shards) shard = change_(shard);
    changed_ |= held->shards != Access::Of(dataset).shards;
    return done = std::make_shared<Dataset>(Access::DatasetOf(std::move(held)));
  }

  Kernel Of(const Kernel& kernel) {
    if (LoweredIntegral::In(kernel.model()).empty()) return kernel;
    return Access::Of(kernel).WithModel(Of(kernel.model()));
  }

  // Lowering has bounded the depth of this recursion.
  Model Of(const Model& model) {
    auto integrals = LoweredIntegral::In(model);
    if (integrals.empty()) return model;
    if (const auto met = models_.find(&model.kernel()); met != models_.end()) return met->second;
    for (auto& integral : integrals) {
      integral = std::make_shared<LoweredIntegral>(
          LoweredIntegral{Of(integral->integrand), Of(*integral->dataset)});
    }
    return models_.emplace(&model.kernel(), LoweredIntegral::Replace(model, std::move(integrals)))
        .first->second;
  }

  // With a stack of its own, since an expression may be of any depth.
  Expr Of(const Expr& expression) {
    struct Visit {
      std::shared_ptr<const Node> node;
      size_t next_operand = 0;
    };
    std::vector<Visit> stack = {{Node::Of(expression)}};
    while (!stack.empty()) {
      const std::shared_ptr<const Node> node = stack.back().node;
      if (nodes_.contains(node.get())) {
        stack.pop_back();
      } else if (stack.back().next_operand < node->operands.size()) {
        stack.push_back({node->operands[stack.back().next_operand++]});
      } else {
        nodes_.emplace(node.get(), Rebuilt(node));
      }
    }
    return Expr(nodes_.at(Node::Of(expression).get()));
  }

  // Its operands have been visited. It is copied only if it changes.
  std::shared_ptr<const Node> Rebuilt(const std::shared_ptr<const Node>& node) {
    auto operands = node->operands;
    for (auto& operand : operands) operand = nodes_.at(operand.get());
    if (node->dataset == nullptr && operands == node->operands) return node;
    auto copy = std::make_shared<Node>(*node);
    copy->operands = std::move(operands);
    if (node->dataset != nullptr) copy->dataset = Of(*node->dataset);
    return copy;
  }

  const Change change_;
  bool changed_ = false;
  // The keys point into the likelihood that is copied, which outlives this.
  std::map<const HeldDataset*, std::shared_ptr<const Dataset>> datasets_;
  std::map<const ir::Kernel*, Model> models_;
  absl::flat_hash_map<const Node*, std::shared_ptr<const Node>> nodes_;
};

}  // namespace

Likelihood Loose(const Likelihood& likelihood) { return ShardSwap(Shard::Loose).Of(likelihood); }

}  // namespace internal

Likelihood Likelihood::Held() const { return internal::ShardSwap(internal::Shard::Held).Of(*this); }

}  // namespace gradwire
