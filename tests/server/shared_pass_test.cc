// Terms that are summed together must get what each gets alone.

#include <cmath>

#include "server/backends/cpu/cpu_backend.h"
#include "server/compiler/pipeline.h"
#include "tests/conformance/engine.h"

namespace gradwire::testing {
namespace {

using runtime::Term;
using ::testing::HasSubstr;
using Words = std::vector<uint64_t>;

constexpr backends::Use kGradient{Reduction::kSum, Yield::kGradient};

Words WordsOf(std::span<const runtime::PointSum> sums) {
  Words words;
  for (const runtime::PointSum& sum : sums) {
    for (const Numbers* numbers : {&sum.parts, &sum.hessian, &sum.moments}) {
      for (const double number : *numbers) words.push_back(std::bit_cast<uint64_t>(number));
    }
    words.push_back(sum.invalid.count);
    words.push_back(sum.invalid.first_row);
  }
  return words;
}

Sample Wave(size_t rows, double middle = 2) {
  Numbers xs(rows), weights(rows);
  for (size_t row = 0; row < rows; ++row) {
    xs[row] = middle + std::sin(row + rows);
    weights[row] = rows % 2 == 0 ? 1.5 : static_cast<double>(row % 3);
  }
  return Sample().Reals("x", xs).Weights(weights);
}

class SharedPass : public ::testing::Test {
 protected:
  static Engine OnCpu(const runtime::Runtime::Options& options = {}) {
    return Engine(Unwrap(backends::MakeCpuBackend({.threads = 3})), options);
  }

  static std::vector<Term> TermsOf(Engine& engine, const Model& model, const Numbers& points,
                                   const std::vector<Sample>& samples) {
    std::vector<Term> terms;
    terms.reserve(samples.size());
    for (const Sample& sample : samples) {
      terms.push_back({engine.Add(model),
                       engine.Upload(sample),
                       {points.size(), points, model.fixed_values()},
                       kGradient});
    }
    return terms;
  }

  // Leaves in `taken_` those that came before any failure.
  absl::Status Together(Engine& engine, const std::vector<Term>& terms) {
    taken_.clear();
    return runtime::SumEach(engine.runtime(), {}, terms, [&](const Term& term, auto sums) {
      EXPECT_EQ(&term, &terms.at(taken_.size()));
      taken_.push_back(WordsOf(sums));
      return absl::OkStatus();
    });
  }

  void ExpectAsAlone(Engine& engine, const std::vector<Term>& terms) {
    ASSERT_EQ(Together(engine, terms), absl::OkStatus());
    ASSERT_EQ(taken_.size(), terms.size());
    for (size_t k = 0; k < terms.size(); ++k) {
      EXPECT_EQ(taken_[k], WordsOf(Unwrap(runtime::Sum(engine.runtime(), {}, terms[k])))) << k;
    }
  }

