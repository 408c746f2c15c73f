// Long sums that are taken a term at a time give the numbers of the sums as written.

#include <cmath>
#include <functional>
#include <random>

#include "server/compiler/pipeline.h"
#include "tests/conformance/operation_cases.h"
#include "tests/conformance/random_model.h"

namespace gradwire::testing {
namespace {

using Shape = std::function<Expr(const Expr&)>;

bool ByTerms(const Model& model, const SumCall& call) {
  return compiler::Lower(model.kernel(), {call.reduction, call.yield}).by_terms;
}

// Each term is the same random root, at a place and a parameter of its own.
Model RandomLongSum(uint64_t seed) {
  std::mt19937_64 random(seed);
  const Expr x = Column("x"), a = Parameter("a", 0.8), s = Parameter("s", 0.2);
  const size_t place_kind = random() % 4, term_kind = random() % 4, root_kind = random() % 5;
  const int last = 6 + static_cast<int>(random() % 3);
  std::vector<Expr> terms;
  for (int k = -last; k <= last; ++k) {
    const double t = 0.11 * k;
    const Expr y =
        std::vector{x - s * t, x * Exp(s * t), x - s + t, x + Tanh(a * s + t)}[place_kind];
    const Expr root = RandomRoot(seed, y, place_kind % 2 == 0 ? a : a + 0.1 * t) * Cos(y);
    terms.push_back(std::vector{std::exp(-t * t) * root, k % 3 == 0 ? -root : root,
                                root * Exp(-s * t * t),
                                Where(y > 0.4321, Sqrt(y - 0.4) * root, 0.0)}[term_kind]);
  }
  const Expr sum = Add(terms);
  return Scalar(std::vector{sum, Log(1 + NormSqr(sum)), sum * Sin(s * x) + terms[1],
                            Where(Column("y") > a, sum, s), sum / (2 + a)}[root_kind]);
}

class LongSums : public OnBackend {
 protected:
  // Over 24 nodes that mirror each other, as those of a quadrature do.
  Expr Smeared(const Shape& shape) const {
    std::vector<Expr> terms;
    for (int k = 0; k < 24; ++k) {
      const double t = (k - 11.5) / 4;
      terms.push_back(std::exp(-t * t / 2) * shape(x_ - s_ * t));
    }
    return Add(terms);
  }

  void ExpectSum(const Expr& root, const Sample& sample, const SumCall& call, bool falls_back) {
    const Model model = Scalar(root);
    ASSERT_TRUE(ByTerms(model, call));
    Numbers parts;
    EXPECT_EQ(FellBack(model, sample, call, parts), falls_back);
    EXPECT_TRUE(Close(parts, Engine::Reference().Sum(model, sample, call).parts, 1e-13));
  }

