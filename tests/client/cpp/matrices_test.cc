// Hessians and moments from a real server. Expected values are worked out by hand.

#include <cmath>
#include <string>

#include "gradwire/likelihood.h"
#include "tests/client/cpp/with_server.h"

namespace gradwire {
namespace {

using testing::DoubleNear;
using testing::Each;
using testing::ElementsAre;
using testing::IsEmpty;
using testing::IsNan;
using testing::Pointwise;
using Reals = std::vector<double>;
using Matrices = WithServer;
constexpr auto kInvalid = absl::StatusCode::kInvalidArgument;
constexpr Derivatives kHessian = Derivatives::kHessian;

TEST_F(Matrices, ASumHasAHessianAndMomentsAtEachPoint) {
  // The gradient of an event is (2 a b x, a^2 x). Sums: w x = 8, w^2 x = 22 and w^2 x^2 = 40.
  const Dataset data = client_.Upload({{"x", Reals{1, 2}}}, {.weights = Reals{2, 3}}).value();
  const Term term{Compile(a_ * a_ * b_ * x_),
                  data,
                  {{2, 3}, {1, 5}},
                  {.derivatives = kHessian, .moments = true}};
  const std::vector<PointSum> sums = client_.Sum({term}).value()[0];
  EXPECT_THAT(sums[0].gradient, ElementsAre(96, 32));
  EXPECT_THAT(sums[0].hessian, ElementsAre(48, 32, 32, 0));
  EXPECT_THAT(sums[1].hessian, ElementsAre(80, 16, 16, 0));
  EXPECT_THAT(sums[0].hessian_imag, IsEmpty());
  const Moments moments = sums[0].moments.value_or(Moments());
  EXPECT_EQ(moments.weight_squares, 13);
  EXPECT_THAT(moments.gradient, ElementsAre(12 * 22, 4 * 22));
  EXPECT_THAT(moments.outer, ElementsAre(144 * 40, 48 * 40, 48 * 40, 16 * 40));
}

TEST_F(Matrices, MomentsImplyTheGradientButNotTheHessian) {
  const PointSum sum = Compile(a_ * x_).Sum(Upload({1, 2}), {2}, {.moments = true}).value();
  EXPECT_THAT(sum.gradient, ElementsAre(3));
  EXPECT_THAT(sum.moments.value_or(Moments()).outer, ElementsAre(5));
  EXPECT_THAT(sum.hessian, IsEmpty());
}

TEST_F(Matrices, AComplexRootHasAComplexHessian) {
  const Kernel kernel = Compile(Complex(a_ * a_ * x_, a_ * b_));
  const PointSum sum = kernel.Sum(Upload({1, 2}), {2, 3}, {.derivatives = kHessian}).value();
  EXPECT_THAT(sum.hessian, ElementsAre(6, 0, 0, 0));
  EXPECT_THAT(sum.hessian_imag, ElementsAre(0, 2, 2, 0));
}

TEST_F(Matrices, LargeOnesComeInPiecesThatKeepTheirPlaces) {
  // With u = sum((k + 1) p[k]), the sum of u^2 x has the Hessian 2 (j + 1) (k + 1) sum(x).
  constexpr size_t kSide = 2000;
  Expr u = Parameter("p0", 0);
  for (size_t k = 1; k < kSide; ++k) {
    u = u + static_cast<double>(k + 1) * Parameter("p" + std::to_string(k), 0);
  }
  std::vector<Point> points(2, Point(kSide));
  points[0][0] = 1;
  points[1][0] = 2;
  const Term term{
      Compile(u * u * x_), Upload({1, 2}), points, {.derivatives = kHessian, .moments = true}};
  const std::vector<PointSum> sums = client_.Sum({term}).value()[0];
  for (size_t point = 0; point < points.size(); ++point) {
    Reals hessian, outer;
    for (size_t row = 1; row <= kSide; ++row) {
      for (size_t column = 1; column <= kSide; ++column) {
        const auto product = static_cast<double>(row * column);
        hessian.push_back(6 * product);
        outer.push_back(20 * points[point][0] * points[point][0] * product);
      }
    }
    EXPECT_EQ(sums[point].gradient.size(), kSide);
    EXPECT_TRUE(sums[point].hessian == hessian);
    EXPECT_TRUE(sums[point].moments.value_or(Moments()).outer == outer);
  }
}

TEST_F(Matrices, LikelihoodsFollowTheirThreeFormulas) {
  // I = a x + b^2 is 11 at the one data event. S = 5 a + 2 b^2 = 28, with the gradient (5, 12).
  const Model model = ScalarModel(a_ * x_ + b_ * b_).value();
  const Dataset data = client_.Upload({{"x", Reals{1}}}, {.weights = Reals{2}}).value();
  const Dataset mc = Upload({2, 3});
  const auto expect = [&](const LikelihoodOptions& options, Reals hessian) {
    const Reals of_data = {2.0 / 121, 12.0 / 121, 12.0 / 121, 72.0 / 121 - 4.0 / 11};
    for (size_t k = 0; k < of_data.size(); ++k) hessian[k] += of_data[k];
    const Likelihood nll = Likelihood::Create(client_, model, data, options).value();
    const auto results = nll.EvaluateMany({{-20, 3}, {2, 3}}, {kHessian}).value();
    EXPECT_THAT(results[1].hessian, Pointwise(DoubleNear(1e-14), hessian));
    EXPECT_EQ(results[0].value, INFINITY);
    EXPECT_THAT(results[0].hessian, testing::AllOf(testing::SizeIs(4), Each(IsNan())));

    const LikelihoodExplanation explanation = nll.Explain().value();
    EXPECT_EQ(explanation.data.plan, nll.kernel().Explain({Summand::kLog, kGradient}).value().plan);
    EXPECT_EQ(explanation.normalisation.value_or(Explanation()).plan,
              options.mc ? nll.kernel().Explain({Summand::kValue, kGradient}).value().plan : "");
  };
  expect({}, {0, 0, 0, 0});
  expect({.mc = mc, .extended = true}, {0, 0, 0, 4});
  expect({.mc = mc}, {-50.0 / 784, -120.0 / 784, -120.0 / 784, 8.0 / 28 - 288.0 / 784});
}

TEST_F(Matrices, OnlyASumOfAScalarModelHasAHessian) {
  const Dataset data = Upload({1, 2});
  const Model model = GradientModel(a_ * x_, {x_}, ir::Component::kReal).value();
  const Kernel given = client_.Compile(model).value();
  const auto refused = FailsWith(kInvalid, "a gradient model has no Hessian");
  EXPECT_THAT(given.Sum(data, {2}, {.derivatives = kHessian}), refused);
  EXPECT_THAT(given.Explain({Summand::kLog, kHessian}), refused);
  EXPECT_THAT(client_.Compile(model, {.uses = {{Summand::kLog, kHessian}}}), refused);

  const Kernel kernel = Compile(a_ * x_);
  EXPECT_THAT(kernel.Evaluate(data, {2}, {kHessian}), FailsWith(kInvalid, "only a sum"));
  EXPECT_THAT(kernel.Stream({{2}}, {kHessian}), FailsWith(kInvalid, "only a sum"));
}

}  // namespace
}  // namespace gradwire
