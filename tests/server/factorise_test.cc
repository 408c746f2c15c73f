// What the compiler makes of linear forms, and what it tells the user.

#include <algorithm>

#include "server/compiler/explain.h"
#include "server/compiler/pipeline.h"
#include "tests/conformance/engine.h"

namespace gradwire::testing {
namespace {

using compiler::Plan;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;

constexpr backends::Use kSum{Reduction::kSum, Yield::kGradient};
constexpr backends::Use kLogs{Reduction::kSumOfLogs, Yield::kGradient};

class Factorise : public ::testing::Test {
 protected:
  static Plan PlanOf(const Expr& root, backends::Use use) {
    return compiler::Lower(Scalar(root).kernel(), use);
  }
  static std::string Explain(const Expr& root, backends::Use use = kSum) {
    return Describe(Scalar(root).kernel(), use, PlanOf(root, use));
  }

  // The sizes of the Gram matrices of a sum that must have no loop left.
  static std::vector<size_t> Matrices(const Expr& root) {
    const Plan plan = PlanOf(root, kSum);
    EXPECT_TRUE(plan.per_event.body.outputs.empty());
    std::vector<size_t> sizes;
    for (const compiler::Block& block : plan.blocks) {
      if (block.square) sizes.push_back(block.columns.size());
    }
    return sizes;
  }

  static Expr Free(const char* name, int k) { return Parameter(name + std::to_string(k), 1); }
  static Expr Coupling(int k) { return Complex(Free("re", k), Free("im", k)); }
  Expr Wave(int k) const { return Exp(Complex(Sin((k + 2.0) * y_), (k + 2.0) * x_)); }

  template <typename Term>
  static Expr Sum(int first, int end, Term term) {
    Expr sum = term(first);
    for (int k = first + 1; k < end; ++k) sum = sum + term(k);
    return sum;
  }
  Expr Amplitude(int first, int end) const {
    return Sum(first, end, [&](int k) { return Coupling(k) * Wave(k); });
  }

  // Two poles feed `n` channels, through complex constants.
  Expr Channels(int n) const {
    std::vector<Expr> production;
    production.reserve(n);
    for (int i = 0; i < n; ++i) {
      production.push_back(Sum(0, 2, [&](int k) {
        return Coupling(k) * std::complex(0.3 + i, 0.7 + k) / (x_ - (k + 2.0));
      }));
    }
    return Solve(Column("m", ir::Kind::Matrix(n, n)), Vector(production))[1];
  }

