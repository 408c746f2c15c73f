// A tape reorders a graph, which must change no bit of what it computes.

#include "server/compiler/host_tape.h"

#include <bit>
#include <cmath>
#include <random>

#include "gmock/gmock.h"
#include "server/compiler/fold.h"

namespace gradwire::compiler {
namespace {

using enum Opcode;
using ::testing::ElementsAre;
using ::testing::IsEmpty;
using ::testing::IsNan;

NodeId Add(Graph& graph, Opcode opcode, Operands operands, uint64_t literal = 0) {
  return graph.Append({opcode, Type::kReal, std::move(operands), literal});
}

NodeId Real(Graph& graph, double value) {
  return Add(graph, kConstant, {}, std::bit_cast<uint64_t>(value));
}

TEST(HostTape, OfAnEmptyGraphGivesNothing) { EXPECT_THAT(HostTape(Graph{}).Run({}), IsEmpty()); }

TEST(HostTape, GivesTheBitsOfFoldingNodeByNode) {
  constexpr std::pair<Opcode, int> kOperations[] = {
      {kNeg, 1},    {kAdd, 2},   {kSub, 2},       {kMul, 2},    {kDiv, 2},
      {kMulAdd, 3}, {kEqual, 2}, {kLessEqual, 2}, {kAnd, 2},    {kSin, 1},
      {kAbs, 1},    {kAtan2, 2}, {kLess, 2},      {kSelect, 3}, {kTanh, 1}};
  for (int seed = 0; seed < 20; ++seed) {
    std::mt19937 random(seed);
    Graph graph;
    std::vector<uint64_t> words;
    std::vector<double> free;
    while (graph.size() < 500) {
      const double value = std::normal_distribution()(random);
      if (graph.size() == 0 || random() % 4 == 0) {
        if (random() % 2 == 0) {
          Real(graph, value);
        } else {
          Add(graph, kFree, {}, free.size());
          free.push_back(value);
        }
        words.push_back(std::bit_cast<uint64_t>(value));
        continue;
      }
      const auto [opcode, count] = kOperations[random() % std::size(kOperations)];
      Operands from(3);
      for (NodeId& operand : from) operand = random() % graph.size();
      const uint64_t word = Fold(opcode, words[from[0]], words[from[1]], words[from[2]]);
      if (std::isnan(std::bit_cast<double>(word))) continue;  // Its sign is not defined.
      from.resize(count);
      graph.outputs.push_back(Add(graph, opcode, from));
      words.push_back(word);
    }
    const std::vector<double> outputs = HostTape(graph).Run({.free = free});
    ASSERT_EQ(outputs.size(), graph.outputs.size());
    for (size_t k = 0; k < outputs.size(); ++k) {
      ASSERT_EQ(std::bit_cast<uint64_t>(outputs[k]), words[graph.outputs[k]]) << seed << ", " << k;
    }
  }
}

TEST(HostTape, ManyPointsEachReadTheirOwnValuesAndTotals) {
  Graph graph;
  const NodeId free = Add(graph, kFree, {}, 1), total = Add(graph, kTotal, {}, 0);
  const NodeId tuple = Add(graph, kGramTimes, {free}, kAmongTotals + 1);
  graph.outputs = {Add(graph, kMulAdd, {free, total, Add(graph, kFixed, {}, 0)}),
                   Add(graph, kResult, {tuple}, 0)};
  const double fixed[] = {0.5};
  for (size_t count = 1; count < 11; ++count) {
    std::vector<double> frees, totals, expected, outputs(2 * count);
    for (size_t k = 1; k <= count; ++k) {
      frees.insert(frees.end(), {0, 1.0 * k});
      totals.insert(totals.end(), {10.0 + k, 20.0 + k, 0});
      expected.insert(expected.end(), {k * (10.0 + k) + 0.5, k * (20.0 + k)});
    }
    HostTape(graph).Run(
        {.fixed = fixed, .free = frees, .totals = totals, .free_stride = 2, .totals_stride = 3},
        count, outputs.data());
    EXPECT_EQ(outputs, expected) << count;
  }
}

TEST(HostTape, EachLeafReadsItsOwnInput) {
  Graph graph;
  for (const Opcode leaf : {kTotal, kFixed, kProduct, kFree}) {
    graph.outputs.push_back(Add(graph, leaf, {}, 1));
  }
  const double fixed[] = {0, 1}, free[] = {0, 2}, totals[] = {0, 3}, products[] = {0, 4};
  EXPECT_THAT(HostTape(graph).Run({{}, fixed, free, totals, products}), ElementsAre(3, 1, 4, 2));
}

TEST(HostTape, LookupOutsideItsSliceIsNan) {
  Graph graph;
  for (const int64_t index : {0, 1, 2, -1}) {
    graph.outputs.push_back(Add(graph, kLookup, {Add(graph, kConstant, {}, index)},
                                std::bit_cast<uint64_t>(TableSlice{1, 2})));
  }
  const double tables[] = {5, 6, 7, 8};
  EXPECT_THAT(HostTape(graph).Run({tables}), ElementsAre(6, 7, IsNan(), IsNan()));
}

TEST(HostTape, TuplesKeepTheirResultsApart) {
  Graph graph;
  const auto results = [&](NodeId tuple, uint64_t first, uint64_t count) {
    Operands all;
    for (uint64_t k = first; k < first + count; ++k) all.push_back(Add(graph, kResult, {tuple}, k));
    return all;
  };
  const NodeId zero = Real(graph, 0), two = Real(graph, 2), four = Real(graph, 4);
  const Operands first = results(Add(graph, kGramTimes, {two, four}, 1), 0, 2);  // 10 and 16.
  const Operands second = results(Add(graph, kGramTimes, {four, zero}, 1), 0, 2);
  Operands system = results(Add(graph, kFactor, {two, zero}, 1), 0, 3);
  system.insert(system.end(), first.begin(), first.end());
  const Operands solution = results(Add(graph, kSubstitute, system, 1), 3, 2);
  graph.outputs = {first[0], first[1], second[0], second[1], solution[0], solution[1]};
  const double products[] = {9, 1, 2, 2, 3};
  EXPECT_THAT(HostTape(graph).Run({.products = products}), ElementsAre(10, 16, 4, 8, 5, 8));
}

}  // namespace
}  // namespace gradwire::compiler
