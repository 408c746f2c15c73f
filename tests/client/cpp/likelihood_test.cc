// Likelihoods that are put together from parts. Expected values are worked out by hand.

#include "gradwire/likelihood.h"

#include <cmath>

#include "tests/client/cpp/with_server.h"

namespace gradwire {
namespace {

using testing::DoubleNear;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Pointwise;
using Reals = std::vector<double>;
constexpr auto kInvalid = absl::StatusCode::kInvalidArgument;

class Parts : public WithServer {
 protected:
  Likelihood Density(const Expr& intensity, const Reals& xs) const {
    return Likelihood::Create(client_, ScalarModel(intensity).value(), Upload(xs)).value();
  }
  Likelihood Alone(const Expr& expression) const {
    return Likelihood::FromExpression(client_, expression).value();
  }
  uint64_t Compiles() const { return client_.Status().value().cache.compiles; }

  // At the start values.
  static void Expect(const absl::StatusOr<Likelihood>& nll, double value, const Reals& gradient,
                     const Reals& hessian) {
    ASSERT_EQ(nll.status(), absl::OkStatus());
    const auto found = nll->Evaluate(nll->parameters().start_values(), {Derivatives::kHessian});
    ASSERT_EQ(found.status(), absl::OkStatus());
    EXPECT_NEAR(found->value, value, 1e-13);
    EXPECT_THAT(found->gradient, Pointwise(DoubleNear(1e-13), gradient));
    EXPECT_THAT(found->hessian, Pointwise(DoubleNear(1e-13), hessian));
  }
};

// -ln b - 3 ln(a b), at a = 2 and b = 3.
TEST_F(Parts, ASumSharesParametersByNameAndEachPartKeepsItsScale) {
  const auto sum = Density(b_ * x_, {1}).Plus(Density(a_ * b_ * x_, {1}).Times(3).value());
  EXPECT_THAT(sum.value().parameters().names(), ElementsAre("b", "a"));
  Expect(sum, -std::log(3) - 3 * std::log(6), {-4.0 / 3, -1.5}, {4.0 / 9, 0, 0, 0.75});
}

// 2 ((a - 1)^2 / 8 + a b) + (b - 5)^2 / 2.
TEST_F(Parts, TermsAreScaledWithWhatTheyWereAddedToAndCompileNothing) {
  const uint64_t before = Compiles();
  const Likelihood inner = Alone(Constraint(a_, 1, 2)).Plus(a_ * b_).value();
  Expect(inner.Times(2).value().Plus(Constraint(b_, 5, 1)), 14.25, {6.5, 2}, {0.5, 2, 2, 1});
  EXPECT_EQ(Compiles(), before);
}

// The inverse of the covariance is {{2, -1}, {-1, 4}} / 7, and the offsets are (1, 2).
TEST_F(Parts, AConstraintOfSeveralValuesUsesTheirCovariance) {
  Expect(Alone(Constraint({a_, b_}, {1, 1}, {{4, 1}, {1, 2}})), 1, {0, 1},
         {2.0 / 7, -1.0 / 7, -1.0 / 7, 4.0 / 7});
}

TEST_F(Parts, APeriodicParameterIsMeasuredTheShortWayRound) {
  const Expr angle = Parameter("angle", 350, {.lower = 0, .upper = 360, .periodic = true});
  Expect(Alone(Constraint(angle, 10, 10)), 2, {-0.2}, {0.01});
}

// The residuals 2 x - 3 are -1 and 3.
TEST_F(Parts, LeastSquaresIsHalfTheWeightedSumOfSquares) {
  const Dataset data = client_.Upload({{"x", Reals{1, 3}}}, {.weights = Reals{2, 1}}).value();
  Expect(Likelihood::LeastSquares(client_, ScalarModel(a_ * x_ - b_).value(), data), 5.5, {7, -1},
         {11, -5, -5, 3});
}

// The integral is 2 + 3 a = 8, so this is ln(2 + 3 a) - ln(1 + 2 a).
TEST_F(Parts, AnIntegralNormalisesAModelAndKeepsItsDataset) {
  const Expr shape = 1 + a_ * x_;
  const Likelihood nll = Density(shape / Integral(shape, Upload({1, 2})), {2});
  Expect(nll, std::log(8.0 / 5), {3.0 / 8 - 2.0 / 5}, {4.0 / 25 - 9.0 / 64});
  EXPECT_EQ(nll.Explain().value().integrals.size(), 1);
  EXPECT_THAT(nll.kernel().Sum(Upload({1}), {2}), FailsWith(kInvalid, "only a Likelihood"));
}

// The inner one is 3 a + 2 i b, and the whole is 3 (9 a^2 + 4 b^2).
TEST_F(Parts, IntegralsNestAndMayBeComplex) {
  const Dataset events = Upload({1, 2});
  Expect(Alone(Integral(x_ * NormSqr(Integral(Complex(a_ * x_, b_), events)), events)), 216,
         {108, 72}, {54, 0, 0, 24});
}

// With b = 5: -ln(a + 5) + ln(15 a) + (a - 5)^2 / 2, and then 5 more.
TEST_F(Parts, FixReachesModelsIntegrandsAndTerms) {
  const Likelihood free = Density((a_ * x_ + b_) / Integral(a_ * b_ * x_, Upload({3})), {1})
                              .Plus(Constraint(a_ - b_, 0, 1))
                              .value();
  const Likelihood fixed = free.Fix({{"b", 5}}).value();
  const double value = std::log(30.0 / 7) + 4.5;
  const Reals gradient = {0.5 - 1.0 / 7 - 3}, hessian = {1.0 / 49 - 0.25 + 1};
  Expect(fixed, value, gradient, hessian);
  Expect(fixed.Plus(Parameter("b", 5, {.fixed = true})), value + 5, gradient, hessian);
  EXPECT_NEAR(fixed.Evaluate({2}, {.fixed = {{"b", 3}}}).value().value, std::log(3.6) + 0.5, 1e-13);
  EXPECT_THAT(free.parameters().names(), ElementsAre("a", "b"));
  EXPECT_THAT(fixed.Plus(b_), FailsWith(kInvalid, "is fixed at 5"));
}

TEST_F(Parts, FixDropsAGradientModelsDerivative) {
  const Model model = GradientModel(a_ * x_ + b_, {x_, 1.0}).value();
  const auto nll = Likelihood::Create(client_, model, Upload({4})).value().Fix({{"a", 1}}).value();
  EXPECT_THAT(nll.Evaluate({4}, {kGradient}).value().gradient, ElementsAre(-0.125));
}

TEST_F(Parts, DataAndSimulationEachHaveTheirInvalidEventsEvenAsOneDataset) {
  const Model model = ScalarModel(x_ + a_).value();
  const Dataset data = Upload({1, -5, NAN});
  for (const auto& [mc, first_row] : {std::pair(Upload({NAN, 1}), 0), std::pair(data, 2)}) {
    const auto found = Likelihood::Create(client_, model, data, {mc}).value().Evaluate({2}).value();
    EXPECT_EQ(found.invalid_data.count, 2);
    EXPECT_EQ(found.invalid_data.first_row, 1);
    EXPECT_EQ(found.invalid_mc.count, 1);
    EXPECT_EQ(found.invalid_mc.first_row, first_row);
    EXPECT_THAT(found.why_invalid, HasSubstr("row 1 of dataset " + data.id().substr(0, 12)));
  }
}

TEST_F(Parts, BoundsDoNotMatterToAValue) {
  const Likelihood nll = Density(Parameter("c", 1, {.lower = 1, .upper = 1}) * x_, {0.25});
  EXPECT_EQ(nll.Evaluate({4}).value().value, 0);
}

TEST_F(Parts, WhatCannotBeAPartIsRefusedWithTheCause) {
  const Likelihood nll = Density(a_ * x_, {1});
  const Client other = Client::Connect(server_.address()).value();
  const Dataset foreign = other.Upload({{"x", Reals{1}}}).value();
  const std::pair<absl::StatusOr<Likelihood>, const char*> cases[] = {
      {nll.Plus(a_ * x_), "reads column \"x\""},
      {nll.Plus(Complex(a_, b_)), "must be real"},
      {nll.Plus(Parameter("a", 7)), "free from 7"},
      {nll.Plus(Likelihood::FromExpression(other, a_).value()), "different clients"},
      {nll.Plus(Constraint(a_, 0, 0)), "sigma must be positive"},
      {nll.Plus(Constraint(a_, NAN, 1)), "mean must be finite"},
      {nll.Plus(Constraint({a_, b_}, {0}, {{1}})), "2 values have 1 means"},
      {nll.Plus(Constraint({a_, b_}, {0, 0}, {{1, 0}})), "2x2"},
      {nll.Plus(Constraint({a_, b_}, {0, 0}, {{1, 0}, {0.5, 1}})), "symmetric"},
      {nll.Plus(Constraint({a_, b_}, {0, 0}, {{1, 2}, {2, 1}})), "positive definite"},
      {nll.Times(-1), "positive and finite, but is -1"},
      {nll.Times(1e200).value().Times(1e200), "but is inf"},
      {nll.Fix({{"c", 1}}), "no parameter named \"c\""},
      {nll.Fix({{"a", NAN}}), "cannot be fixed at"},
      {Likelihood::FromExpression(client_, Integral(x_, foreign)), "another client"},
      {Likelihood::Create(client_, nll.kernel().model(), foreign), "another client"}};
  for (const auto& [made, words] : cases) EXPECT_THAT(made, FailsWith(kInvalid, words));
  EXPECT_THAT(CacheModel({{"y", Integral(x_, foreign)}}), FailsWith(kInvalid, "ScalarModel"));
  EXPECT_THAT(nll.Evaluate({1, 2}), FailsWith(kInvalid, "the likelihood has 1 free parameters"));
  EXPECT_THAT(nll.Explain(kGradient, {}, 1), FailsWith(kInvalid, "no sample 1"));
}

}  // namespace
}  // namespace gradwire
