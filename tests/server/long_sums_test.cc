// Which long sums are taken a term at a time, and what the loop then keeps.

#include <atomic>
#include <functional>

#include "server/compiler/checkpoint.h"
#include "server/compiler/interleave.h"
#include "server/compiler/pipeline.h"
#include "tests/conformance/engine.h"

namespace gradwire::testing {
namespace {

using compiler::Ending;

Expr SumOf(int count, const std::function<Expr(double)>& term) {
  std::vector<Expr> terms;
  terms.reserve(count);
  for (int k = 0; k < count; ++k) terms.push_back(term(k - (count - 1) / 2.0));
  return Add(terms);
}

compiler::Plan PlanOf(const Expr& root, Yield yield = Yield::kGradient) {
  return compiler::Lower(Scalar(root).kernel(), {Reduction::kSumOfLogs, yield});
}

class LongSumPlans : public ::testing::Test {
 protected:
  Expr Amplitude(double t) const { return 1.0 / Complex(m_ - IntegerPower(x_ - s_ * t, 2), g_); }

  const Expr x_ = Column("x"), m_ = Parameter("m", 1), g_ = Parameter("g", 1);
  const Expr s_ = Parameter("s", 1);
};

TEST_F(LongSumPlans, WhatALoopKeepsDoesNotGrowWithTheTerms) {
  const auto intensity = [&](double t) { return NormSqr(Amplitude(t)); };
  const auto cut = [&](double t) { return Where(x_ - s_ * t > m_, intensity(t), 0.0); };
  const auto kernel = [&](double t) { return Exp(-IntegerPower((x_ - m_ - t) / s_, 2)); };
  const std::function<Expr(int)> models[] = {
      [&](int n) { return SumOf(n, intensity); },
      [&](int n) { return SumOf(n, cut) + g_; },
      [&](int n) { return SumOf(n, kernel) / s_; },
      [&](int n) { return NormSqr(SumOf(n, [&](double t) { return Amplitude(t); })); },
  };
  for (const auto& model : models) {
    for (const Yield yield : {Yield::kValue, Yield::kGradient, Yield::kHessianProduct}) {
      const size_t alive = compiler::MostAlive(PlanOf(model(200), yield).per_event.body);
      EXPECT_LT(alive, 50) << &model - models << ", " << static_cast<int>(yield);
    }
  }
}

TEST_F(LongSumPlans, OtherParametersMayBeManyIfTheyLieOutsideTheSum) {
  const Expr series = SumOf(
      30, [&](double t) { return Parameter("c" + std::to_string(t), 1) * Cos((20 + t) * x_); });
  EXPECT_TRUE(PlanOf(series * SumOf(64, [&](double t) { return Real(Amplitude(t)); })).by_terms);
}

TEST_F(LongSumPlans, OtherSumsAreSweptPlainly) {
  const auto own = [](double t) { return Parameter("p" + std::to_string(t), 1); };
  EXPECT_FALSE(PlanOf(SumOf(64, [&](double t) { return Tanh(own(t) * x_); })).by_terms);
  EXPECT_FALSE(PlanOf(SumOf(64, [&](double t) { return Exp(s_ * t) * Sin(t + x_); })).by_terms);
  const Model model = Scalar(SumOf(64, [&](double t) { return Real(Amplitude(t)); }));
  EXPECT_TRUE(compiler::Lower(model.kernel(), {Reduction::kSum, Yield::kGradient}).by_terms);
  EXPECT_FALSE(compiler::Lower(model.kernel(), {Reduction::kSum, Yield::kGradient, true}).by_terms);
}

TEST_F(LongSumPlans, AKernelThatOnlyFitsWhenSweptPlainlyStillCompiles) {
  Expr inside = x_;
  for (int k = 0; k < 2000; ++k) inside = Sin(inside + m_);
  Expr root = 1.0;
  for (int k = 0; k < 200; ++k) {
    root = root * SumOf(12, [&](double t) { return Sin(inside * (20 * k + t)); });
  }
  // The plain sweep makes under 50,000 nodes, and one for each sum would make over 800,000.
  const auto lower = [&] { EXPECT_FALSE(PlanOf(root).by_terms); };
  EXPECT_EQ(compiler::RunWithCheckpoints(std::atomic(false), 100'000, lower), Ending::kDone);
}

// Each sweep of the shared sum would make the same nodes as the one before.
TEST_F(LongSumPlans, SweepingASharedSumAgainAndAgainIsGivenUp) {
  const Expr shared = SumOf(2000, [&](double t) { return Sin(m_ * x_ + t); });
  const Expr root = SumOf(200, [&](double u) {
    const Expr own = SumOf(12, [&](double t) { return Cos(s_ * x_ + (20 * u + t)); });
    return Tanh(own + shared) * Parameter("c" + std::to_string(u), 1);
  });
  EXPECT_FALSE(PlanOf(root).by_terms);
}

TEST(Attempts, OneThatGrowsTooLargeIsGivenUpButAStopGoesThrough) {
  std::atomic<bool> stop = false;
  const auto fits = [](size_t nodes, size_t most) {
    return compiler::AttemptWithin(most, [&] { compiler::Checkpoint(nodes); });
  };
  EXPECT_TRUE(fits(10, 10));
  EXPECT_FALSE(fits(11, 10));
  const auto compile = [&] {
    EXPECT_TRUE(fits(50, 1000));
    EXPECT_FALSE(fits(51, 1000));
    stop = true;
    fits(0, 1000);
  };
  EXPECT_EQ(compiler::RunWithCheckpoints(stop, 100, compile), Ending::kStopped);
}

TEST(Attempts, OneThatOutgrowsProvisionalRoomAsksForMore) {
  const std::atomic<bool> stop = false;
  const auto ending = [&](size_t nodes, size_t most) {
    const auto compile = [&] {
      compiler::AttemptWithin(most, [&] { compiler::Checkpoint(nodes); });
    };
    return compiler::RunWithCheckpoints(stop, 100, compile, compiler::Room::kProvisional);
  };
  EXPECT_EQ(ending(50, 1000), Ending::kDone);
  EXPECT_EQ(ending(51, 1000), Ending::kTooLarge);
  EXPECT_EQ(ending(51, 50), Ending::kDone);  // More room would not help.
}

}  // namespace
}  // namespace gradwire::testing
