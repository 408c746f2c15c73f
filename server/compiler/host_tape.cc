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

// As many as a vector of AVX2 holds. More would mostly be idle in a small Hessian's rows.
constexpr size_t kWideLanes = 4;

// Adds to `out` row by row, since the matrix is symmetric and the compiler can then use vectors.
// The vector for a row of a Hessian is mostly zeros. What is not finite in a row that is passed
// over still reaches the block's magnitudes.
GW_FOR_EACH_PROCESSOR
void GramTimes(const double* matrix, const double* vector, size_t size, double* out) {
  std::fill_n(out, size, 0.0);
  for (size_t row = 0; row < size; ++row, matrix += size) {
    const double factor = vector[row];
    if (factor == 0) continue;
#pragma omp simd
    for (size_t k = 0; k < size; ++k) out[k] += factor * matrix[k];
  }
}

// For one point. `words` and `out` start at its lane. `work` has room for twice the results.
void RunTuple(const Node& node, const HostInputs& inputs, size_t point, size_t lanes,
              const double* words, double* work, double* out) {
  const size_t size = node.operands.size(), results = WorkWords(node);
  for (size_t k = 0; k < size; ++k) work[k] = words[node.operands[k] * lanes];
  if (node.opcode == kGramTimes) {
    const double* matrix =
        node.literal < kAmongTotals
            ? &inputs.products[node.literal]
            : &inputs.totals[point * inputs.totals_stride + node.literal - kAmongTotals];
    GramTimes(matrix, work, size, work + size);
    work += size;
  } else {
    std::fill(work + size, work + results, 0.0);
    const auto routine = node.opcode == kFactor       ? lu::Factor
                         : node.opcode == kSubstitute ? lu::Substitute
                                                      : lu::SubstituteAdjoint;
    routine(static_cast<int64_t>(node.literal), work, 1);
  }
  for (size_t k = 0; k < results; ++k) out[k * lanes] = work[k];
}

// Without the instruction, each is a call to the maths library.
GW_FOR_EACH_PROCESSOR
void MulAdds(const std::array<uint32_t, 3>* steps, size_t count, size_t lanes, const double* words,
             double* out) {
  for (size_t k = 0; k < count; ++k) {
    const auto& [a, b, c] = steps[k];
    for (size_t lane = 0; lane < lanes; ++lane) {
      *out++ = std::fma(words[a * lanes + lane], words[b * lanes + lane], words[c * lanes + lane]);
    }
  }
}

uint64_t Bits(double word) { return std::bit_cast<uint64_t>(word); }
double Word(uint64_t bits) { return std::bit_cast<double>(bits); }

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
    steps_.push_back(PlacesOf(node, places));
  }
  for (const NodeId output : graph.outputs) outputs_.push_back(places[output]);
}

HostTape::OperandPlaces HostTape::PlacesOf(const Node& node, std::span<const Place> places) {
  if (IsLeaf(node.opcode)) return {static_cast<uint32_t>(node.literal)};
  if (node.opcode == kLookup) {
    return {places[node.operands[0]], node.table().first, node.table().size};
  }
  if (IsTuple(node.opcode)) {
    tuple_steps_ += WorkWords(node) * (node.opcode == kGramTimes ? WorkWords(node) : node.literal);
    work_words_ = std::max(work_words_, 2 * WorkWords(node));
    for (NodeId& operand : tuples_.emplace_back(node).operands) operand = places[operand];
    return {static_cast<uint32_t>(tuples_.size() - 1)};
  }
  OperandPlaces
      step{};  // Fold reads three words. Those that it ignores are the first, which is written.
  std::ranges::transform(node.operands, step.begin(), [&](NodeId id) { return places[id]; });
  return step;
}

