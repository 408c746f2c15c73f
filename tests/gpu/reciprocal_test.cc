// The reciprocal of a loop that keeps many values, against the host's division. These join the
// conformance suite, since only a real GPU has the real first guess.

#include "tests/gpu/models.h"

namespace gradwire::testing {
namespace {

using Limits = std::numeric_limits<double>;

class Reciprocals : public OnBackend {
 protected:
  // Evaluates `value` in a loop whose registers are filled by a branch which no event takes.
  Numbers UnderRegisterPressure(const Expr& value, const Numbers& xs, const Numbers& ys) {
    const Expr untaken = Column("untaken");
    Expr ballast = 1.0;
    for (int k = 0; k < 60; ++k) {
      ballast = ballast + 1.0 / (Parameter("p" + std::to_string(k), 1) + untaken);
    }
    const Model model = Scalar(Where(untaken > 0.0, Sqrt(ballast), value));
    const backends::Use use{.yield = Yield::kGradient};
    const auto draft = Unwrap(engine().runtime().backend.Generate(engine().Add(model).kernel, use));
    EXPECT_THAT(draft.job->source, ::testing::HasSubstr("= Reciprocal(v"));
    const Sample sample =
        Sample().Reals("x", xs).Reals("y", ys).Reals("untaken", Numbers(xs.size()));
    Numbers values;
    for (const Numbers& result : engine().Evaluate(model, sample)) values.push_back(result[0]);
    return values;
  }

  double Mantissa() { return 1 + 0x1p-52 * static_cast<double>(random_() >> 12); }

  const Expr reciprocal_ = 1.0 / (Column("x") * Parameter("one", 1));
  std::mt19937_64 random_{3};
};
GW_TEST_ON(CudaBackends, Reciprocals);

TEST_P(Reciprocals, HaveTheHostsBitsAtEveryExponentUnlessTheyAreSubnormal) {
  Numbers xs = {0.0, -0.0, Limits::infinity(), -Limits::infinity(), Limits::max()};
  for (int exponent = -1074; exponent < 1024; ++exponent) {
    for (const double mantissa : {1.0, -1.0, Mantissa(), -Mantissa()}) {
      xs.push_back(std::ldexp(mantissa, exponent));
    }
  }
  const Numbers actual = UnderRegisterPressure(reciprocal_, xs, xs);
  for (size_t row = 0; row < xs.size(); ++row) {
    const double expected = 1 / xs[row];
    const int64_t ulps = std::bit_cast<int64_t>(actual[row]) - std::bit_cast<int64_t>(expected);
    ASSERT_LE(std::abs(ulps), std::fpclassify(expected) == FP_SUBNORMAL ? 1 : 0) << xs[row];
  }
}

TEST_P(Reciprocals, OfNanIsNan) {
  EXPECT_TRUE(std::isnan(UnderRegisterPressure(reciprocal_, {Limits::quiet_NaN()}, {0})[0]));
}

TEST_P(Reciprocals, AreRoundedCorrectlyIfTheyFeedAComparison) {
  Numbers xs(500), ys(500);
  for (size_t row = 0; row < xs.size(); ++row) {
    xs[row] = std::ldexp(Mantissa(), 1022);
    ys[row] = 1 / xs[row];
  }
  EXPECT_EQ(UnderRegisterPressure(ToReal(reciprocal_ == Column("y")), xs, ys),
            Numbers(xs.size(), 1));
}

}  // namespace
}  // namespace gradwire::testing
