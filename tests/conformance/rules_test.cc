// The numerical rules of docs/reference/numerical-rules.md, on every backend.

#include <cmath>
#include <limits>

#include "tests/conformance/engine.h"

namespace gradwire::testing {
namespace {

using ::testing::DoubleEq;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::IsNan;

constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

class Rules : public OnBackend {
 protected:
  std::vector<Numbers> At(const Expr& root, const Numbers& xs) {
    return engine().Evaluate(Scalar(root), Sample().Reals("x", xs));
  }
  runtime::PointSum Over(const Expr& root, const Numbers& xs, const SumCall& call = {}) {
    return engine().Sum(Scalar(root), Sample().Reals("x", xs), call);
  }

  const Expr x_ = Column("x"), y_ = Column("y");
  const Expr a_ = Parameter("a", 1), minus_ = Parameter("minus", -1), zero_ = Parameter("zero", 0);
};
GW_TEST_ON(AllBackends, Rules);

TEST_P(Rules, SignOfZeroPicksTheSideOfTheCut) {
  const Expr z = Complex(a_ * -4.0, x_);
  const auto results =
      At(Imag(Sqrt(z)) + 10 * Imag(Log(z)) + 100 * Arg(z) + Imag(Pow(z, 0.5)), {0.0, -0.0});
  EXPECT_DOUBLE_EQ(results[0][0], 4 + 110 * M_PI);
  EXPECT_DOUBLE_EQ(results[1][0], -4 - 110 * M_PI);
}

// The expected sides are those of NumPy, where a real becomes (x, +0) first.
TEST_P(Rules, ArithmeticBeforeACutKeepsTheSignsOfZeros) {
  const Expr four = Complex(a_ * x_, 0.0);
  const std::pair<Expr, double> cases[] = {{0.0 - four, 2},
                                           {-four, -2},
                                           {four * -1.0, 2},
                                           {Conj(four) * -1.0, 2},
                                           {four / -1.0, -2},
                                           {Conj(four) / -1.0, -2},
                                           {-four + 0.0, 2},
                                           {-16.0 / four, 2},
                                           {four * Conj(four) * -0.25, 2},
                                           {-IntegerPower(four, 2) / 4.0, 2}};
  Expr code = 0.0;
  double expected = 0;
  for (const auto& [operand, side] : cases) {
    code = code * 3 + Imag(Sqrt(operand));
    expected = expected * 3 + side;
  }
  EXPECT_DOUBLE_EQ(At(code, {4})[0][0], expected);
  EXPECT_DOUBLE_EQ(Over(code, {4}).parts[0], expected);
}

TEST_P(Rules, RealRootAndLogOfANegativeAreNan) {
  EXPECT_THAT(At(Sqrt(a_ * x_), {-1})[0], Each(IsNan()));
  EXPECT_THAT(At(Log(a_ * x_), {-1})[0][0], IsNan());
}

TEST_P(Rules, WhatFeedsAJumpIsComputedAsWritten) {
  // By a reciprocal, 49 / 49 would be just under 1. Fused, the product's rounding would show.
  const Expr quotient = x_ / (a_ * 49.0);
  const Expr residue = (a_ * 0.1) * x_ - 4.9;
  ASSERT_EQ(0.1 * 49 - 4.9, 0);
  const Expr root = Floor(quotient) + 2 * ToReal(ToInt(quotient)) + Where(residue == 0.0, 4.0, 0.0);
  EXPECT_EQ(At(root, {49})[0][0], 7);
  EXPECT_EQ(Over(root, {49}).parts[0], 7);
}

TEST_P(Rules, UntakenBranchAddsNothing) {
  const Expr root = Where(x_ > a_, Sqrt(x_ - a_), a_ * x_);
  EXPECT_THAT(At(root, {5, 1, -3}),
              ElementsAre(ElementsAre(2, -0.25), ElementsAre(1, 1), ElementsAre(-3, -3)));
  EXPECT_THAT(Over(root, {5, 1, -3}).parts, ElementsAre(0, -2.25));
}

TEST_P(Rules, UntakenBranchAddsNothingFromOutsideTheLoop) {
  const Expr root = Where(x_ > 0, Sqrt(minus_) * x_, Where(minus_ > 0, Log(minus_), minus_) * x_);
  EXPECT_THAT(Over(root, {-1, -2}).parts, ElementsAre(3, -3));
  const runtime::PointSum taken = Over(root, {-1, 2, 3});
  EXPECT_THAT(taken.parts, Each(IsNan()));
  EXPECT_EQ(taken.invalid.count, 2);
}

TEST_P(Rules, ValueSharedByTwoUntakenBranchesAddsNothing) {
  const Expr shared = Sqrt(a_ * x_);
  const Expr root = Where(x_ > 1, shared, a_) + Where(x_ > 9, Where(x_ < 20, 3 * shared, 0.0), 0.0);
  EXPECT_THAT(At(root, {-4, 4, 16}),
              ElementsAre(ElementsAre(1, 1), ElementsAre(2, 1), ElementsAre(16, 8)));
  EXPECT_THAT(Over(root, {-4, 4, 16}).parts, ElementsAre(19, 10));
}

TEST_P(Rules, UntakenSolveAddsNothing) {
  const Expr solved = Real(Solve(Matrix({{a_ * x_, 0.0}, {0.0, 1.0}}), Vector({8.0, a_}))[0]);
  EXPECT_THAT(Over(Where(x_ != 0, solved, a_), {0, 2}).parts, ElementsAre(5, -3));
}

TEST_P(Rules, KinksHaveDerivativeZero) {
  EXPECT_THAT(At(Abs(zero_ * x_) + Abs(Complex(zero_, zero_ * x_)), {3})[0], ElementsAre(0, 0));
  EXPECT_THAT(At(Pow(x_, a_ * 2) + Real(Pow(Complex(x_, 0.0), a_ * 2)), {0})[0], ElementsAre(0, 0));
  EXPECT_THAT(At(Pow(zero_, x_), {0, 1, 2}),
              ElementsAre(ElementsAre(1, 0), ElementsAre(0, 1), ElementsAre(0, 0)));
}

TEST_P(Rules, ZeroTimesAnInfiniteSlopeIsReportedNotGuessed) {
  const runtime::PointSum sum = Over(NormSqr(Sqrt(zero_ + x_)), {1, 0});
  EXPECT_THAT(sum.parts, ElementsAre(1, IsNan()));
  EXPECT_EQ(sum.invalid.count, 1);
  EXPECT_EQ(sum.invalid.first_row, 1);
}

TEST_P(Rules, ComplexRootHasAComplexGradient) {
  EXPECT_THAT(At(Complex(a_ * x_, a_ * a_ * minus_), {3})[0], ElementsAre(3, -1, 3, -2, 0, 1));
}

TEST_P(Rules, ZeroWeightAddsNothingAndNegativeWeightsCount) {
  const runtime::PointSum sum = engine().Sum(
      Scalar(a_ * x_), Sample().Reals("x", {2, -1, 4, kNaN}).Weights({1, 0, -1.5, -0.0}),
      {Reduction::kSumOfLogs});
  EXPECT_THAT(sum.parts, ElementsAre(DoubleEq(-2 * std::log(2)), -0.5));
  EXPECT_EQ(sum.invalid.count, 0);
}

TEST_P(Rules, NoEventsSumToZeroEvenAtAnInvalidPoint) {
  const Model model = Scalar(Sqrt(minus_) * x_);
  EXPECT_THAT(engine().Sum(model, Sample().Reals("x", {1}).Weights({0})).parts, ElementsAre(0, 0));
  EXPECT_THAT(engine().Sum(model, Sample().Reals("x", {})).parts, ElementsAre(0, 0));
}

TEST_P(Rules, InvalidEventsAreCountedAndSpoilOnePointOnly) {
  const auto sums = Unwrap(engine().Sums(Scalar(x_ - a_), Sample().Reals("x", {5, 1, 7, 0.5, 2}),
                                         {Reduction::kSumOfLogs, Yield::kValue, {{2}, {0}}}));
  EXPECT_EQ(sums[0].invalid.count, 3);
  EXPECT_EQ(sums[0].invalid.first_row, 1);
  EXPECT_EQ(sums[1].invalid.count, 0);
  EXPECT_DOUBLE_EQ(sums[1].parts[0], std::log(35));
}

// The identity with the corner [[x, 1], [y, 1]], for an unrolled size and a looped one.
Expr CornerSolve(int n, const Expr& x, const Expr& y, const Expr& first, int component) {
  std::vector<std::vector<Expr>> rows(n, std::vector<Expr>(n, 0.0));
  for (int k = 0; k < n; ++k) rows[k][k] = 1.0;
  rows[0][0] = x, rows[0][1] = 1.0, rows[1][0] = y;
  std::vector<Expr> right(n, 3.0);
  right[0] = first;
  return Real(Solve(Matrix(rows), Vector(right))[component]);
}

TEST_P(Rules, SolvePivotsEventByEvent) {
  for (const int n : {3, 8}) {
    const auto results =
        engine().Evaluate(Scalar(CornerSolve(n, x_, y_, a_, 0)),
                          Sample().Reals("x", {0, 4, 1e-20}).Reals("y", {1, 0, 1}));
    EXPECT_THAT(results,
                ElementsAre(ElementsAre(2, -1), ElementsAre(-0.5, 0.25), ElementsAre(2, -1)));
  }
}

TEST_P(Rules, SingularSolveIsInvalidInEveryComponent) {
  const Expr entry = Complex(a_ * x_, y_);
  const Sample sample = Sample().Reals("x", {49, 0, 0.1}).Reals("y", {0, 0, 0.7});
  for (const int n : {3, 8}) {
    EXPECT_EQ(engine().Sum(Scalar(CornerSolve(n, entry, entry, 1.0, 2)), sample).invalid.count, 3)
        << n;
  }
}

TEST_P(Rules, SingularSolveIsHiddenNeitherByFusingNorByLiteralZeros) {
  const Expr ones = Vector({1.0, 1.0});
  for (const Expr& root :
       {Real(Solve(Matrix({{a_, 2 * x_}, {3.0, 6.0}}), ones)[0]),
        Imag(Solve(Matrix({{a_, x_}, {a_, x_}}), ones)[0]),
        NormSqr(Solve(Matrix({{a_, 1.0}, {0.0, x_ - 1}}), Vector({1.0, 0.0}))[1])}) {
    EXPECT_EQ(Over(root, {1}, {.yield = Yield::kValue}).invalid.count, 1);
  }
}

TEST_P(Rules, OverflowInsideAnOperationIsRightOrReported) {
  EXPECT_DOUBLE_EQ(At(Atan2(a_ * x_, x_), {1e155})[0][1], 0.5);
  const Expr z = Complex(x_, x_);
  const Expr solved = Solve(Matrix({{a_ * x_, 0.0}, {x_, 1.0}}), Vector({x_, 1.0}))[0];
  for (const Expr& one : {Real(z / (a_ * z)), Real(solved)}) {
    const runtime::PointSum sum = Over(one, {1e155}, {.yield = Yield::kValue});
    EXPECT_TRUE(sum.invalid.count == 1 || std::abs(sum.parts[0] - 1) < 1e-15) << sum.parts[0];
  }
}

TEST_P(Rules, SubnormalIntensityHasItsGradientOrIsReported) {
  const runtime::PointSum sum = Over(a_ * x_, {1, 1e-320}, {Reduction::kSumOfLogs});
  EXPECT_TRUE(sum.parts[1] == 2 || (sum.invalid.count == 1 && sum.invalid.first_row == 1));
}

TEST_P(Rules, GradientKernelRunsAsGiven) {
  const Model model = Unwrap(GradientModel(a_ * x_, {7 * x_}));
  const Sample sample = Sample().Reals("x", {2, 4}).Weights({1, 3});
  EXPECT_THAT(engine().Evaluate(model, sample)[1], ElementsAre(4, 28));
  EXPECT_THAT(engine().Sum(model, sample).parts, ElementsAre(14, 98));
  EXPECT_THAT(engine().Sum(model, sample, {Reduction::kSumOfLogs}).parts,
              ElementsAre(DoubleEq(7 * std::log(2)), 28));
}

TEST_P(Rules, KernelsThatReadNothingStillCountEvents) {
  EXPECT_THAT(Over(2.5, {1, 1, 1}).parts, ElementsAre(7.5));
  EXPECT_THAT(Over(0.0, {1, 1, 1}).parts, ElementsAre(0));
  EXPECT_THAT(Over(a_, {1, 1, 1}).parts, ElementsAre(3, 3));
  EXPECT_THAT(At(a_, {1, 1}), Each(ElementsAre(1, 1)));
}

// A GPU has maths functions of its own, so it makes no such promise.
TEST(CpuRules, FunctionOfAnEventEqualsThatOfAnEqualParameter) {
  const Expr x = Column("x"), a = Parameter("a");
  const Model model = Scalar(ToReal(Log(x) == Log(a) && Sin(x) == Sin(a) && Exp(x) == Exp(a)));
  Engine& cpu = *Unwrap(Engine::Shared("cpu"));
  for (int k = 2; k < 200; ++k) {
    const Numbers point = {static_cast<double>(k)};
    ASSERT_EQ(cpu.Evaluate(model, Sample().Reals("x", point), false, point)[0][0], 1) << k;
  }
}

}  // namespace
}  // namespace gradwire::testing
