#include "server/compiler/host_tape.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <memory>
#include <numeric>
#include <tuple>
#include <utility>

#include "server/compiler/fold.h"
#include "server/compiler/lu.h"
#include "server/processor_copies.h"

namespace gradwire::compiler {
namespace {

using enum Opcode;

bool IsTuple(Opcode opcode) { return opcode == kGramTimes || IsRoutine(opcode); }

// By depth, so that operands come first, and then by opcode, so that constants lead.
std::vector<NodeId> TapeOrder(const Graph& graph) {
  std::vector<uint32_t> depths(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    for (const NodeId operand : graph[id].operands) {
      depths[id] = std::max(depths[id], depths[operand] + 1);
    }
  }
  std::vector<NodeId> order(graph.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {},
                    [&](NodeId id) { return std::tuple(depths[id], graph[id].opcode, id); });
  return order;
}

// Adds to `out` row by row, since the matrix is symmetric and the compiler can then use vectors.
GW_FOR_EACH_PROCESSOR
void GramTimes(const double* matrix, const uint32_t* places, size_t size, const double* words,
               double* out) {
  for (size_t row = 0; row < size; ++row) {
    const double factor = words[places[row]];
#pragma omp simd
    for (size_t k = 0; k < size; ++k) out[k] += factor * matrix[k];
    matrix += size;
  }
}

void RunTuple(const Node& node, const HostInputs& inputs, const double* words, double* out) {
  std::fill_n(out, WorkWords(node), 0.0);
  if (node.opcode == kGramTimes) {
    return GramTimes(&inputs.products[node.literal], node.operands.data(), node.operands.size(),
                     words, out);
  }
  std::ranges::transform(node.operands, out, [&](uint32_t place) { return words[place]; });
  const auto routine = node.opcode == kFactor       ? lu::Factor
                       : node.opcode == kSubstitute ? lu::Substitute
                                                    : lu::SubstituteAdjoint;
  routine(static_cast<int64_t>(node.literal), out, 1);
}

// Without the instruction, each is a call to the maths library.
GW_FOR_EACH_PROCESSOR
void MulAdds(const std::array<uint32_t, 3>* steps, size_t count, const double* words, double* out) {
  for (size_t k = 0; k < count; ++k) {
    const auto& [a, b, c] = steps[k];
    out[k] = std::fma(words[a], words[b], words[c]);
  }
}

}  // namespace

HostTape::HostTape(const Graph& graph) {
  static_assert(kConstant == Opcode{0});
  std::vector<Place> places(graph.size());
  for (const NodeId id : TapeOrder(graph)) {
    const Node& node = graph[id];
    if (node.opcode == kResult) {
      places[id] = places[node.operands[0]] + node.literal;
      continue;
    }
    places[id] = word_count_;
    word_count_ += IsTuple(node.opcode) ? WorkWords(node) : 1;
    if (node.opcode == kConstant) {
      constants_.push_back(node.real());
      continue;
    }
    if (stretches_.empty() || stretches_.back().opcode != node.opcode) {
      stretches_.push_back({node.opcode, 0});
    }
    ++stretches_.back().steps;
    steps_.push_back(StepOf(node, places));
  }
  for (const NodeId output : graph.outputs) outputs_.push_back(places[output]);
}

HostTape::Step HostTape::StepOf(const Node& node, std::span<const Place> places) {
  if (IsLeaf(node.opcode)) return {static_cast<uint32_t>(node.literal)};
  if (node.opcode == kLookup) {
    return {places[node.operands[0]], node.table().first, node.table().size};
  }
  if (IsTuple(node.opcode)) {
    for (NodeId& operand : tuples_.emplace_back(node).operands) operand = places[operand];
    return {static_cast<uint32_t>(tuples_.size() - 1)};
  }
  Step step{};  // Fold reads three words. Those that it ignores are the first, which is written.
  std::ranges::transform(node.operands, step.begin(), [&](NodeId id) { return places[id]; });
  return step;
}

std::vector<double> HostTape::Run(const HostInputs& inputs) const {
  const auto memory = std::make_unique_for_overwrite<double[]>(word_count_);
  double* const words = memory.get();
  const auto word = [&](Place place) { return std::bit_cast<uint64_t>(words[place]); };
  double* out = std::ranges::copy(constants_, words).out;
  const Step* next = steps_.data();
  for (const Stretch stretch : stretches_) {
    const std::span steps(std::exchange(next, next + stretch.steps), stretch.steps);
    const auto each = [&](auto compute) {
      for (const auto& [a, b, c] : steps) *out++ = compute(a, b, c);
    };
    const auto read = [&](std::span<const double> source) {
      each([&](uint32_t index, uint32_t, uint32_t) { return source[index]; });
    };
    // clang-format off
    switch (stretch.opcode) {
      case kFree: read(inputs.free); break;
      case kFixed: read(inputs.fixed); break;
      case kTotal: read(inputs.totals); break;
      case kProduct: read(inputs.products); break;
      // Fold has these too, but they are most of a graph.
      case kNeg: each([&](Place a, Place, Place) { return -words[a]; }); break;
      case kAdd: each([&](Place a, Place b, Place) { return words[a] + words[b]; }); break;
      case kSub: each([&](Place a, Place b, Place) { return words[a] - words[b]; }); break;
      case kMul: each([&](Place a, Place b, Place) { return words[a] * words[b]; }); break;
      case kDiv: each([&](Place a, Place b, Place) { return words[a] / words[b]; }); break;
      // clang-format on
      case kMulAdd:
        MulAdds(steps.data(), steps.size(), words, std::exchange(out, out + steps.size()));
        break;
      case kLookup:
        each([&](Place index, uint32_t first, uint32_t size) {
          return word(index) < size ? inputs.tables[first + word(index)]
                                    : std::numeric_limits<double>::quiet_NaN();
        });
        break;
      case kGramTimes:
      case kFactor:
      case kSubstitute:
      case kSubstituteAdjoint:
        for (const Step& step : steps) {
          const Node& node = tuples_[step[0]];
          RunTuple(node, inputs, words, std::exchange(out, out + WorkWords(node)));
        }
        break;
      default:
        each([&](Place a, Place b, Place c) {
          return std::bit_cast<double>(Fold(stretch.opcode, word(a), word(b), word(c)));
        });
    }
  }

  std::vector<double> outputs(outputs_.size());
  std::ranges::transform(outputs_, outputs.begin(), [&](Place place) { return words[place]; });
  return outputs;
}

size_t HostTape::SizeInBytes() const {
  size_t bytes = std::span(constants_).size_bytes() + std::span(stretches_).size_bytes() +
                 std::span(steps_).size_bytes() + std::span(outputs_).size_bytes();
  for (const Node& node : tuples_) bytes += sizeof(Node) + node.operands.size() * sizeof(Place);
  return bytes;
}

}  // namespace gradwire::compiler
