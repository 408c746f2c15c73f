// Runs the parts of a plan that are computed once a point, and so are not worth compiling.
//
// An interpreter that takes a graph node by node spends its time on mispredicted jumps. A tape has
// the nodes sorted into stretches of one opcode, and each is a plain loop. Given many points, it
// takes each step for a few of them at once. No result changes.

#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "server/compiler/graph.h"

namespace gradwire::compiler {

struct HostInputs {
  std::span<const double> tables, fixed, free, totals, products, uniforms;
  // From one point's values to the next one's. All points share the other inputs.
  size_t free_stride = 0, totals_stride = 0;
};

class HostTape {
 public:
  HostTape() = default;
  // The graph must have no compounds, and read nothing of events.
  explicit HostTape(const Graph& graph);

  // Returns the outputs' words.
  std::vector<double> Run(const HostInputs& inputs) const;
  // Writes those of `count` points to `outputs`, end to end.
  void Run(const HostInputs& inputs, size_t count, double* outputs) const;

  size_t output_count() const { return outputs_.size(); }
  // About how many a point takes, those within tuples included.
  size_t steps() const { return steps_.size() + tuple_steps_; }
  size_t SizeInBytes() const;

 private:
  // Of a word. The constants come first, and then what each step writes, in order.
  using Place = uint32_t;
  // The places of the operands. But a leaf has its index, a lookup has its index's place and its
  // TableSlice, and a tuple has its position in `tuples_`.
  using OperandPlaces = std::array<uint32_t, 3>;

  struct Stretch {
    Opcode opcode;
    uint32_t steps;
  };

  OperandPlaces PlacesOf(const Node& node, std::span<const Place> places);
  // For the points from `first` to `end`. Each word has a lane for each of kLanes points.
  template <size_t kLanes>
  void RunInLanes(const HostInputs& inputs, size_t first, size_t end, double* outputs) const;
  template <size_t kLanes>
  void RunSteps(const HostInputs& inputs, size_t first, size_t count, double* words) const;

  std::vector<double> constants_;
  std::vector<Stretch> stretches_;
  std::vector<OperandPlaces> steps_;
  std::vector<Node> tuples_;  // With places for operands.
  std::vector<Place> outputs_;
  size_t word_count_ = 0;
  size_t tuple_steps_ = 0;
  size_t work_words_ = 0;  // For any one tuple. They lie after the rest.
};

}  // namespace gradwire::compiler
