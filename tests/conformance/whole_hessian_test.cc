// Hessians that take one pass over the events.

#include <cmath>
#include <complex>
#include <random>

#include "server/backends/cpu/cpu_backend.h"
#include "server/compiler/pipeline.h"
#include "tests/conformance/differences.h"

namespace gradwire::testing {
namespace {

using ::testing::Each;
using ::testing::IsNan;

constexpr backends::Use kLogs{Reduction::kSumOfLogs, Yield::kHessianProduct};

// Some weights are zero and some negative. The events of weight 0 are NaN.
Sample Angles(size_t rows) {
  Numbers xs(rows), ys(rows), weights(rows);
  for (size_t row = 0; row < rows; ++row) {
    weights[row] = row % 11 == 3 ? 0 : row % 7 == 2 ? -0.25 : 1 + 0.1 * (row % 3);
    xs[row] = weights[row] == 0 ? NAN : 1.5 + 1.4 * std::sin(1.0 + row);
    ys[row] = 3 * std::cos(0.7 * row);
  }
  return Sample().Reals("x", xs).Reals("y", ys).Weights(weights);
}

Expr Free(const char* name, int k, double start) {
  return Parameter(name + std::to_string(k), start);
}

Expr Coupling(int k) {
  return Complex(Free("re", k, 0.05 * std::sin(k + 1)), Free("im", k, 0.05 * std::cos(3 * k)));
}

Expr Wave(int k) {
  const int order = k / 8;
  return Cos(order * Column("x")) * Exp(Complex(0.0, (k % 8) * Column("y")));
}

// 1 + the sum of c[k] f[k].
Expr Amplitude(int first, int end) {
  Expr sum = std::complex(1.0, 0.0);
  for (int k = first; k < end; ++k) sum += Coupling(k) * Wave(k);
  return sum;
}

Expr Peak() {
  const Expr x = Column("x"), mean = Parameter("mean", 1.4), width = Parameter("width", 0.3);
  const Expr f = Parameter("f", 0.3), slope = Parameter("slope", -0.8);
  const Expr area = width * (Erf((3 - mean) / width) + Erf(mean / width));
  return f * Exp(-IntegerPower((x - mean) / width, 2)) / area +
         (1 - f) * slope * Exp(slope * x) / Expm1(3 * slope);
}

// Wide linear forms, with what physicists put in and around them.
Expr RandomWaves(uint64_t seed) {
  std::mt19937_64 random(seed);
  const auto choose = [&](const std::vector<Expr>& among) {
    return among[random() % among.size()];
  };
  const Expr x = Column("x"), y = Column("y");
  const Expr mass = Parameter("mass", 1.2), share = Parameter("share", 0.4);
  const auto amplitude = [&](int first) {
    Expr sum = Amplitude(first, first + 8 + static_cast<int>(random() % 8));
    for (int k = first; k < first + 3; ++k) {
      const Expr polar = Free("size", k, 0.1) * Exp(Complex(0.0, Free("phase", k, k)));
      sum += choose({polar * Wave(k + 40), Coupling(k) * share * Wave(k + 50), Coupling(k + 60),
                     0.1 * Coupling(k) / Complex(mass * mass - x, 0.5), Free("real", k, 0.1) * y,
                     Where(y > 0, Coupling(k) * Sqrt(y), Coupling(k + 1) * x)});
    }
    return sum;
  };
  const Expr a = amplitude(1);
  const Expr b = amplitude(random() % 2 == 0 ? 5 : 20);
  return choose({NormSqr(a), NormSqr(a) + NormSqr(b), (1 + x) * NormSqr(a) + share * y * y,
                 share * NormSqr(a) + (1 - share) * NormSqr(b), 9 + Real(a * Conj(b)),
                 Where(x > 1, NormSqr(a * Sqrt(x - 1)), NormSqr(b)) + 0.1, NormSqr(a * b), Abs(a),
                 Where(x > mass, NormSqr(a), Exp(Real(b))), NormSqr(a) * Exp(share * x),
                 NormSqr(a / (3 + b)) + Pow(NormSqr(b), share)});
}

class WholeHessians : public OnBackend {
 protected:
  // The run as written takes a pass for each row, and shares none of the methods.
  void ExpectHessian(const Model& model, Reduction reduction, const Sample& sample = Angles(53)) {
    SumCall call{reduction, Yield::kHessianProduct};
    Numbers parts;
    EXPECT_FALSE(FellBack(model, sample, call, parts));
    const runtime::PointSum sum = engine().Sum(model, sample, call);
    EXPECT_TRUE(Close(Joined(sum), Differenced(model, sample, reduction), 1e-8));
    call.as_written = true;
    EXPECT_TRUE(Close(sum.hessian, engine().Sum(model, sample, call).hessian, 1e-12));
  }
};
GW_TEST_ON(CompiledBackends, WholeHessians);

TEST_P(WholeHessians, OfSmallModelsTakeOnePass) {
  const Expr x = Column("x"), a = Parameter("a", 0.7), b = Parameter("b", 1.3);
  Expr smeared = 0.0;  // Many lifted values, of few parameters.
  for (int k = 1; k < 8; ++k) smeared += Cos(a * k) / (9 + Sin(b * k) * x + Exp(a / k) * x * x);
  for (const Expr& root : {Peak(), NormSqr(Amplitude(1, 6)), 1 + smeared}) {
    for (const Reduction reduction :
         {Reduction::kSum, Reduction::kSumOfLogs, Reduction::kSumOfHalfSquares}) {
      const Model model = Scalar(root);
      EXPECT_TRUE(compiler::Lower(model.kernel(), {reduction, kLogs.yield}).whole_hessian);
      ExpectHessian(model, reduction);
    }
  }
}

TEST_P(WholeHessians, OfRandomWavesAgreeWithEachRowOnItsOwn) {
  const uint64_t count = RandomKernelCount(24, 2);
  uint64_t with_blocks = 0;
  for (uint64_t seed = 0; seed < count && !HasFailure(); ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    const Model model = Scalar(RandomWaves(seed));
    ExpectHessian(model, Reduction::kSumOfLogs);
    if (seed % 4 == 0) ExpectHessian(model, Reduction::kSum);
    with_blocks += compiler::Lower(model.kernel(), kLogs).loop_blocks.empty() ? 0 : 1;
  }
  EXPECT_GE(with_blocks, count / 2);
}

// log |A|^2 = 2 Re log A, whose second derivative in u and v is -2 Re(dA/du dA/dv / A^2).
TEST_P(WholeHessians, OfManyWavesAreTheKnownFormula) {
  using Wide = std::complex<long double>;
  constexpr size_t kWaves = 41, kSize = 2 * (kWaves - 1), kRows = 1100;
  const Model model = Scalar(NormSqr(Amplitude(1, kWaves)));
  const Sample sample = Angles(kRows);
  const auto at = [](const std::string& bytes, size_t row) {
    return reinterpret_cast<const double*>(bytes.data())[row];
  };
  std::vector<long double> expected(kSize * kSize);
  for (size_t row = 0; row < kRows; ++row) {
    const long double weight = at(sample.weights, row);
    if (weight == 0) continue;
    std::vector<Wide> derivatives;
    Wide amplitude = 1;
    for (const ir::Parameter& parameter : model.kernel().parameters()) {
      const int k = std::stoi(parameter.name.substr(2)), order = k / 8;
      const Wide wave = std::cos(order * at(sample.columns[0], row)) *
                        std::polar(1.0, (k % 8) * at(sample.columns[1], row));
      derivatives.push_back(parameter.name.starts_with("re") ? wave : wave * Wide(0, 1));
      amplitude += derivatives.back() * Wide(model.start_values()[parameter.position]);
    }
    for (Wide& derivative : derivatives) derivative /= amplitude;
    for (size_t k = 0; k < expected.size(); ++k) {
      expected[k] -= 2 * weight * (derivatives[k / kSize] * derivatives[k % kSize]).real();
    }
  }
  const SumCall call{kLogs.reduction, kLogs.yield};
  Numbers parts;
  EXPECT_FALSE(FellBack(model, sample, call, parts));
  EXPECT_TRUE(
      Close(engine().Sum(model, sample, call).hessian, {expected.begin(), expected.end()}, 1e-12));
}

TEST_P(WholeHessians, OfManyPointsHaveTheBitsOfEachAlone) {
  const Sample sample = Angles(600);
  for (const Expr& root : {Peak(), NormSqr(Amplitude(1, 14))}) {
    const Model model = Scalar(root);
    for (const bool as_written : {false, true}) {
      SumCall call{.reduction = kLogs.reduction, .yield = kLogs.yield, .as_written = as_written};
      for (int k = 0; k < 69; ++k) {
        call.points.push_back(model.start_values());
        call.points.back()[k % 4] *= 1 + 0.002 * k;
      }
      const auto together = Unwrap(engine().Sums(model, sample, call));
      for (const size_t k : {0, 3, 63, 68}) {
        SumCall alone = call;
        alone.points = {call.points[k]};
        EXPECT_EQ(Joined(together[k]), Joined(engine().Sum(model, sample, alone))) << k;
      }
    }
  }
}

// The two rates move together along `a`, and their effects all but cancel.
TEST_P(WholeHessians, RunARowAgainThatHasLostItsDigits) {
  constexpr double kLarge = 1e6;
  const Expr x = Column("x"), y = Column("y"), a = Parameter("a", 0), b = Parameter("b", 0.5);
  const Model model = Scalar(Exp(Sin(kLarge * a) * x - Sin((kLarge - 1) * a) * y + b * x * y));
  const Numbers xs = {0.3, 0.7, 1.1, 1.9};
  const Sample sample = Sample().Reals("x", xs).Reals("y", xs);
  ASSERT_TRUE(compiler::Lower(model.kernel(), {Reduction::kSum, kLogs.yield}).whole_hessian);
  Numbers expected(4);
  for (const double value : xs) {
    const double derivatives[] = {value, value * value};
    for (size_t k = 0; k < 4; ++k) {
      expected[k] += derivatives[k / 2] * derivatives[k % 2] * std::exp(0.5 * value * value);
    }
  }
  SumCall call{.yield = Yield::kHessianProduct};
  const Numbers whole = engine().Sum(model, sample, call).hessian;
  EXPECT_TRUE(Close(whole, expected, 1e-9));
  for (const size_t row : {0, 1}) {
    call.matrix_rows = {row, 1};
    EXPECT_EQ(engine().Sum(model, sample, call).hessian,
              Numbers(&whole[2 * row], &whole[2 * row] + 2));
  }
}

// The root is split into those of its factors, which fails where both are negative.
TEST_P(WholeHessians, RunAPointAgainWhereARewriteFails) {
  const Expr a = Parameter("a", -2), b = Parameter("b", 0.5);
  const Model model = Scalar(1 / (b + Sqrt(-Column("x") / a)));
  ASSERT_TRUE(compiler::Lower(model.kernel(), kLogs).whole_hessian);
  const SumCall call{kLogs.reduction, kLogs.yield};
  Numbers parts;
  EXPECT_TRUE(FellBack(model, Angles(20), call, parts));
  EXPECT_TRUE(Close(Joined(engine().Sum(model, Angles(20), call)),
                    Differenced(model, Angles(20), kLogs.reduction), 1e-8));
}

TEST_P(WholeHessians, OfAnInvalidPointAreNanAndSpoilNoOther) {
  const Model model = Scalar(Parameter("a") + Parameter("b") * Column("x"));
  ASSERT_TRUE(compiler::Lower(model.kernel(), kLogs).whole_hessian);
  const auto sums = Unwrap(engine().Sums(model, Sample().Reals("x", {1, 3}),
                                         {kLogs.reduction, kLogs.yield, {{2, -1}, {1, 1}}}));
  EXPECT_THAT(sums[0].hessian, Each(IsNan()));
  EXPECT_EQ(sums[0].invalid.count, 1);
  EXPECT_EQ(sums[1].hessian, (Numbers{-5.0 / 16, -7.0 / 16, -7.0 / 16, -13.0 / 16}));
}

TEST(WholeHessian, HasTheSameBitsOnAnyNumberOfThreads) {
  const Sample sample = Angles(20'011);
  for (const Expr& root : {Peak(), NormSqr(Amplitude(1, 6)), NormSqr(Amplitude(1, 30))}) {
    std::vector<Numbers> results;
    for (const int threads : {1, 2, 5}) {
      Engine engine(Unwrap(backends::MakeCpuBackend({.threads = threads})));
      results.push_back(Joined(engine.Sum(Scalar(root), sample, {kLogs.reduction, kLogs.yield})));
    }
    EXPECT_THAT(results, Each(results[0]));
  }
}

TEST(WholeHessian, OfACoherentSumIsTwoGramMatrices) {
  const compiler::Plan plan = compiler::Lower(Scalar(NormSqr(Amplitude(1, 88))).kernel(), kLogs);
  std::vector<size_t> sizes;
  sizes.reserve(plan.loop_blocks.size());
  for (const compiler::Block& block : plan.loop_blocks) sizes.push_back(block.columns.size());
  // Ten of the waves are real, so only the scores have a column for each parameter.
  EXPECT_THAT(sizes, ::testing::UnorderedElementsAre(174, 164));
}

}  // namespace
}  // namespace gradwire::testing
