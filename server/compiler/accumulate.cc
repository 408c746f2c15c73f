#include "server/compiler/accumulate.h"

#include <map>
#include <utility>

namespace gradwire::compiler {

// The total enters a chain of multiply-adds at its start, where a plain product or addend was.
Graph FoldIntoTotals(const Graph& body, size_t sums) {
  using enum Opcode;
  const std::vector<uint32_t> uses = CountUses(body);
  const auto is_own = [&](NodeId id, Opcode opcode) {
    return body[id].opcode == opcode && uses[id] == 1 && !body[id].exact;
  };

  struct Entry {
    size_t total;
    bool negated;
  };
  std::map<NodeId, Entry> products;     // Each becomes a multiply-add.
  std::multimap<NodeId, size_t> plain;  // The outputs that are simply added.
  for (size_t k = 0; k < sums; ++k) {
    NodeId id = body.outputs[k];
    bool negated = false;
    for (; is_own(id, kMulAdd) || is_own(id, kNeg); id = body[id].operands.back()) {
      negated ^= body[id].opcode == kNeg;
    }
    if (is_own(id, kMul)) {
      products[id] = {k, negated};
    } else {
      plain.emplace(body.outputs[k], k);
    }
  }

  Graph folded;
  std::vector<NodeId> moved(body.size());
  std::map<size_t, NodeId> added;
  const auto total = [&](size_t k) { return folded.Append({kTotal, Type::kReal, {}, k}); };
  for (NodeId id = 0; id < body.size(); ++id) {
    Node node = body[id];
    for (NodeId& operand : node.operands) operand = moved[operand];
    if (const auto product = products.find(id); product != products.end()) {
      NodeId old = total(product->second.total);
      if (product->second.negated) old = folded.Append({kNeg, Type::kReal, {old}});
      node.opcode = kMulAdd;
      node.operands.push_back(old);
    }
    moved[id] = folded.Append(std::move(node));
    for (auto [output, end] = plain.equal_range(id); output != end; ++output) {
      added[output->second] =
          folded.Append({kAdd, Type::kReal, {total(output->second), moved[id]}});
    }
  }
  for (size_t k = 0; k < body.outputs.size(); ++k) {
    folded.outputs.push_back(added.contains(k) ? added[k] : moved[body.outputs[k]]);
  }
  return folded;
}

}  // namespace gradwire::compiler
