// Tables of parameters, whose derivatives are scattered sums.

#include <cmath>
#include <random>

#include "tests/conformance/differences.h"
#include "tests/conformance/engine.h"

namespace gradwire::testing {
namespace {

class Tables : public OnBackend {
 protected:
  static std::vector<Expr> Heights(int count) {
    std::vector<Expr> heights;
    heights.reserve(count);
    for (int k = 0; k < count; ++k) heights.push_back(Parameter("h" + std::to_string(k), 1 + k));
    return heights;
  }

  // Every seventh has weight 0, and lies outside the table.
  Sample Events(int rows, int bins) {
    std::mt19937_64 random(rows);
    Numbers weights, xs;
    std::vector<int64_t> ks;
    sums_.assign(bins, 0);
    for (int row = 0; row < rows; ++row) {
      weights.push_back(row % 7 * 0.25);
      ks.push_back(row % 7 == 0 ? bins : static_cast<int64_t>(random() % bins));
      xs.push_back(0x1p-64 * random());
      if (row % 7 != 0) sums_[ks.back()] += weights.back();
    }
    return Sample().Ints("k", ks).Reals("x", xs).Weights(weights);
  }

  const Expr k_ = Column("k", ir::Kind::Int()), x_ = Column("x");
  Numbers sums_;  // Of the weights in each bin.
};
GW_TEST_ON(CompiledBackends, Tables);

TEST_P(Tables, EachEntryGetsTheEventsOfItsBinAtEachPoint) {
  constexpr int kBins = 70;
  const Sample sample = Events(3001, kBins);
  const std::vector points = {Numbers(kBins, 2), Numbers(kBins, 8)};
  const auto sums = Unwrap(engine().Sums(Scalar(Pick(Heights(kBins), k_)), sample,
                                         {.reduction = Reduction::kSumOfLogs, .points = points}));
  for (size_t point = 0; point < points.size(); ++point) {
    Numbers expected = {0};
    for (const double sum : sums_) {
      expected[0] += sum * std::log(points[point][0]);
      expected.push_back(sum / points[point][0]);
    }
    EXPECT_TRUE(Close(sums[point].parts, expected, 1e-13));
  }
}

TEST_P(Tables, AnIndexOutsideIsAnInvalidEvent) {
  const Sample sample = Sample().Ints("k", {0, 2, 3, -1, 1});
  const runtime::PointSum sum = engine().Sum(Scalar(Pick(Heights(3), k_)), sample);
  EXPECT_EQ(sum.invalid.count, 2);
  EXPECT_EQ(sum.invalid.first_row, 2);
}

TEST_P(Tables, AnEntryThatNoEventReadsAddsNothing) {
  const Expr a = Parameter("a", 0);
  const Model model = Scalar(Pick({Sqrt(a), 3 * a}, k_));
  EXPECT_THAT(engine().Sum(model, Sample().Ints("k", {1, 1})).parts, ::testing::ElementsAre(0, 6));
}

TEST_P(Tables, HessianOfComplexEntriesMatchesDifferences) {
  const std::vector<Expr> h = Heights(4);
  const Expr wave = Pick({Complex(h[0], h[1]), h[2] * h[0], Exp(Complex(0, h[3]))}, k_);
  const Model model = Scalar(NormSqr(wave + x_ * h[1]) * Pick(h, ToInt(3.9 * x_)));
  const Sample sample = Events(100, 3);
  const auto sum = engine().Sum(model, sample, {Reduction::kSumOfLogs, Yield::kHessianProduct});
  EXPECT_TRUE(Close(Joined(sum), Differenced(model, sample, Reduction::kSumOfLogs), 1e-8));
}

TEST_P(Tables, ALoopThatIsCutIntoFunctionsScattersToo) {
  const std::vector<Expr> h = Heights(5);
  Expr value = Pick(h, k_) * x_;
  for (int step = 0; step < 700; ++step) value = x_ + 0.3 * value / (1 + value * value);
  const Model model = Scalar(value * Pick({h[0] * h[1], h[2]}, k_ & 1));
  const Sample sample = Events(200, 5);
  EXPECT_TRUE(Close(engine().Sum(model, sample).parts, Engine::Reference().Sum(model, sample).parts,
                    1e-12));
}

}  // namespace
}  // namespace gradwire::testing