  const Expr a_ = Parameter("a"), x_ = Column("x");
  const Model stores_ = Scalar(Sin(a_ * Exp(x_)) * Cos(a_ + Tanh(x_)));
  const Numbers point_ = {0.5};
  std::vector<Words> taken_;
};

TEST_F(SharedPass, KeepsTheBitsWhateverThePlanAndTheRoomForStoredColumns) {
  const std::vector<Sample> samples = {Wave(30'001), Wave(0),   Wave(1),
                                       Wave(17),     Wave(512), Wave(9'000)};
  Numbers points(70);  // More than one pass takes.
  for (size_t k = 0; k < points.size(); ++k) points[k] = 0.1 + 0.01 * k;
  const Expr separates = NormSqr(a_ * Exp(x_) + Sin(a_) * Cos(x_) + a_ * a_ * Tanh(x_));
  const Model partly = Scalar(separates + Sin(a_ * x_));
  ASSERT_TRUE(compiler::Lower(partly.kernel(), kGradient).factorised());
  for (const uint64_t room : {0, 200'000, 1 << 30}) {
    Engine engine = OnCpu({.stored_column_bytes = room});
    for (const Model& model : {stores_, Scalar(separates), partly}) {
      ExpectAsAlone(engine, TermsOf(engine, model, points, samples));
    }
  }
}

TEST_F(SharedPass, LooksUpOneProgramForAllItsTerms) {
  Engine engine = OnCpu();
  const auto terms = TermsOf(engine, stores_, point_, std::vector(12, Wave(100)));
  ASSERT_TRUE(Together(engine, terms).ok());
  const uint64_t hits = engine.runtime().kernels.counts().memory_hits;
  ASSERT_TRUE(Together(engine, terms).ok());
  EXPECT_EQ(engine.runtime().kernels.counts().memory_hits, hits + 1);
  ExpectAsAlone(engine, std::vector(150, terms[0]));
}

TEST_F(SharedPass, TakesInNoTermThatAsksForSomethingElse) {
  Engine engine = OnCpu();
  const Expr b = Parameter("b", 0, {.fixed = true});
  const Model model = Scalar(4 + Atan2(a_ * x_, -x_) * 0.1 + Atan2(b * x_, -x_) * Cos(a_));
  const Numbers zero = {0.0}, minus_zero = {-0.0}, two = {0.0, 1.0};
  const Term plain = TermsOf(engine, model, zero, {Wave(100)})[0];
  std::vector<Term> others(9, plain);
  others[0].kernel = engine.Add(Scalar(Sin(a_ * x_) + b));
  others[1].points.free = minus_zero;
  others[2].points.fixed = minus_zero;
  others[3].points = {2, two, zero};
  others[4].use.reduction = Reduction::kSumOfLogs;
  others[5].use.yield = Yield::kValue;
  others[6].use.yield = Yield::kHessianProduct;
  others[7].moments = true;
  others[8].bootstrap_seed = 1;
  for (const Term& other : others) {
    ExpectAsAlone(engine, {plain, other, other, plain, plain});
    EXPECT_NE(taken_[0], taken_[1]);
  }
}

TEST_F(SharedPass, MendsAndReportsEachTermsPointsOnTheirOwn) {
  Engine engine = OnCpu();
  // Factorised, the root fails where both are negative. As written, only where one is.
  const Model model = Scalar(Sqrt(a_ * x_));
  const Numbers points = {1, -1};
  const auto terms = TermsOf(engine, model, points, {Wave(50), Wave(60, -2), Wave(70, 0)});
  ExpectAsAlone(engine, terms);
  const auto sums = Unwrap(runtime::Sum(engine.runtime(), {}, terms[1]));
  EXPECT_EQ(sums[0].invalid.count, 60);
  EXPECT_TRUE(std::isfinite(sums[1].parts[0]));
}

TEST_F(SharedPass, StopsAtTheTermThatIsAtFault) {
  Engine engine = OnCpu();
  const auto terms =
      TermsOf(engine, stores_, point_, {Wave(5), Wave(6), Sample().Reals("y", {1}), Wave(7)});
  EXPECT_THAT(Together(engine, terms).ToString(), HasSubstr("\"x\""));
  EXPECT_EQ(taken_.size(), 2);
}

TEST_F(SharedPass, NeedsNoMoreMemoryThanOneTermDoes) {
  Engine engine = OnCpu({.call_bytes = 1});  // So only what is too small to count.
  Expr sum = 0;
  for (int k = 1; k <= 20; ++k) sum = sum + Sin(a_ * Exp(x_ / k));
  const Model model = Scalar(sum);
  const auto terms = TermsOf(engine, model, point_, std::vector(30, Wave(100)));
  ExpectAsAlone(engine, terms);
  const uint64_t hits = engine.runtime().kernels.counts().memory_hits;
  ASSERT_TRUE(Together(engine, terms).ok());
  EXPECT_GT(engine.runtime().kernels.counts().memory_hits, hits + 1) << "they fitted in one pass";
}

TEST_F(SharedPass, CountsTheMatricesThatItHolds) {
  Engine engine = OnCpu({.call_bytes = 8 << 20, .stored_column_bytes = 0});
  Expr sum = 0;
  for (int k = 1; k <= 150; ++k) sum = sum + Sin(a_ * k) * Cos(x_ * k);
  const Model model = Scalar(sum * sum);
  const auto terms = TermsOf(engine, model, point_, std::vector(60, Wave(20)));  // 10 MiB of them.
  const auto look_ups = [&](size_t count) {
    const uint64_t hits = engine.runtime().kernels.counts().memory_hits;
    EXPECT_EQ(Together(engine, {terms.begin(), terms.begin() + count}), absl::OkStatus());
    return engine.runtime().kernels.counts().memory_hits - hits;
  };
  look_ups(1);
  const uint64_t for_one_pass = look_ups(1);
  EXPECT_EQ(look_ups(10), for_one_pass);
  EXPECT_GT(look_ups(60), for_one_pass);
}

}  // namespace
}  // namespace gradwire::testing
