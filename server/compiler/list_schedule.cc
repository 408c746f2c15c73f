#include "server/compiler/list_schedule.h"

#include <algorithm>
#include <deque>
#include <optional>
#include <utility>

#include "server/compiler/checkpoint.h"

namespace gradwire::compiler {
namespace {

// Of sums started early for one column. Each takes a register until it ends.
constexpr int kMostStarts = 4;

class ListScheduler {
 public:
  explicit ListScheduler(const Graph& body) : body_(body), states_(body.size()) {
    for (NodeId id = 0; id < body.size(); ++id) {
      State& state = states_[id];
      if (IsFree(id)) continue;
      for (const NodeId operand : body[id].operands) {
        const NodeId source = Source(operand);
        if (IsFree(source)) continue;
        std::vector<NodeId>& readers = states_[source].readers;
        if (!readers.empty() && readers.back() == id) continue;
        readers.push_back(id);
        ++states_[source].unplaced_readers;
        state.sources.push_back(source);
      }
      state.unplaced_sources = state.sources.size();
    }
  }

  Graph Run() && {
    for (NodeId id = 0; id < body_.size(); ++id) {
      if (IsFree(id)) continue;
      for (queue_ = {id}; !queue_.empty(); queue_.pop_front()) Place(queue_.front());
    }
    for (const NodeId output : body_.outputs) result_.outputs.push_back(Copy(output));
    return std::move(result_);
  }

 private:
  struct State {
    Operands sources;  // The operands that take a register.
    std::vector<NodeId> readers;
    size_t unplaced_sources = 0, unplaced_readers = 0;
    std::optional<NodeId> copy;
  };

  // Leaves are read from memory, and negations are absorbed by their readers.
  bool IsFree(NodeId id) const { return IsLeaf(body_[id].opcode) || Source(id) != id; }
  NodeId Source(NodeId id) const {
    const Node& node = body_[id];
    const bool absorbed =
        node.opcode == Opcode::kNeg && body_[node.operands[0]].opcode != Opcode::kNeg;
    return absorbed ? node.operands[0] : id;
  }

  // All operands but the free ones have been copied, so this goes at most two deep.
  NodeId Copy(NodeId id) {
    if (!states_[id].copy) {
      Node node = body_[id];
      for (NodeId& operand : node.operands) operand = Copy(operand);
      states_[id].copy = result_.Append(std::move(node));
    }
    return *states_[id].copy;
  }

  void Place(NodeId id) {
    Checkpoint();
    if (states_[id].copy) return;
    Copy(id);
    for (const NodeId source : states_[id].sources) {
      if (--states_[source].unplaced_readers != 1) continue;
      for (const NodeId reader : states_[source].readers) Consider(reader);
    }
    int starts = kMostStarts;
    for (const NodeId reader : states_[id].readers) {
      --states_[reader].unplaced_sources;
      if (StartsASum(reader) && starts-- > 0) queue_.push_back(reader);
      Consider(reader);
    }
  }

  bool StartsASum(NodeId id) const {
    const State& state = states_[id];
    return body_[id].opcode == Opcode::kMul && state.sources.size() == 1 &&
           state.readers.size() == 1 && body_[state.readers[0]].opcode == Opcode::kMulAdd &&
           Source(body_[state.readers[0]].operands[2]) == id &&
           body_[state.sources[0]].event_only();
  }

  void Consider(NodeId id) {
    const State& state = states_[id];
    if (state.copy || state.unplaced_sources > 0 || body_[id].type == Type::kTuple) return;
    const auto ends = [&](NodeId source) { return states_[source].unplaced_readers == 1; };
    if (state.readers.empty() || std::ranges::any_of(state.sources, ends)) queue_.push_back(id);
  }

  const Graph& body_;
  std::vector<State> states_;  // By node.
  std::deque<NodeId> queue_;
  Graph result_;
};

}  // namespace

Graph ListSchedule(const Graph& body) { return ListScheduler(body).Run(); }

}  // namespace gradwire::compiler