  const Expr x_ = Column("x"), y_ = Column("y"), a_ = Parameter("a", 1);
};

TEST_F(Factorise, ComplexWavesNeedTwoColumnsEachHoweverTheyAreWritten) {
  const Expr polar = Sum(
      0, 3, [&](int k) { return Wave(k) * Free("size", k) * Exp(Complex(0.0, Free("phase", k))); });
  const Expr nested = (Amplitude(0, 2) * y_ + Amplitude(1, 3)) / Complex(x_, 1.0);
  const Expr symmetrised =
      Amplitude(0, 3) + Sum(0, 3, [&](int k) { return Coupling(k) * Wave(k + 9); });
  const Expr cut = Where(x_ > 0, Amplitude(0, 3), Amplitude(1, 3) * y_);
  for (const Expr& amplitude : {Amplitude(0, 3), polar, nested, symmetrised, cut}) {
    EXPECT_THAT(Matrices(NormSqr(amplitude)), ElementsAre(6));
    EXPECT_THAT(Matrices(IntegerPower(Abs(amplitude), 2)), ElementsAre(6));
    EXPECT_THAT(Matrices(Real(amplitude * Conj(amplitude)) * y_), ElementsAre(6));
    EXPECT_LE(PlanOf(NormSqr(amplitude), kLogs).stored_count(), 6);
  }
}

TEST_F(Factorise, SolveOfEventsCollapsesToOneColumnForEachParameter) {
  for (const int n : {5, 9}) {
    EXPECT_THAT(Matrices(NormSqr(Channels(n))), ElementsAre(4)) << n;
    EXPECT_EQ(PlanOf(NormSqr(Channels(n)), kLogs).stored_count(), 4) << n;
  }
}

TEST_F(Factorise, IncoherentSumsGetMatricesOfTheirOwn) {
  EXPECT_THAT(Matrices(NormSqr(Amplitude(0, 2)) + a_ * NormSqr(Amplitude(2, 7))),
              ElementsAre(4, 10));
}

TEST_F(Factorise, TwoHundredWavesAreNotUnrolledIntoPairs) {
  const Expr root = NormSqr(Amplitude(0, 200));
  EXPECT_THAT(Matrices(root), ElementsAre(400));
  EXPECT_LT(PlanOf(root, kSum).after_sum.size(), 20'000);
}

TEST_F(Factorise, LongSumsAndDeepSharingStayTractable) {
  const Expr flat = Sum(0, 20'000, [&](int k) { return Free("p", k % 1000) * Sin(x_ + k); });
  EXPECT_EQ(PlanOf(flat, kLogs).stored_count(), 1000);
  Expr doubling = a_ * x_ - y_;
  for (int k = 0; k < 2000; ++k) doubling = doubling * (x_ * a_) + doubling;
  EXPECT_LT(PlanOf(doubling * doubling, kSum).SizeInBytes(), 20 << 20);
}

TEST_F(Factorise, ChainOfBinsTakesLinearWork) {
  Expr binned = 0.0;
  for (int k = 0; k < 400; ++k) binned = Where(x_ > k, Free("p", k) + Free("q", k) * x_, binned);
  EXPECT_THAT(Matrices(binned), ElementsAre());
  EXPECT_LT(PlanOf(binned, backends::kBasisUse).per_event.body.size(), 400 * 10);
}

TEST_F(Factorise, ShortSumThatMultipliesAnAmplitudeIsExpanded) {
  const Expr mixing = Amplitude(0, 1) * (1 + Coupling(1) * Wave(1));
  EXPECT_FALSE(Matrices(NormSqr((mixing + Amplitude(2, 4)) * (1 + a_ * y_))).empty());
}

TEST_F(Factorise, OnlyWhatDoesNotSeparateStaysInTheLoop) {
  const Plan plan = PlanOf(NormSqr(Amplitude(0, 20)) + Exp(a_ * x_), kSum);
  EXPECT_TRUE(plan.factorised());
  EXPECT_EQ(plan.stored_count(), 0);
  EXPECT_LT(plan.per_event.body.size(), 20);
}

TEST_F(Factorise, RootOfAProductLeavesTheLoop) {
  const Plan plan = PlanOf(1 / (1 + Sqrt(x_ / a_)), kLogs);
  EXPECT_EQ(std::ranges::count(plan.per_event.body.nodes, compiler::Opcode::kSqrt,
                               &compiler::Node::opcode),
            0);
}

TEST_F(Factorise, ProductsOfFewColumnsAreRecomputedUnlessReadingIsFree) {
  const Expr root = Sum(0, 16, [&](int k) {
    const int row = k / 4;
    return Atan(Free("p", k) + Cos(x_ + row) * Cos(y_ + k % 4));
  });
  EXPECT_EQ(PlanOf(root, kLogs).stored_count(), 8);
  EXPECT_EQ(compiler::Lower(Scalar(root).kernel(), kLogs, {.column = -1}).stored_count(), 16);
}

TEST_F(Factorise, ValueAndGradientShareTheirStoredColumns) {
  const Expr root = NormSqr(Channels(3) + Amplitude(2, 5));
  EXPECT_EQ(StorageKey(PlanOf(root, kLogs)), StorageKey(PlanOf(root, {Reduction::kSumOfLogs})));
}

TEST_F(Factorise, ExplainNamesOnlyTheParametersInTheWay) {
  const auto model = [&](bool fixed) {
    return NormSqr(Amplitude(0, 3) +
                   Coupling(3) / Complex(Parameter("mass", 1, {.fixed = fixed}) - x_, 0.1));
  };
  EXPECT_THAT(Explain(model(false)), HasSubstr("while these float: \"mass\"\n"));
  EXPECT_THAT(Explain(model(true)), HasSubstr("one 8x8 Gram matrix"));
  EXPECT_THAT(Explain(model(true)), Not(HasSubstr("not factorised")));
  EXPECT_THAT(Explain(model(true), kLogs), HasSubstr("8 columns (64 bytes"));
  EXPECT_THAT(Explain(IntegerPower(NormSqr(Amplitude(0, 4)), 2) + a_),
              HasSubstr("\"re3\", \"im3\"\n"));
}

}  // namespace
}  // namespace gradwire::testing
