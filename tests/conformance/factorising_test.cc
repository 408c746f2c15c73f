// Sums that the compiler rewrites give the numbers of the sums as written.

#include <cmath>
#include <limits>
#include <random>

#include "gradwire/ir/listing.h"
#include "server/compiler/pipeline.h"
#include "tests/conformance/operation_cases.h"
#include "tests/conformance/random_linear_model.h"

namespace gradwire::testing {
namespace {

using ::testing::ElementsAre;

class Factorising : public OnBackend {
 protected:
  void ExpectSum(const Expr& root, const Sample& sample, bool falls_back,
                 double tolerance = 1e-13) {
    Numbers parts;
    EXPECT_EQ(FellBack(Scalar(root), sample, {}, parts), falls_back);
    EXPECT_TRUE(Close(parts, Engine::Reference().Sum(Scalar(root), sample).parts, tolerance));
  }

  static Sample Around(double centre) {
    Numbers xs, ys;
    for (int k = 0; k < 1000; ++k) {
      xs.push_back(centre + std::sin(k));
      ys.push_back(centre + std::cos(3 * k));
    }
    return Sample().Reals("x", xs).Reals("y", ys);
  }

  const Expr x_ = Column("x"), y_ = Column("y");
  const Expr a_ = Parameter("a", 0.7), b_ = Parameter("b", -1.3);
};
GW_TEST_ON(CompiledBackends, Factorising);

TEST_P(Factorising, RandomLinearModelsAgreeWithTheInterpreter) {
  const uint64_t count = RandomKernelCount(120, 12);
  uint64_t collapsed = 0, unfactorised = 0;
  for (uint64_t seed = 0; seed < count && !HasFailure(); ++seed) {
    const auto [intensity, separates] = RandomLinearModel(seed);
    const Model model = Scalar(intensity);
    SCOPED_TRACE("seed " + std::to_string(seed) + "\n" +
                 ir::Listing(model.kernel()).substr(0, 4000));
    for (const Reduction reduction : {Reduction::kSum, Reduction::kSumOfLogs}) {
      const Numbers expected = Engine::Reference().Sum(model, OperationSample(), {reduction}).parts;
      if (!std::isfinite(expected[0])) continue;  // An interference term made it negative.
      Numbers parts;
      EXPECT_FALSE(FellBack(model, OperationSample(), {reduction}, parts));
      EXPECT_TRUE(Close(parts, expected, 1e-11));
    }
    const compiler::Plan plan = compiler::Lower(model.kernel(), {Reduction::kSum});
    unfactorised += separates && !plan.per_event.body.outputs.empty() ? 1 : 0;
    collapsed += compiler::Lower(model.kernel(), {Reduction::kSumOfLogs}).rewritten ? 1 : 0;
  }
  EXPECT_EQ(unfactorised, 0);
  EXPECT_GT(collapsed, count / 2);
}

TEST_P(Factorising, ManyWavesOverManyTilesAgree) {
  constexpr int kWaves = 35;
  constexpr size_t kRows = 1300;
  std::mt19937_64 random(5);
  Numbers parts(2 * kWaves * kRows), weights(kRows);
  for (double& part : parts) part = 0x1p-63 * random() - 1;
  for (size_t row = 0; row < kRows; ++row) {
    weights[row] = row % 7 == 3 ? 0 : row % 5 == 0 ? -0.5 : 1.25;
    if (weights[row] == 0) parts[2 * kWaves * row] = std::numeric_limits<double>::quiet_NaN();
  }
  std::vector<Expr> couplings;
  for (int k = 0; k < kWaves; ++k) {
    const std::string name = std::to_string(k);
    couplings.push_back(
        Complex(Parameter("re" + name, std::sin(k)), Parameter("im" + name, 0.1 * k)));
  }
  const ir::Kind kind = ir::Kind::Vector(kWaves);
  ExpectSum(NormSqr(Dot(Vector(couplings), Column("waves", kind))),
            Sample().Add("waves", kind, parts).Weights(weights), /*falls_back=*/false);
}

TEST_P(Factorising, ComplexRootAndNewFixedValuesAgree) {
  const Expr wave = Exp(Complex(0.0, Parameter("k", 2, {.fixed = true}) * x_));
  const Model model = Scalar(IntegerPower(Complex(a_, b_) * wave + a_ * y_, 2));
  for (const double fixed : {2.0, 3.0, 2.0}) {
    const SumCall call{.fixed = {fixed}};
    Numbers parts;
    EXPECT_FALSE(FellBack(model, OperationSample(), call, parts));
    EXPECT_TRUE(Close(parts, Engine::Reference().Sum(model, OperationSample(), call).parts, 1e-13));
  }
}

TEST_P(Factorising, CancellationSendsOnlyItsOwnPointToTheLoop) {
  const Model model = Scalar(NormSqr(x_ - Parameter("ratio", 0) * y_));
  const Sample sample = Around(0x1p26);
  Numbers far;
  EXPECT_FALSE(FellBack(model, sample, {}, far));
  const SumCall call{.points = {{1}, {0}, {1 + 0x1p-9}}};
  const auto sums = Unwrap(engine().Sums(model, sample, call));
  const auto expected = Unwrap(Engine::Reference().Sums(model, sample, call));
  EXPECT_TRUE(Close(sums[0].parts, expected[0].parts, 1e-14));
  EXPECT_EQ(sums[1].parts, far);
  EXPECT_TRUE(Close(sums[2].parts, expected[2].parts, 1e-14));
}

TEST_P(Factorising, CancellationIsSeenHoweverItComesAbout) {
  const Expr m = Parameter("m", 1e8), u = Sin(x_) + 2;
  ExpectSum(NormSqr((x_ * Parameter("one", 1) - y_) * u), Around(1e8), /*falls_back=*/true);
  ExpectSum((x_ - m) * u, Around(1e8), true);
  ExpectSum(Sin(x_ - Parameter("phase", 2)), Sample().Reals("x", {2 + 1e-9}), true);
  // Between weights: the magnitude is taken under their absolute values.
  ExpectSum(NormSqr(Parameter("half", 0.5) * x_),
            Sample().Reals("x", {0x1p20, 0x1p20, 1}).Weights({1, -1, 1}), true);
}

TEST_P(Factorising, CancellationIsSeenInDerivativesBehindACoefficientOfZero) {
  const Expr u = x_ - Parameter("m", 3000), zero = Parameter("zero", 0);
  ExpectSum(1 + zero * IntegerPower(u, 3), Around(3000), /*falls_back=*/false);
  ExpectSum(1 + zero * NormSqr(a_ * x_ - Parameter("c", 0.7) * y_), Around(1e6), true, 1e-9);

  const Sample sample = Sample().Reals("x", {1e8 - 1, 1e8 + 1});
  const Model model = Scalar(1 + NormSqr(zero * (x_ - Parameter("m", 1e8))));
  EXPECT_THAT(engine().Sum(model, sample, {.yield = Yield::kHessianProduct}).hessian,
              ElementsAre(4, 0, 0, 0));
}

TEST_P(Factorising, DerivativesThatVanishBySymmetryAreTrusted) {
  const Model model =
      Scalar(NormSqr(Complex(Parameter("re", 1e-3), Parameter("im", 0)) * Complex(x_, y_)));
  Numbers parts;
  EXPECT_FALSE(FellBack(model, Around(0), {.yield = Yield::kHessianProduct}, parts));
}

TEST_P(Factorising, AngleIsNotRoundedBeforeItsOriginIsTakenAway) {
  ExpectSum(1 + a_ * Cos(506.5 * (x_ - Parameter("origin", 1.7e9))), Around(1.7e9),
            /*falls_back=*/true);
}

TEST_P(Factorising, PowersOfADifferenceAreCentredAndKeepTheirDigits) {
  const Expr u = x_ - Parameter("m", 1e8 + 0.25), v = Parameter("n", 1e8) - y_;
  const Expr wave = NormSqr(a_ * Sin(x_) + b_ * Cos(y_));
  for (const Expr& root : {u * u, IntegerPower(u / b_, 4), u * u + u * v + v * v, u * u * wave}) {
    ExpectSum(root, Around(1e8), /*falls_back=*/false);
  }
  ExpectSum(IntegerPower(x_ + Parameter("m", 1e8), 2), Around(-1e8), false);
  ExpectSum(NormSqr(u * Sin(x_) + v * Sin(x_)), Around(1e8), false);
  // Neither weights of both signs, nor a value in a branch that is not taken, moves the centre.
  ExpectSum(u * u, Sample().Reals("x", {1e8 + 4, 1e8 + 1}).Weights({1, -0.999999}), false);
  ExpectSum(Where(x_ > 0, u * u, 0.0), Sample().Reals("x", {1e8 + 4, std::nan("")}), false);
  // An outlier does, and the cancellation that this causes is seen.
  ExpectSum(Where(x_ > 0, u * u, 0.0), Sample().Reals("x", {1e8 + 4, -1e15}), true);
}

TEST_P(Factorising, ModuliPhasesAndCasesLeaveTheLoop) {
  const Expr one = Complex(a_, b_) * Complex(x_, y_) + Complex(y_, 0.5) * Parameter("c", 0.4);
  const Expr two = Complex(b_, a_) * Complex(Sin(y_), x_) + Parameter("d", 2) * y_;
  const Expr sign = Where(y_ > 0, 1.0, -1.0), e = 2 + x_, index = ToInt(x_ + 1.5);
  const auto turned = [&](const Expr& angle) { return NormSqr(one + Exp(Complex(0.0, angle))); };
  const std::vector<Expr> roots = {e * Abs(one) * Abs(one),
                                   IntegerPower(Abs(one) / e, 2),
                                   Abs(one * Conj(one)),
                                   IntegerPower(Where(y_ > 0, Abs(one), e * Abs(two)), 2),
                                   Abs(-(e * one)) * Abs(one),
                                   Sqrt(e * NormSqr(one)) * Sqrt(NormSqr(one)),
                                   Pow(Sqrt(NormSqr(one) + NormSqr(two)), 2.0),
                                   9 + Abs(one) * Abs(two) * Cos(Arg(one) - Arg(two) + a_),
                                   9 + Abs(one) * Sin(x_ - Arg(one)),
                                   turned(a_ + x_ - b_ + y_),
                                   turned(3 * (x_ - a_) / 7),
                                   turned(a_ + sign * b_),
                                   turned((y_ / Abs(y_)) * (b_ + x_)),
                                   turned(Pick({a_, b_, 0.3}, index) + x_),
                                   turned(Where(x_ > 0, a_ + y_, b_ - y_) + sign * a_),
                                   Sqrt(2 + sign * a_) * NormSqr(one),
                                   Exp(x_ - a_ + y_ + sign * b_)};
  for (size_t k = 0; k < roots.size(); ++k) {
    SCOPED_TRACE("root " + std::to_string(k));
    const Model model = Scalar(roots[k]);
    EXPECT_TRUE(compiler::Lower(model.kernel(), {Reduction::kSum}).per_event.body.outputs.empty());
    for (const Reduction reduction : {Reduction::kSum, Reduction::kSumOfLogs}) {
      const Numbers expected = Engine::Reference().Sum(model, Around(0.1), {reduction}).parts;
      if (!std::isfinite(expected[0])) continue;  // An interference term made it negative.
      Numbers parts;
      EXPECT_FALSE(FellBack(model, Around(0.1), {reduction}, parts));
      EXPECT_TRUE(Close(parts, expected, 1e-12));
    }
  }
}

TEST_P(Factorising, SquaresAndCasesHideNoInvalidEvent) {
  const Expr form = a_ * x_ + b_ * y_;
  const Sample sample = Sample().Reals("x", {2, 0, 3}).Reals("y", {-1, 0, 5});
  const auto invalid = [&](const Expr& root) {
    return engine().Sum(Scalar(root), sample, {.yield = Yield::kValue}).invalid.count;
  };
  EXPECT_EQ(invalid(Sqrt(form) * Sqrt(form)), 1);
  EXPECT_EQ(invalid(IntegerPower(Sqrt(y_ * NormSqr(form)), 2)), 1);
  EXPECT_EQ(invalid(Abs(form) * Abs(form) * Abs(form) / Abs(form)), 1);
  EXPECT_EQ(invalid(Cos(a_ * (x_ / Abs(x_)) + y_)), 1);
  EXPECT_EQ(invalid(NormSqr(Pick({a_, b_, a_}, ToInt(x_)) * y_ + b_)), 1);
}

TEST_P(Factorising, SineIsNotSplitBesideAPoleInItsAngle) {
  const Expr u = x_ - Parameter("m", 2);
  ExpectSum(Sin(u) / u + a_ * x_, Sample().Reals("x", {2 + 1e-3, 2 - 1e-3}), false, 1e-11);
  const Model model = Scalar(Sin(u) / u);
  EXPECT_THAT(engine().Sum(model, Sample().Reals("x", {2 + 1e-12}), {.yield = Yield::kValue}).parts,
              ElementsAre(1));
}

TEST_P(Factorising, ProductsThatUnderflowOrOverflowAreNotTrusted) {
  ExpectSum(NormSqr(Parameter("huge", 1e170) * x_ + a_ * y_),
            Sample().Reals("x", {1e-170}).Reals("y", {1}), true);
  ExpectSum(NormSqr(Parameter("tiny", 1e-170) * x_ + a_ * y_),
            Sample().Reals("x", {1e170}).Reals("y", {1}), true);
  ExpectSum((Parameter("p", 1e-170) * x_) * (Parameter("q", 1e-170) * y_) + 1e-60,
            Sample().Reals("x", {1e150}).Reals("y", {1e150}), true);
}

// A logarithm's loop has no estimate of cancellation, so it must not be rewritten into any.
TEST_P(Factorising, LoopKeepsTheDigitsOfItsDifferences) {
  const Expr m = Parameter("m", 1e8);
  Expr offsets = 0.0, power = a_ * x_ + b_ * y_;
  for (int k = 1; k <= 6; ++k) offsets = offsets + (x_ - m) * Cos(k * y_) + (y_ - m) * Sin(k * x_);
  for (int k = 0; k < 40; ++k) power = power - a_ * (x_ * power);
  const SumCall call{Reduction::kSumOfLogs};
  for (const auto& [form, sample] :
       {std::pair(offsets, Around(1e8)), std::pair(power, OperationSample())}) {
    const Model model = Scalar(NormSqr(form));
    EXPECT_TRUE(Close(engine().Sum(model, sample, call).parts,
                      Engine::Reference().Sum(model, sample, call).parts, 1e-11));
  }
}

TEST_P(Factorising, BranchSwitchedOffByAFixedParameterMayBeNaN) {
  const Expr on = Parameter("on", 0, {.fixed = true}) > 0;
  ExpectSum(NormSqr(a_ * x_ + b_ * y_) + Where(on, a_ * Log(x_), 0.0), Around(0),
            /*falls_back=*/false);
}

TEST_P(Factorising, RootOfAProductOfTwoNegativesIsRight) {
  ExpectSum(Sqrt(b_ * x_), Sample().Reals("x", {-1, -4}), /*falls_back=*/true);
}

TEST_P(Factorising, InvalidEventsAreStillCounted) {
  const Expr solved = Solve(Matrix({{x_, 1.0}, {1.0, 1.0}}), Vector({a_, b_}))[0];
  const Sample sample = Sample().Reals("x", {2, 1, 3, -1, 1});
  for (const Reduction reduction : {Reduction::kSum, Reduction::kSumOfLogs}) {
    const auto sum = engine().Sum(Scalar(NormSqr(solved * Sqrt(x_))), sample, {reduction});
    EXPECT_EQ(sum.invalid.count, 3);
    EXPECT_EQ(sum.invalid.first_row, 1);
  }
  // A factor of zero outside is no branch, and shelters nothing.
  EXPECT_EQ(engine().Sum(Scalar((x_ + 1) * NormSqr(a_ * Sqrt(x_) + b_ * x_)), sample).invalid.count,
            1);
}

TEST_P(Factorising, LaterPointsReadNoEvent) {
  const Model model = Scalar(NormSqr(a_ * Sqrt(x_) + b_ * Log(x_)));
  const auto dataset = engine().Upload(Sample().Reals("x", {1, 1, 1}));
  const auto sum = [&](const Numbers& point) {
    const runtime::SumTask term{engine().Add(model), dataset, {1, point}, {Reduction::kSum}};
    return Unwrap(runtime::Sum(engine().runtime(), {}, term))[0].parts;
  };
  EXPECT_THAT(sum({1, 5}), ElementsAre(3));
  // Spoiling the events behind the runtime's back shows whether they are read.
  const backends::Events events = Unwrap(runtime::Bind(model.kernel(), *dataset, 0));
  double* words = const_cast<double*>(events.planes[0]->data());
  words[0] = 100;
  EXPECT_THAT(sum({2, 5}), ElementsAre(12));
  words[0] = 1;
}

}  // namespace
}  // namespace gradwire::testing