  const Expr x_ = Column("x"), s_ = Parameter("s", 0.05), m_ = Parameter("m", 0.5);
  const Shape above_threshold_ = [this](const Expr& y) { return Where(y > m_, Sqrt(y - m_), 0.0); };
};
GW_TEST_ON(CompiledBackends, LongSums);

TEST_P(LongSums, RandomOnesAgreeWithTheInterpreterAndWithTheHessianAsWritten) {
  const uint64_t count = RandomKernelCount(20, 2);
  uint64_t checked = 0;
  for (uint64_t seed = 0; seed < count && !HasFailure(); ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    const Model model = RandomLongSum(seed);
    Numbers parts;
    const bool fell_back = FellBack(model, OperationSample(), {}, parts);
    checked += !fell_back && ByTerms(model, {}) ? 1 : 0;
    EXPECT_TRUE(Close(parts, Engine::Reference().Sum(model, OperationSample()).parts, 1e-11));
    if (seed % 3 != 2) continue;  // Each takes as long as many gradients.
    const auto hessian = [&](bool as_written) {
      const SumCall call{.yield = Yield::kHessianProduct, .as_written = as_written};
      return engine().Sum(model, OperationSample(), call).hessian;
    };
    EXPECT_TRUE(Close(hessian(false), hessian(true), 1e-11));
  }
  EXPECT_GE(checked, count * 3 / 4);
}

TEST_P(LongSums, ASumOfCoshesHasItsKnownDerivatives) {
  constexpr int kTerms = 30;
  constexpr double kA = 0.3, kB = -0.2, kX = 1.5;
  std::vector<Expr> terms;
  terms.reserve(kTerms);
  for (int k = 0; k < kTerms; ++k) {
    terms.push_back(Cosh(Parameter("a", kA) * x_ + Parameter("b", kB) * k));
  }
  const Model model = Scalar(Add(terms));
  const SumCall call{.yield = Yield::kHessianProduct};
  ASSERT_TRUE(ByTerms(model, call));
  const runtime::PointSum sum = engine().Sum(model, Sample().Reals("x", {kX}), call);

  Numbers parts(3), hessian(4);
  for (int k = 0; k < kTerms; ++k) {
    const double angle = kA * kX + kB * k, slopes[] = {kX, 1.0 * k};
    parts[0] += std::cosh(angle);
    for (int i = 0; i < 2; ++i) {
      parts[1 + i] += slopes[i] * std::sinh(angle);
      for (int j = 0; j < 2; ++j) hessian[2 * i + j] += slopes[i] * slopes[j] * std::cosh(angle);
    }
  }
  EXPECT_TRUE(Close(sum.parts, parts, 1e-14));
  EXPECT_TRUE(Close(sum.hessian, hessian, 1e-14));
}

TEST_P(LongSums, RealAndImaginaryPartsAdvanceTogether) {
  const Expr amplitude = Smeared([&](const Expr& y) { return 1.0 / Complex(m_ - y * y, 0.1); });
  for (const Yield yield : {Yield::kGradient, Yield::kHessianProduct}) {
    EXPECT_TRUE(ByTerms(Scalar(NormSqr(amplitude)), {Reduction::kSumOfLogs, yield}));
  }
  ExpectSum(NormSqr(amplitude), OperationSample(), {Reduction::kSumOfLogs}, /*falls_back=*/false);
}

// At the first event no term is taken, and the root's slope there is infinite.
TEST_P(LongSums, TermsThatAreNotTakenAddNothing) {
  const Sample sample = Sample().Reals("x", {0.1, 0.51, 0.9}).Weights({1, -2, 3});
  ExpectSum(Sqrt(Smeared(above_threshold_)), sample, {}, /*falls_back=*/false);
}

TEST_P(LongSums, ASumThatIsNotTakenAddsNothing) {
  const Expr sum = Smeared([&](const Expr& y) { return Sqrt(y - m_); });
  ExpectSum(Where(x_ > 0.8, sum, m_ * x_), Sample().Reals("x", {0.1, 0.9}), {}, false);
}

// A parameter-only slope is masked before the loop, where it cannot shelter an event's infinite
// one.
TEST_P(LongSums, OnlyAnInfiniteSlopeOfAnEventNeedsTheRunAsWritten) {
  const Expr excess = Where(m_ > 1, m_ - 1, 0.0);
  const Sample sample = Sample().Reals("x", {0.3, 0.9});
  const Model lifted = Scalar(Smeared([&](const Expr& y) { return Tanh(y + Sqrt(excess)); }));
  const Model each =
      Scalar(Smeared([&](const Expr& y) { return Tanh(y + Sqrt(x_ + excess - 0.3)); }));
  for (const Model* model : {&lifted, &each}) {
    ASSERT_TRUE(ByTerms(*model, {}));
    Numbers parts;
    EXPECT_EQ(FellBack(*model, sample, {}, parts), model == &each);
    EXPECT_TRUE(Close(parts, engine().Sum(*model, sample, {.as_written = true}).parts, 1e-14));
  }
}

// As written, the huge term swallows the others before it is taken away again.
TEST_P(LongSums, OneThatFeedsAJumpKeepsItsOrder) {
  const Expr huge = 1e30 * Tanh(m_ * x_);
  Expr zero = huge;
  for (int k = 1; k <= 12; ++k) zero = zero + Tanh(m_ * x_ + k);
  const Expr sum = Smeared([&](const Expr& y) { return Tanh(y - m_); });
  ExpectSum(sum * (1 + Floor(zero - huge)), Sample().Reals("x", {0.1, 0.7}), {}, false);
}

// The difference of the two times is exact, and anything added to either of them is lost.
TEST_P(LongSums, ADifferenceOfLargeNumbersKeepsItsDigits) {
  const Expr sum = Smeared([&](const Expr& y) { return Tanh(y - m_); });
  const Expr residual = (Column("t") - Parameter("t0", 1.7e15)) - Parameter("c", 0.1) - sum;
  const Sample sample = Sample().Reals("x", {0.7}).Reals("t", {1.7e15 + 8});
  ExpectSum(Log(1 + residual * residual), sample, {}, /*falls_back=*/false);
  ExpectSum(Complex(Sin(m_ * x_), Log(1 + residual * residual)), sample, {}, false);
}

TEST_P(LongSums, AnEventWithOneInvalidTermIsReported) {
  const Model model = Scalar(Smeared([&](const Expr& y) { return Log(y - m_); }));
  ASSERT_TRUE(ByTerms(model, {}));
  const runtime::PointSum sum = engine().Sum(model, Sample().Reals("x", {0.9, 0.64, 0.65}));
  EXPECT_TRUE(std::isnan(sum.parts[0]));
  EXPECT_EQ(sum.invalid.count, 1);
  EXPECT_EQ(sum.invalid.first_row, 1);
}

}  // namespace
}  // namespace gradwire::testing
