// Hessians, and the moments of per-event gradients.

#include <cmath>

#include "tests/conformance/differences.h"
#include "tests/conformance/operation_cases.h"
#include "tests/conformance/random_linear_model.h"
#include "tests/conformance/random_model.h"

namespace gradwire::testing {
namespace {

using ::testing::DoubleEq;
using ::testing::ElementsAre;

class Hessians : public OnBackend {
 protected:
  void ExpectHessian(const Model& model, Reduction reduction = Reduction::kSum) {
    const auto sum = engine().Sum(model, OperationSample(), {reduction, Yield::kHessianProduct});
    EXPECT_TRUE(Close(Joined(sum), Differenced(model, OperationSample(), reduction), 1e-8));
  }

  runtime::PointSum Over(const Expr& root, const Numbers& xs) {
    return engine().Sum(Scalar(root), Sample().Reals("x", xs), {.yield = Yield::kHessianProduct});
  }

  const Expr x_ = Column("x"), two_ = Parameter("two", 2), zero_ = Parameter("zero", 0);
};
GW_TEST_ON(CompiledBackends, Hessians);

TEST_P(Hessians, OfEachOperationMatchDifferencesOfTheGradient) {
  // Second derivatives are made before any backend is involved, so the others take a share.
  const size_t stride = GetParam() == "cpu" || GetParam() == "cuda" ? 1 : 12;
  for (size_t k = 0; k < OperationCases().size(); k += stride) {
    SCOPED_TRACE(OperationCases()[k].name);
    ExpectHessian(OperationCases()[k].model);
  }
}

TEST_P(Hessians, OfRandomKernelsMatchDifferencesOfTheGradient) {
  for (uint64_t seed = 0; seed < RandomKernelCount(40, 3) && !HasFailure(); ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    ExpectHessian(RandomModel(seed));
    const Expr intensity = RandomLinearModel(seed).intensity;
    ExpectHessian(Scalar(intensity));
    ExpectHessian(Scalar(intensity + 1e3), Reduction::kSumOfLogs);
  }
}

TEST_P(Hessians, OfALoopedSolveMatchDifferencesOfTheGradient) {
  std::vector<std::vector<Expr>> rows(7);
  for (size_t k = 0; k < 49; ++k)
    rows[k / 7].push_back(Complex(std::sin(k * k), x_ * (k % 8 ? 0.1 : two_)));
  const Expr right = Vector(std::vector<Expr>(7, Exp(zero_ * x_)));
  ExpectHessian(Scalar(NormSqr(Solve(Matrix(rows), right)[3])), Reduction::kSumOfLogs);
}

TEST_P(Hessians, AreRightWhereAFirstDerivativeVanishes) {
  // (2x)^b at b = 0: the mixed derivative is 1/2.
  EXPECT_THAT(Over(Pow(two_ * x_, zero_), {0.5}).hessian, ElementsAre(0, 0.5, 0.5, 0));
  EXPECT_THAT(Over(IntegerPower(Abs(Complex(Sin(zero_ * x_), zero_)), 2), {3}).hessian,
              ElementsAre(20));
}

TEST_P(Hessians, TakeNothingFromABranchNotTaken) {
  const Expr root = Where(x_ > two_, Sqrt(x_ - two_), Where(x_ > 9, Sqrt(-two_), two_ * two_ * x_));
  EXPECT_THAT(Over(root, {6, 1, 2}).hessian, ElementsAre(DoubleEq(6 - 1.0 / 32)));
}

TEST_P(Hessians, CountAnEventWhoseSecondDerivativeAloneIsNotFinite) {
  const runtime::PointSum sum = Over(Pow(x_ - two_, 1.5), {6, 3, 2});
  EXPECT_THAT(sum.parts, ElementsAre(DoubleEq(9), DoubleEq(-4.5)));
  EXPECT_EQ(sum.invalid.count, 1);
  EXPECT_EQ(sum.invalid.first_row, 2);
}

TEST_P(Hessians, OfNoParametersAreEmpty) {
  const runtime::PointSum sum = Over(Exp(x_), {0, 0});
  EXPECT_THAT(sum.parts, ElementsAre(2));
  EXPECT_TRUE(sum.hessian.empty());
}

TEST_P(Hessians, RowsAskedForAloneHaveTheBitsOfTheWhole) {
  constexpr size_t kSize = 70;  // More than one pass takes.
  Expr sum = 0.0;
  for (size_t k = 0; k < kSize; ++k)
    sum = sum + Parameter("p" + std::to_string(k), 0.01) * (x_ + k);
  const Model model = Scalar(sum);
  const Sample sample = Sample().Reals("x", {1});
  SumCall call{Reduction::kSumOfLogs, Yield::kHessianProduct};
  call.moments = true;
  const runtime::PointSum whole = engine().Sum(model, sample, call);
  Numbers expected;
  for (size_t k = 0; k < kSize * kSize; ++k) {
    const size_t row = k / kSize;
    expected.push_back(-(1.0 + row) * (1.0 + k % kSize) /
                       std::pow(0.01 * kSize * (kSize + 1) / 2, 2));
  }
  EXPECT_TRUE(Close(whole.hessian, expected, 1e-14));

  call.matrix_rows = {63, 5};
  const runtime::PointSum piece = engine().Sum(model, sample, call);
  const auto rows = [](const Numbers& all, size_t first) {
    return Numbers(&all[first], &all[first] + 5 * kSize);
  };
  EXPECT_EQ(piece.hessian, rows(whole.hessian, 63 * kSize));
  EXPECT_EQ(rows(piece.moments, 1 + kSize), rows(whole.moments, 1 + 64 * kSize));
}

class Moments : public OnBackend {};
GW_TEST_ON(AllBackends, Moments);

TEST_P(Moments, AreSumsUnderSquaredWeights) {
  const Model model = Scalar(Parameter("a", 1) * Column("x") + Parameter("b", 2));
  const Sample sample = Sample().Reals("x", {2, NAN, 6}).Weights({3, 0, -2});
  EXPECT_THAT(engine().Sum(model, sample, {.moments = true}).moments,
              ElementsAre(13, 42, 13, 180, 42, 42, 13));
  // The gradients of the logarithm are (1/2, 1/4) and (3/4, 1/8).
  EXPECT_THAT(
      engine().Sum(model, sample, {.reduction = Reduction::kSumOfLogs, .moments = true}).moments,
      ElementsAre(13, 7.5, 2.75, 4.5, 1.5, 1.5, 0.625));
}

TEST_P(Moments, OfRandomKernelsAgreeWithEachEventsGradient) {
  const Sample& sample = OperationSample();
  const auto* weights = reinterpret_cast<const double*>(sample.weights.data());
  for (uint64_t seed = 0; seed < RandomKernelCount(10, 2); ++seed) {
    const Model model = Scalar(RandomLinearModel(seed).intensity);
    const size_t size = model.start_values().size();
    Numbers expected(1 + size + size * size);
    const std::vector<Numbers> each = Engine::Reference().Evaluate(model, sample);
    for (size_t row = 0; row < each.size(); ++row) {
      const double square = weights[row] * weights[row];
      expected[0] += square;
      for (size_t i = 1; i <= size; ++i) {
        expected[i] += square * each[row][i];
        for (size_t j = 1; j <= size; ++j)
          expected[i * size + j] += square * each[row][i] * each[row][j];
      }
    }
    EXPECT_TRUE(Close(engine().Sum(model, sample, {.moments = true}).moments, expected, 1e-12))
        << seed;
  }
}

}  // namespace
}  // namespace gradwire::testing
