// Sums at awkward sizes, and the promise that they always have the same bits.

#include <cmath>
#include <numeric>
#include <random>
#include <thread>

#include "server/backends/cpu/cpu_backend.h"
#include "tests/conformance/engine.h"

namespace gradwire::testing {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;

// Its terms span many orders of magnitude, so any change in their order shows.
Model Touchy() {
  const Expr x = Column("x");
  return Scalar(Sin(Parameter("a", 0.3) * Sqrt(x) + Parameter("b", 1)) * x * x);
}

Sample Spread(size_t rows) {
  std::mt19937_64 random(rows);
  Numbers xs(rows);
  for (double& x : xs) x = std::exp(20 * 0x1p-64 * random() - 10);
  return Sample().Reals("x", xs);
}

class Sums : public OnBackend {};
GW_TEST_ON(CompiledBackends, Sums);

TEST_P(Sums, CountEveryEventOnceAtAnySize) {
  const Model model = Scalar(Parameter("a", 2) * Floor(Column("x")) + Parameter("b", 1));
  for (const int64_t rows : {1, 2, 15, 16, 17, 33, 129, 511, 512, 513, 2049, 140'001}) {
    Numbers xs(rows);
    std::iota(xs.begin(), xs.end(), 1);
    const double total = rows * (rows + 1.0) / 2;
    Sample sample = Sample().Reals("x", xs);
    for (const bool as_written : {false, true}) {
      EXPECT_THAT(engine().Sum(model, sample, {.as_written = as_written}).parts,
                  ElementsAre(2 * total + rows, total, rows));
    }
    const std::vector<Numbers> each = engine().Evaluate(model, sample);
    for (int64_t row = 0; row < rows; ++row) ASSERT_EQ(each[row][0], 2 * xs[row] + 1) << row;
    sample.Weights(Numbers(rows, -2));
    EXPECT_EQ(engine().Sum(model, sample).parts[1], -2 * total) << rows;
  }
}

TEST_P(Sums, EventsOfWeightZeroAreLeftOutInAnyPattern) {
  const Expr x = Column("x");
  // It reads a stored column, an uploaded one and an int.
  const Model model = Scalar(Abs(Parameter("a", 1) * Sqrt(x * x) + x) + ToReal(ToInt(x) & 1));
  constexpr int kRows = 2100;
  for (const int period : {1, 2, 7, 600, 5000}) {
    Numbers xs(kRows, NAN), weights(kRows);
    double total = 0, odd = 0;
    for (int row = period - 1; row < kRows; row += period) {
      xs[row] = row + 1, weights[row] = 3;
      total += 3 * xs[row], odd += 3 * ((row + 1) % 2);
    }
    const auto sum =
        engine().Sum(model, Sample().Reals("x", xs).Weights(weights), {.as_written = true});
    EXPECT_THAT(sum.parts, ElementsAre(2 * total + odd, total)) << period;
  }
}

TEST_P(Sums, OtherPointsChangeNoBit) {
  const Sample sample = Spread(700);
  SumCall many;
  for (int k = 0; k < 70; ++k) many.points.push_back({0.01 * k, 1});
  const auto together = Unwrap(engine().Sums(Touchy(), sample, many));
  ASSERT_EQ(together.size(), many.points.size());
  for (const size_t k : {0, 1, 63, 64, 69}) {
    EXPECT_EQ(together[k].parts,
              engine().Sum(Touchy(), sample, {.points = {many.points[k]}}).parts);
  }
  EXPECT_TRUE(Close(together[69].parts,
                    Engine::Reference().Sum(Touchy(), sample, {.points = {many.points[69]}}).parts,
                    1e-12));
}

TEST_P(Sums, SimultaneousCallsChangeNoBit) {
  const Sample sample = Spread(5000);
  std::vector<Numbers> results(6);
  {
    std::vector<std::jthread> threads;
    threads.reserve(results.size());
    for (Numbers& result : results) {
      threads.emplace_back([&] { result = engine().Sum(Touchy(), sample).parts; });
    }
  }
  EXPECT_THAT(results, Each(engine().Sum(Touchy(), sample).parts));
}

TEST_P(Sums, NewFixedValueRefillsColumnsAndCompilesNothing) {
  const Expr root = Sqrt(Column("x") + Parameter("m", 0, {.fixed = true}));
  const Model model = Scalar(Max(Parameter("a", 2) * root, 0.0));
  const Sample sample = Sample().Reals("x", {1, 16});
  EXPECT_THAT(engine().Sum(model, sample).parts, ElementsAre(10, 5));
  const uint64_t compiles = engine().runtime().kernels.counts().compiles;
  EXPECT_THAT(engine().Sum(model, sample, {.fixed = {48}}).parts, ElementsAre(30, 15));
  EXPECT_THAT(engine().Sum(model, Sample().Reals("x", {4})).parts, ElementsAre(4, 2));
  EXPECT_THAT(engine().Sum(model, sample).parts, ElementsAre(10, 5));
  EXPECT_EQ(engine().runtime().kernels.counts().compiles, compiles);
}

// The value's loop is short and the gradient's long, so the CPU runs them at different widths.
TEST_P(Sums, ValueAndGradientReadTheirStoredColumnsAlike) {
  const Expr x = Column("x");
  Expr chain = Parameter("a", 0.3) * Sqrt(x) + Log(x);
  for (int k = 0; k < 100; ++k) chain = Sin(chain);
  const Sample sample = Spread(100);
  const Numbers expected = Engine::Reference().Sum(Scalar(chain), sample).parts;
  EXPECT_TRUE(Close(engine().Sum(Scalar(chain), sample, {.yield = Yield::kValue}).parts,
                    {expected[0]}, 1e-12));
  EXPECT_TRUE(Close(engine().Sum(Scalar(chain), sample).parts, expected, 1e-12));
}

TEST_P(Sums, LongKernelWithManyParametersAgrees) {
  const Expr x = Column("x");
  Expr chain = x;
  for (int k = 0; k < 120; ++k) {
    const Expr p = Parameter("p" + std::to_string(k), 0.5 + 0.004 * k);
    chain = Where(chain > p, chain * p, chain + p * x) / (1.0 + p * p) + ToReal(ToInt(x * k) & 1);
  }
  ExpectAgreement(Scalar(chain), Sample().Reals("x", {0.11, 0.23, 0.37, 0.71, 0.93}), 1e-12);
}

TEST_P(Sums, LoopedSolveKeepsEventsAndPointsApart) {
  constexpr int kSize = 8;
  std::mt19937_64 random(3);
  Numbers parts(300 * 2 * kSize * kSize);
  for (double& part : parts) part = 0x1p-63 * random() - 1;
  const Sample sample = Sample().Add("m", ir::Kind::Matrix(kSize, kSize), parts);
  const Expr m = Column("m", ir::Kind::Matrix(kSize, kSize));
  const Expr right = Vector(std::vector<Expr>(kSize, Parameter("b", 1)));
  // One matrix is factorised once and stored, and the other at every point.
  const Model model =
      Scalar(Log(NormSqr(Solve(m, right)[0] + Solve(m + Parameter("a", 1), right)[5])));
  const SumCall call{.points = {{1, 0.2}, {2, -0.4}}};
  const auto actual = Unwrap(engine().Sums(model, sample, call));
  const auto expected = Unwrap(Engine::Reference().Sums(model, sample, call));
  EXPECT_TRUE(Close(actual[0].parts, expected[0].parts, 1e-11));
  EXPECT_TRUE(Close(actual[1].parts, expected[1].parts, 1e-11));
}

TEST_P(Sums, NoRoomToStoreChangesNoBit) {
  Engine cramped(Unwrap(Engine::MakeBackend(GetParam())), {.stored_column_bytes = 1000});
  const Sample sample = Spread(3000);
  const auto sums = cramped.Sums(Touchy(), sample, {});
  EXPECT_EQ(cramped.runtime().stored_columns.bytes(), 0);
  EXPECT_EQ(Unwrap(sums)[0].parts, engine().Sum(Touchy(), sample).parts);
}

TEST(CpuSums, ThreadsChangeNoBit) {
  const Sample sample = Spread(300'007);
  std::vector<Numbers> results;
  for (const int threads : {1, 2, 5}) {
    results.push_back(
        Engine(Unwrap(backends::MakeCpuBackend({threads}))).Sum(Touchy(), sample).parts);
  }
  EXPECT_THAT(results, Each(results[0]));
}

}  // namespace
}  // namespace gradwire::testing
