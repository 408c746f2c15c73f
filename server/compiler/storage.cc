#include "server/compiler/storage.h"

#include <algorithm>
#include <limits>

#include "server/compiler/checkpoint.h"

// The choice is a minimum cut. Each event-only value has two vertices: Needed, and Computed in the
// loop. Needed without Computed costs a column. Computed costs the operation, and makes its
// operands Needed. What the rest of the loop reads is Needed from the start.

namespace gradwire::compiler {
namespace {

using enum Opcode;

constexpr int64_t kEndless = std::numeric_limits<int64_t>::max() / 4;

int64_t Cost(const Node& node) {
  const auto size = static_cast<int64_t>(node.literal);
  const bool on_matrix =
      node.opcode == kSolve || node.opcode == kSolveAdjoint || IsRoutine(node.opcode);
  return on_matrix ? 4 * size * size * size + 30 * size : Info(node.opcode).cost.additions;
}

class Network {
 public:
  explicit Network(size_t vertices)
      : first_(vertices, kNone), drain_(vertices), reached_by_(vertices, kNone), cut_(vertices) {}

  void Connect(uint32_t from, uint32_t to, int64_t capacity) {
    for (const int64_t room : {capacity, int64_t{0}}) {
      edges_.push_back({to, first_[from], room});
      first_[from] = edges_.size() - 1;
      std::swap(from, to);
    }
  }
  void Drain(uint32_t from, int64_t capacity) { drain_[from] = capacity; }

  // Sends all that it can from `source` to the sink, unless that takes too long.
  bool Saturate(uint32_t source) {
    while (!cut_[source] && steps_ < kStepsPerEdge * edges_.size() + kSpareSteps) Search(source);
    return cut_[source];
  }

  // Whether the vertex is on the sources' side.
  bool cut(uint32_t vertex) const { return cut_[vertex]; }

 private:
  static constexpr uint32_t kNone = std::numeric_limits<uint32_t>::max();
  static constexpr size_t kStepsPerEdge = 100;
  static constexpr size_t kSpareSteps = 10'000'000;

  struct Edge {
    uint32_t to, next;
    int64_t room;
  };

  // Vertices from which no path is found will never have one, so later searches pass them by.
  void Search(uint32_t source) {
    Checkpoint();
    std::vector<uint32_t> queue = {source};
    size_t head = 0;
    for (; head < queue.size() && drain_[queue[head]] == 0; ++head) {
      for (uint32_t k = first_[queue[head]]; k != kNone; k = edges_[k].next, ++steps_) {
        const uint32_t to = edges_[k].to;
        if (edges_[k].room == 0 || cut_[to] || to == source || reached_by_[to] != kNone) continue;
        reached_by_[to] = k;
        queue.push_back(to);
      }
    }
    if (head < queue.size()) Push(source, queue[head]);
    for (const uint32_t vertex : queue) {
      reached_by_[vertex] = kNone;
      cut_[vertex] = head == queue.size();
    }
  }

  void Push(uint32_t source, uint32_t end) {
    const auto before = [&](uint32_t vertex) { return edges_[reached_by_[vertex] ^ 1].to; };
    int64_t flow = drain_[end];
    for (uint32_t v = end; v != source; v = before(v)) {
      flow = std::min(flow, edges_[reached_by_[v]].room);
    }
    drain_[end] -= flow;
    for (uint32_t v = end; v != source; v = before(v)) {
      edges_[reached_by_[v]].room -= flow;
      edges_[reached_by_[v] ^ 1].room += flow;
    }
  }

  std::vector<Edge> edges_;  // Each beside its reverse.
  std::vector<uint32_t> first_;
  std::vector<int64_t> drain_;  // The room from each vertex to the sink.
  std::vector<uint32_t> reached_by_;
  std::vector<bool> cut_;
  size_t steps_ = 0;
};

uint32_t Needed(NodeId id) { return 2 * id; }
uint32_t Computed(NodeId id) { return 2 * id + 1; }

}  // namespace

Storage ChooseStorage(const Graph& graph, std::span<const NodeId> outputs, Costs costs) {
  const std::vector<uint32_t> uses = CountUses(graph, outputs);
  // A stored column takes memory too, so it counts for a little more than an uploaded one.
  const auto read_cost = [&](NodeId id) {
    return costs.column + (graph[id].opcode == kColumn ? 0 : 2);
  };

  Storage storage;
  Network network(2 * graph.size());
  std::vector<bool> read(graph.size());
  for (const NodeId output : outputs) read[output] = true;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    if (uses[id] == 0 || !node.per_event()) continue;
    if (node.mixed()) {
      storage.mixed_cost += Cost(node);
      for (const NodeId operand : node.operands) read[operand] = true;
      continue;
    }
    network.Connect(Needed(id), Computed(id), node.type == Type::kTuple ? kEndless : read_cost(id));
    network.Drain(Computed(id), node.opcode == kColumn ? kEndless : Cost(node));
    for (const NodeId operand : node.operands) {
      if (graph[operand].per_event()) network.Connect(Computed(id), Needed(operand), kEndless);
    }
  }

  bool solved = true;
  for (NodeId id = 0; solved && id < graph.size(); ++id) {
    if (read[id] && graph[id].event_only()) solved = network.Saturate(Needed(id));
  }
  // Failing that, all that the loop reads is stored.
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (!graph[id].event_only() || !(solved ? network.cut(Needed(id)) : read[id])) continue;
    const bool computed = solved && network.cut(Computed(id));
    storage.supply_cost += computed ? Cost(graph[id]) : read_cost(id);
    if (!computed && graph[id].opcode != kColumn) storage.stored.push_back(id);
  }
  return storage;
}

}  // namespace gradwire::compiler
