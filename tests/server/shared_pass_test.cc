// Terms that are summed together must get what each gets alone.

#include <cmath>

#include "server/backends/cpu/cpu_backend.h"
#include "server/compiler/pipeline.h"
#include "tests/conformance/engine.h"

namespace gradwire::testing {
namespace {

using runtime::SumTask;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using Words = std::vector<uint64_t>;
using Sizes = std::vector<size_t>;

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

// The CPU, which also notes how many inputs each part of each pass had.
class Watched : public backends::Backend {
 public:
  explicit Watched(std::vector<Sizes>& passes) : Backend(3), passes_(passes) {}

  std::string name() const override { return cpu_->name(); }
  backends::Device device() const override { return cpu_->device(); }
  bool stores_weights() const override { return cpu_->stores_weights(); }
  absl::StatusOr<backends::Draft> Generate(std::shared_ptr<const ir::Kernel> kernel,
                                           backends::Use use) const override {
    return cpu_->Generate(std::move(kernel), use);
  }
  std::optional<uint64_t> shared_pass_rows() const override { return 100'000; }
  absl::Status SumInOnePass(std::span<backends::PassPart> parts,
                            const backends::Cancellation& cancellation) const override {
    Sizes& sizes = passes_.emplace_back();
    for (const backends::PassPart& part : parts) sizes.push_back(part.inputs.size());
    return cpu_->SumInOnePass(parts, cancellation);
  }

 private:
  const std::unique_ptr<Backend> cpu_ = Unwrap(backends::MakeCpuBackend({.threads = 3}));
  std::vector<Sizes>& passes_;
};

// More than one pass takes.
Numbers ManyPoints() {
  Numbers points(70);
  for (size_t k = 0; k < points.size(); ++k) points[k] = 0.1 + 0.01 * k;
  return points;
}

class SharedPass : public ::testing::Test {
 protected:
  Engine OnCpu(const runtime::Runtime::Options& options = {}) {
    return Engine(std::make_unique<Watched>(passes_), options);
  }