// Lanes past `count` repeat the last point.
template <size_t kLanes>
void HostTape::RunSteps(const HostInputs& inputs, size_t first, size_t count, double* words) const {
  double* out = words + constants_.size() * kLanes;
  const auto point = [&](size_t lane) { return first + std::min(lane, count - 1); };
  const OperandPlaces* next = steps_.data();
  for (const Stretch stretch : stretches_) {
    const std::span steps(std::exchange(next, next + stretch.steps), stretch.steps);
    const auto each = [&](auto compute) {
      for (const OperandPlaces& step : steps) {
        const double *a = words + step[0] * kLanes, *b = words + step[1] * kLanes,
                     *c = words + step[2] * kLanes;
#pragma omp simd
        for (size_t lane = 0; lane < kLanes; ++lane) out[lane] = compute(a[lane], b[lane], c[lane]);
        out += kLanes;
      }
    };
    const auto read = [&](std::span<const double> source, size_t stride) {
      std::array<size_t, kLanes> starts;
      for (size_t lane = 0; lane < kLanes; ++lane) starts[lane] = point(lane) * stride;
      for (const OperandPlaces& step : steps) {
#pragma GCC unroll 4
        for (const size_t start : starts) *out++ = source[start + step[0]];
      }
    };
    // clang-format off
    switch (stretch.opcode) {
      case kFree: read(inputs.free, inputs.free_stride); break;
      case kFixed: read(inputs.fixed, 0); break;
      case kTotal: read(inputs.totals, inputs.totals_stride); break;
      case kProduct: read(inputs.products, 0); break;
      case kUniform: read(inputs.uniforms, 0); break;
      // Fold has these too, but they are most of a graph.
      case kNeg: each([](double a, double, double) { return -a; }); break;
      case kAdd: each([](double a, double b, double) { return a + b; }); break;
      case kSub: each([](double a, double b, double) { return a - b; }); break;
      case kMul: each([](double a, double b, double) { return a * b; }); break;
      case kDiv: each([](double a, double b, double) { return a / b; }); break;
      case kAbs: each([](double a, double, double) { return std::abs(a); }); break;
      case kEqual: each([](double a, double b, double) { return a == b ? Word(1) : 0; }); break;
      case kLessEqual: each([](double a, double b, double) { return a <= b ? Word(1) : 0; }); break;
      case kAnd: each([](double a, double b, double) { return Word(Bits(a) & Bits(b)); }); break;
      case kSelect: each([](double a, double b, double c) { return Bits(a) != 0 ? b : c; }); break;
      // clang-format on
      case kMulAdd:
        MulAdds(steps.data(), steps.size(), kLanes, words, out);
        out += steps.size() * kLanes;
        break;
      case kLookup:
        for (const auto& [place, start, size] : steps) {
          for (size_t lane = 0; lane < kLanes; ++lane) {
            const uint64_t index = Bits(words[place * kLanes + lane]);
            *out++ = index < size ? inputs.tables[start + index]
                                  : std::numeric_limits<double>::quiet_NaN();
          }
        }
        break;
      case kGramTimes:
      case kFactor:
      case kSubstitute:
      case kSubstituteAdjoint:
        for (const OperandPlaces& step : steps) {
          const Node& node = tuples_[step[0]];
          for (size_t lane = 0; lane < kLanes; ++lane) {
            RunTuple(node, inputs, point(lane), kLanes, words + lane, words + word_count_ * kLanes,
                     out + lane);
          }
          out += WorkWords(node) * kLanes;
        }
        break;
      default:
        for (const auto& [a, b, c] : steps) {
          for (size_t lane = 0; lane < kLanes; ++lane) {
            const auto bits = [&](Place place) { return Bits(words[place * kLanes + lane]); };
            *out++ = Word(Fold(stretch.opcode, bits(a), bits(b), bits(c)));
          }
        }
    }
  }
}

template <size_t kLanes>
void HostTape::RunInLanes(const HostInputs& inputs, size_t first, size_t end,
                          double* outputs) const {
  if (first == end) return;
  const auto words = std::make_unique_for_overwrite<double[]>(word_count_ * kLanes + work_words_);
  for (size_t k = 0; k < constants_.size(); ++k) {
    std::fill_n(&words[k * kLanes], kLanes, constants_[k]);
  }
  outputs += first * outputs_.size();
  for (; first < end; first += kLanes) {
    const size_t count = std::min(kLanes, end - first);
    RunSteps<kLanes>(inputs, first, count, words.get());
    for (size_t lane = 0; lane < count; ++lane) {
      for (const Place place : outputs_) *outputs++ = words[place * kLanes + lane];
    }
  }
}

void HostTape::Run(const HostInputs& inputs, size_t count, double* outputs) const {
  if (outputs_.empty()) return;
  const size_t wide = count % kWideLanes == 1 ? count - 1 : count;
  RunInLanes<kWideLanes>(inputs, 0, wide, outputs);
  RunInLanes<1>(inputs, wide, count, outputs);
}

std::vector<double> HostTape::Run(const HostInputs& inputs) const {
  std::vector<double> outputs(outputs_.size());
  Run(inputs, 1, outputs.data());
  return outputs;
}

size_t HostTape::SizeInBytes() const {
  size_t bytes = std::span(constants_).size_bytes() + std::span(stretches_).size_bytes() +
                 std::span(steps_).size_bytes() + std::span(outputs_).size_bytes();
  for (const Node& node : tuples_) bytes += sizeof(Node) + node.operands.size() * sizeof(Place);
  return bytes;
}

}  // namespace gradwire::compiler
