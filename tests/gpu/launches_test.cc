// How work is cut into launches and waits, on one emulated GPU of 64 MiB.

#include "tests/gpu/emulated.h"

namespace gradwire::testing {
namespace {

using emulator::Counts;
using emulator::EmulatedCounts;

constexpr backends::Use kValue{Reduction::kSum, Yield::kValue};

Counts CountsOf(absl::FunctionRef<void()> work) {
  const Counts before = EmulatedCounts();
  work();
  Counts counts = EmulatedCounts();
  counts.launches -= before.launches;
  counts.waits -= before.waits;
  return counts;
}

// It has a stored column, and its sum over x = 0 is the number of events over 1 + a.
Model Simple() { return Scalar(1.0 / (Parameter("a") + Exp(Column("x")))); }
Sample Zeros(size_t rows) { return Sample().Reals("x", Numbers(rows)); }

TEST(Launches, ThousandNewDatasetsAtTheirOwnPointsShareThreeLaunchesAndOneWait) {
  Engine engine = WithRoomFor(48 << 20);
  const runtime::KnownKernel kernel = engine.Add(Simple());
  Unwrap(engine.runtime().kernels.Prepare({}, kernel, kValue));
  Numbers points(1000);
  std::vector<runtime::SumTask> terms;
  for (size_t k = 0; k < points.size(); ++k) {
    points[k] = k;
    runtime::Dataset own = *engine.Upload(Zeros(1 + k % 150));
    own.id = absl::StrCat("toy ", k, ".");
    terms.push_back(
        {kernel, std::make_shared<runtime::Dataset>(own), {1, {&points[k], 1}}, kValue});
  }
  const auto round = [&] {
    const auto check = [](const runtime::SumTask& term, auto sums) {
      const double expected = term.dataset->row_count / (1 + term.points.free[0]);
      EXPECT_TRUE(Close(sums[0].parts, {expected}, 1e-14));
      return absl::OkStatus();
    };
    EXPECT_EQ(runtime::SumEach(engine.runtime(), {}, terms, check), absl::OkStatus());
  };
  const Counts first = CountsOf(round), second = CountsOf(round);
  EXPECT_EQ(first.launches, 3);  // To store, to sum and to reduce.
  EXPECT_EQ(first.waits, 1);
  EXPECT_EQ(second.launches, 2);
  EXPECT_EQ(second.waits, 1);
  EXPECT_EQ(second.spinning_waits, 0);
}

TEST(Launches, ThousandPointsOnOneDatasetShareTwoLaunchesAndOneWait) {
  Engine engine = WithRoomFor(48 << 20);
  SumCall call{.yield = Yield::kValue, .points = {{0}}};
  engine.Sum(Simple(), Zeros(5), call);
  for (int k = 1; k < 1000; ++k) call.points.push_back({1.0 * k});
  const Counts counts = CountsOf([&] {
    const auto sums = Unwrap(engine.Sums(Simple(), Zeros(5), call));
    for (int k = 0; k < 1000; ++k) EXPECT_TRUE(Close(sums[k].parts, {5.0 / (1 + k)}, 1e-14));
  });
  EXPECT_EQ(counts.launches, 2);
  EXPECT_EQ(counts.waits, 1);
}

// One call is stopped after it has claimed the dataset, and before it has filled it.
TEST(Launches, DatasetThatAnotherCallIsFillingPassesThrough) {
  Engine engine = WithRoomFor(48 << 20);
  const Numbers point = {1};
  const runtime::SumTask term{engine.Add(Simple()), engine.Upload(Zeros(300)), {1, point}, kValue};
  Unwrap(engine.runtime().kernels.Prepare({}, term.kernel, kValue));
  for (int stop = 1;; ++stop) {
    engine.runtime().stored_columns.EraseWithPrefix("");
    int looks = 0;
    runtime::Caller caller;
    caller.cancellation = backends::Cancellation([&] {
      if (++looks != stop) return false;
      EXPECT_EQ(Unwrap(runtime::Sum(engine.runtime(), {}, term))[0].parts, Numbers{150});
      return true;
    });
    if (runtime::Sum(engine.runtime(), caller, term).ok()) break;
    EXPECT_EQ(Unwrap(runtime::Sum(engine.runtime(), {}, term))[0].parts, Numbers{150}) << stop;
  }
}

TEST(Launches, SlowCardTakesAChunkInRunsWithTheSameBitsResidentOrNot) {
  const Model model = Fractions(2);
  const Sample sample = Weighted(5001);
  const SlowClock clock(10);
  Engine roomy = WithRoomFor(48 << 20), cramped = WithRoomFor(0);
  const Numbers parts = roomy.Sum(model, sample).parts;
  EXPECT_TRUE(Close(parts, Engine::Reference().Sum(model, sample).parts, 1e-12));
  EXPECT_EQ(cramped.Sum(model, sample).parts, parts);
  // It does 128,000 operations in the longest launch, and an event takes more than 50.
  EXPECT_GE(CountsOf([&] { roomy.Sum(model, sample); }).waits, 2);

  const Sample plain = Zeros(5001);
  std::vector<Numbers> values;
  roomy.Evaluate(model, Zeros(1));
  EXPECT_GE(CountsOf([&] { values = roomy.Evaluate(model, plain); }).launches, 2);
  EXPECT_EQ(values, std::vector(5001, roomy.Evaluate(model, Zeros(1))[0]));
}

// A complex 9 x 9 solve has a work array of at least 180 words a thread, or 180 KiB a block.
// The emulated cache has 768 KiB.
TEST(Launches, ScratchMemoryKeepsToTheCache) {
  constexpr size_t kSide = 9;
  const Expr a = Parameter("a", 20), x = Column("x");
  std::vector<std::vector<Expr>> rows(kSide);
  for (size_t k = 0; k < kSide * kSide; ++k) {
    rows[k / kSide].push_back(Complex(k % (kSide + 1) == 0 ? a + x : x, Expr(0.01 * k)));
  }
  const Model model = Scalar(NormSqr(Solve(Matrix(rows), Vector(std::vector(kSide, x + 1.0)))[1]));
  Engine engine = WithRoomFor(48 << 20);
  const Sample sample = Weighted(5 * 128);
  const SumCall call{.yield = Yield::kValue};
  Numbers parts;
  EXPECT_LE(CountsOf([&] { parts = engine.Sum(model, sample, call).parts; }).most_blocks,
            768 / 180);
  EXPECT_TRUE(Close(parts, Engine::Reference().Sum(model, sample, call).parts, 1e-12));
}

}  // namespace
}  // namespace gradwire::testing