  static std::vector<SumTask> TermsOf(Engine& engine, const Model& model, const Numbers& points,
                                      const std::vector<Sample>& samples) {
    std::vector<SumTask> terms;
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
  absl::Status Together(Engine& engine, const std::vector<SumTask>& terms) {
    taken_.clear();
    passes_.clear();
    return runtime::SumEach(engine.runtime(), {}, terms, [&](const SumTask& term, auto sums) {
      EXPECT_EQ(&term, &terms.at(taken_.size()));
      taken_.push_back(WordsOf(sums));
      return absl::OkStatus();
    });
  }

  void ExpectAsAlone(Engine& engine, const std::vector<SumTask>& terms) {
    ASSERT_EQ(Together(engine, terms), absl::OkStatus());
    ASSERT_EQ(taken_.size(), terms.size());
    for (size_t k = 0; k < terms.size(); ++k) {
      EXPECT_EQ(taken_[k], WordsOf(Unwrap(runtime::Sum(engine.runtime(), {}, terms[k])))) << k;
    }
  }

  const Expr a_ = Parameter("a"), x_ = Column("x");
  const Model stores_ = Scalar(Sin(a_ * Exp(x_)) * Cos(a_ + Tanh(x_)));
  const Expr separates_ = NormSqr(a_ * Exp(x_) + Sin(a_) * Cos(x_) + a_ * a_ * Tanh(x_));
  const Model partly_ = Scalar(separates_ + Sin(a_ * x_));
  const Numbers point_ = {0.5};
  std::vector<Words> taken_;
  std::vector<Sizes> passes_;
};

TEST_F(SharedPass, KeepsTheBitsWhateverThePlanAndTheRoomForStoredColumns) {
  const std::vector<Sample> samples = {Wave(30'001), Wave(0),   Wave(1),
                                       Wave(17),     Wave(512), Wave(9'000)};
  const Numbers points = ManyPoints();
  ASSERT_TRUE(compiler::Lower(partly_.kernel(), kGradient).factorised());
  for (const uint64_t room : {0, 200'000, 1 << 30}) {
    Engine engine = OnCpu({.stored_column_bytes = room});
    for (const Model& model : {stores_, Scalar(separates_), partly_}) {
      ExpectAsAlone(engine, TermsOf(engine, model, points, samples));
    }
  }
}

TEST_F(SharedPass, TakesInOtherKernelsUsesAndPointsOnceTheyAreCompiled) {
  const Numbers many = ManyPoints(), three = {0.3, 0.2, 0.1};
  for (const uint64_t room : {0, 200'000, 1 << 30}) {
    Engine engine = OnCpu({.stored_column_bytes = room});
    std::vector<SumTask> terms;
    const auto add = [&](const Model& model, const Numbers& points, size_t rows) {
      terms.push_back(TermsOf(engine, model, points, {Wave(rows)})[0]);
    };
    add(stores_, point_, 17);
    add(stores_, point_, 9'000);
    add(Scalar(separates_), three, 200'000);  // It has no loop, so its rows do not count.
    add(partly_, many, 600);
    add(stores_, three, 0);
    add(partly_, point_, 30'001);
    terms.back().use = {Reduction::kSumOfLogs, Yield::kValue};
    add(stores_, many, 1);

    ExpectAsAlone(engine, terms);
    EXPECT_THAT(passes_, ElementsAre(Sizes{2}, Sizes{}, Sizes{1, 1}, Sizes{1, 1}));
    ExpectAsAlone(engine, terms);
    EXPECT_THAT(passes_, ElementsAre(Sizes{2, 1, 1, 1, 1}));
  }
}

TEST_F(SharedPass, EndsAtItsLimitsOfRowsAndOfTerms) {
  Engine engine = OnCpu();
  const auto terms = TermsOf(engine, stores_, point_, {Wave(40'000), Wave(1)});
  ExpectAsAlone(engine, std::vector(4, terms[0]));
  EXPECT_THAT(passes_, ElementsAre(Sizes{2}, Sizes{2}));
  ExpectAsAlone(engine, std::vector(150, terms[1]));
  EXPECT_THAT(passes_, ElementsAre(Sizes{64}, Sizes{64}, Sizes{22}));
}

TEST_F(SharedPass, LooksUpOneProgramForAllItsTerms) {
  Engine engine = OnCpu();
  const auto terms = TermsOf(engine, stores_, point_, std::vector(12, Wave(100)));
  ASSERT_TRUE(Together(engine, terms).ok());
  const uint64_t hits = engine.runtime().kernels.counts().memory_hits;
  ASSERT_TRUE(Together(engine, terms).ok());
  EXPECT_EQ(engine.runtime().kernels.counts().memory_hits, hits + 1);
}

TEST_F(SharedPass, GivesNoTermWhatItsNeighbourAskedFor) {
  Engine engine = OnCpu();
  const Expr b = Parameter("b", 0, {.fixed = true});
  const Model model = Scalar(4 + Atan2(a_ * x_, -x_) * 0.1 + Atan2(b * x_, -x_) * Cos(a_));
  const Numbers zero = {0.0}, minus_zero = {-0.0}, two = {0.0, 1.0};
  const SumTask plain = TermsOf(engine, model, zero, {Wave(100)})[0];
  std::vector<SumTask> others(9, plain);
  others[0].kernel = engine.Add(Scalar(Sin(a_ * x_) + b));
  others[1].points.free = minus_zero;
  others[2].points.fixed = minus_zero;
  others[3].points = {2, two, zero};
  others[4].use.reduction = Reduction::kSumOfLogs;
  others[5].use.yield = Yield::kValue;
  others[6].use.yield = Yield::kHessianProduct;
  others[7].moments = true;
  others[8].bootstrap = {1};
  for (const SumTask& other : others) {
    for (int compiled = 0; compiled < 2; ++compiled) {
      ExpectAsAlone(engine, {plain, other, other, plain, plain});
      EXPECT_NE(taken_[0], taken_[1]);
    }
  }
}

TEST_F(SharedPass, TakesInHessiansThatNeedOneLoopWhateverTheirRows) {
  Engine engine = OnCpu();
  const Numbers two = {0.5, 0.3};
  const Model model = Scalar(Sin(a_ * Exp(x_)) * Cos(Parameter("b") + Tanh(x_)));
  std::vector<SumTask> terms = TermsOf(engine, model, two, {Wave(700), Wave(9), Wave(9), Wave(9)});
  terms[2].matrix_rows = {1, 1};
  terms[3].use.as_written = true;  // So it takes a loop for each row.
  for (SumTask& term : terms) {
    term.points.count = 1;
    term.use.yield = Yield::kHessianProduct;
  }
  ExpectAsAlone(engine, terms);
  ExpectAsAlone(engine, terms);
  EXPECT_THAT(passes_, ElementsAre(Sizes{2, 1}));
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

TEST_F(SharedPass, StopsAtTheTermThatCannotBeCompiled) {
  Engine engine = OnCpu();
  std::vector<SumTask> terms = TermsOf(engine, stores_, point_, {Wave(5), Wave(6), Wave(7)});
  terms[1].kernel = engine.Add(Scalar(Complex(a_, x_)));
  terms[1].use.reduction = Reduction::kSumOfLogs;
  EXPECT_THAT(Together(engine, terms).ToString(), HasSubstr("needs a real root"));
  EXPECT_EQ(taken_.size(), 1);
}

TEST_F(SharedPass, TakesLittleOfItsTenantsMemoryAndNeedsNoMoreThanOneTermDoes) {
  Expr sum = 0;
  for (int k = 1; k <= 20; ++k) sum = sum + Sin(a_ * Exp(x_ / k));
  const Model model = Scalar(sum);
  const auto passes = [&](uint64_t limit, uint64_t taken) {
    Engine engine = OnCpu({.call_bytes = limit});
    runtime::Reservation others(engine.runtime().call_memory.Of(""));
    EXPECT_EQ(others.ResizeBytes(taken), absl::OkStatus());
    ExpectAsAlone(engine, TermsOf(engine, model, point_, std::vector(30, Wave(100))));  // 5 MiB.
    return passes_.size();
  };
  EXPECT_EQ(passes(1 << 30, 0), 1);
  EXPECT_GT(passes(64 << 20, 0), 3);
  EXPECT_GT(passes(1 << 30, 1 << 30), 3);  // So it has only what is too small to count.
}

TEST_F(SharedPass, CountsTheMatricesThatItHoldsAndHoldsNoneWithoutALoop) {
  Engine engine = OnCpu({.call_bytes = 256 << 20, .stored_column_bytes = 0});
  Expr sum = 0;
  for (int k = 1; k <= 150; ++k) sum = sum + Sin(a_ * k) * Cos(x_ * k);
  const auto passes = [&](const Model& model, size_t count) {
    const auto terms = TermsOf(engine, model, point_, std::vector(count, Wave(20)));
    EXPECT_EQ(Together(engine, terms), absl::OkStatus());
    return passes_.size();
  };
  const Model with_loop = Scalar(sum * sum + Sin(a_ * x_));
  EXPECT_EQ(passes(with_loop, 10), 1);
  EXPECT_GT(passes(with_loop, 60), 1);  // 10 MiB of matrices.
  EXPECT_EQ(passes(Scalar(sum * sum), 60), 1);
}

}  // namespace
}  // namespace gradwire::testing
