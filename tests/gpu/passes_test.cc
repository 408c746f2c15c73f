// Terms that share a pass, on three emulated GPUs of 4 MiB each.

#include <deque>
#include <numeric>

#include "server/compiler/pipeline.h"
#include "server/runtime/work.h"
#include "tests/gpu/emulated.h"

namespace gradwire::testing {
namespace {

using emulator::EmulatedCounts;
using emulator::EmulatedFailCall;

class Request {
 public:
  explicit Request(Engine& engine) : engine_(engine) {}
  // A dataset's shards. Later ones are longer and use more GPUs than the first.
  Request(Engine& engine, const Model& model, const Numbers& points,
          const std::vector<size_t>& sizes = {300, 0, 1, 5'000, kRows, 129})
      : engine_(engine) {
    for (const size_t rows : sizes) Add(model, points, rows);
  }

  void Add(const Model& model, Numbers points, size_t rows, Reduction reduction = Reduction::kSum) {
    const Numbers& kept = points_.emplace_back(std::move(points));
    terms_.push_back({engine_.Add(model),
                      engine_.Upload(Weighted(rows)),
                      {kept.size() / model.kernel().free_count(), kept},
                      {reduction, Yield::kGradient}});
  }

  absl::StatusOr<std::vector<Numbers>> Together(const runtime::Caller& caller = {}) const {
    std::vector<Numbers> all;
    const auto take = [&](const runtime::SumTask& /*term*/, auto sums) {
      for (const runtime::PointSum& sum : sums) all.push_back(sum.parts);
      return absl::OkStatus();
    };
    GW_RETURN_IF_ERROR(runtime::SumEach(engine_.runtime(), caller, terms_, take));
    return all;
  }

  std::vector<Numbers> Alone() const {
    std::vector<Numbers> all;
    for (const runtime::SumTask& term : terms_) {
      for (const auto& sum : Unwrap(runtime::Sum(engine_.runtime(), {}, term))) {
        all.push_back(sum.parts);
      }
    }
    return all;
  }

  // Of a step after the first, which must allocate nothing and keep every bit.
  uint64_t Waits() const {
    const auto expected = Alone();
    EXPECT_EQ(Unwrap(Together()), expected);
    const emulator::Counts before = EmulatedCounts();
    EXPECT_EQ(Unwrap(Together()), expected);
    EXPECT_EQ(EmulatedCounts().allocations, before.allocations);
    return EmulatedCounts().waits - before.waits;
  }

 private:
  Engine& engine_;
  std::deque<Numbers> points_;
  std::vector<runtime::SumTask> terms_;
};

// So many values, of which no two are alike.
Numbers Ramp(size_t count) {
  Numbers values(count);
  for (size_t k = 0; k < count; ++k) values[k] = 1 + 0.01 * k;
  return values;
}

TEST(Passes, ShardsKeepTheirBitsWhetherAllOrSomeOrNoneAreResident) {
  const Expr a = Parameter("a"), b = Parameter("b"), x = Column("x");
  const Model part_factorised =
      Scalar(NormSqr(a * Exp(x) + b * Cos(x) + a * b * Tanh(x)) + Sin(a * x));
  ASSERT_TRUE(
      compiler::Lower(part_factorised.kernel(), {Reduction::kSum, Yield::kGradient}).factorised());
  for (const uint64_t room : {0, 600'000, 9 << 20}) {
    for (const Model& model : {Fractions(2), part_factorised}) {
      Engine engine = WithRoomFor(room);
      const Request shards(engine, model, {1, 2, 3, 0.5});
      const auto together = Unwrap(shards.Together());  // First, while the buffers are small.
      EXPECT_EQ(together, shards.Alone()) << room;
      EXPECT_EQ(engine.runtime().stored_columns.bytes() > 0, room > 0);
    }
  }
}

TEST(Passes, ShardsKeepTheirBitsAtManyPoints) {
  Engine engine = WithRoomFor(9 << 20);
  const Request shards(engine, Fractions(2), Ramp(2 * 70), {3, 400, 130});
  const auto together = Unwrap(shards.Together());
  EXPECT_EQ(together, shards.Alone());
}

TEST(Passes, ShardsThatOutgrowTheBudgetTogetherDoNotFillAGpu) {
  Engine engine = WithRoomFor(9 << 20);
  std::vector<size_t> sizes(10);
  std::iota(sizes.begin(), sizes.end(), 32'000);
  const Request shards(engine, Fractions(2), {2, 3}, sizes);
  const auto together = Unwrap(shards.Together());
  EXPECT_EQ(together, shards.Alone());
}

TEST(Passes, TermsThatOutgrowTheBudgetTogetherDoNotEvictEachOther) {
  Engine probe = WithRoomFor(9 << 20);
  ASSERT_TRUE(Request(probe, Fractions(2), {2, 3}, {100}).Together().ok());
  Engine engine = WithRoomFor(probe.runtime().stored_columns.bytes() * 3 / 2);
  std::vector<size_t> sizes(64, 100);
  sizes.push_back(101);
  const Request step(engine, Fractions(2), {2, 3}, sizes);
  EXPECT_GT(step.Waits(), 1);  // The last passes through.
}

TEST(Passes, StepOverShardsWaitsOnceForEachGpu) {
  Engine engine = WithRoomFor(9 << 20);
  EXPECT_EQ(Request(engine, Fractions(2), {2, 3}).Waits(), 3);
}

TEST(Passes, LikelihoodWhoseNormalisationHasALoopWaitsOnceForEachGpu) {
  Engine engine = WithRoomFor(9 << 20);
  Request step(engine);
  step.Add(Fractions(2), {2, 3}, 1'000, Reduction::kSumOfLogs);
  step.Add(Fractions(2), {2, 3}, kRows);
  EXPECT_EQ(step.Waits(), 3);
}

// The wide one has more sums than its neighbours, and too many uniforms to read across the bus.
TEST(Passes, UnlikeTermsKeepTheirBitsAndShareOneWaitIfTheyAreResident) {
  const Expr a = Parameter("a"), x = Column("x");
  for (const uint64_t room : {0, 9 << 20}) {
    Engine engine = WithRoomFor(room);
    Request step(engine);
    step.Add(Fractions(2), {2, 3}, 100);
    step.Add(Scalar(NormSqr(a * Exp(x) + Sin(a) * Cos(x))), {2}, 200);  // It has no loop.
    step.Add(Fractions(40), Ramp(40), 700);
    step.Add(Fractions(2), Ramp(2 * 7), 3);
    step.Add(Fractions(2), {1, 4}, 0);
    step.Add(Fractions(2), {1, 4}, 300, Reduction::kSumOfLogs);
    EXPECT_EQ(step.Waits() == 1, room > 0);
  }
}

TEST(Passes, ManyPointsCanBeStoppedAfterTheirFirstLaunch) {
  const SlowClock clock(10);
  Engine engine = WithRoomFor(9 << 20);
  const Request request(engine, Fractions(2), Ramp(2 * 200), {1});
  ASSERT_TRUE(request.Together().ok());
  const uint64_t before = EmulatedCounts().launches;
  runtime::Caller caller;
  caller.cancellation = backends::Cancellation([&] { return EmulatedCounts().launches > before; });
  EXPECT_TRUE(absl::IsCancelled(request.Together(caller).status()));
  EXPECT_EQ(EmulatedCounts().launches - before, 2);  // The loop and its reduction.
}

// A point has 70 uniforms, so 64 terms of 64 points have over 2 MiB.
TEST(Passes, TermsShareAWaitUntilTheyTakeTooMuchPinnedMemory) {
  Engine engine = WithRoomFor(9 << 20);
  const Model model = Fractions(70);
  const Sample sample = Sample().Reals("x", {0.5});
  engine.Sum(model, sample, {.yield = Yield::kValue});
  constexpr size_t kWords = 64 * 70;
  const Numbers points = Ramp(64 * kWords);
  for (const auto& [count, waits] : {std::pair(3, 1), std::pair(64, 2)}) {
    std::vector<runtime::SumTask> terms(
        count, {engine.Add(model), engine.Upload(sample), {}, {Reduction::kSum, Yield::kValue}});
    for (int k = 0; k < count; ++k) terms[k].points = {64, {&points[k * kWords], kWords}};
    const auto check = [&](const runtime::SumTask& term, auto sums) {
      const std::span last = term.points[63].free;
      const SumCall call{.yield = Yield::kValue, .points = {{last.begin(), last.end()}}};
      EXPECT_TRUE(Close(sums[63].parts, Engine::Reference().Sum(model, sample, call).parts, 1e-14));
      return absl::OkStatus();
    };
    const uint64_t before = EmulatedCounts().waits;
    EXPECT_EQ(runtime::SumEach(engine.runtime(), {}, terms, check), absl::OkStatus());
    EXPECT_EQ(EmulatedCounts().waits - before, waits);
  }
}

TEST(Passes, BesideAnotherTenantTermsOfASliceAreQueuedOneAtATime) {
  const SlowClock clock(20);
  Engine engine = WithRoomFor(9 << 20);
  Request shards(engine, Fractions(2), {2, 3}, {100, 300, 200});
  shards.Add(Fractions(2), {2, 3}, 400, Reduction::kSumOfLogs);
  const auto expected = shards.Alone();
  const runtime::Caller caller, other{"other"};
  const runtime::Work work(engine.runtime().backend, caller),
      beside(engine.runtime().backend, other);
  ASSERT_TRUE(beside.caller().cancellation.Check().ok());
  const uint64_t before = EmulatedCounts().waits;
  EXPECT_EQ(Unwrap(shards.Together(work.caller())), expected);
  EXPECT_EQ(EmulatedCounts().waits - before, 4);
}

TEST(Passes, AnyOneFailedCallSpoilsNoTerm) {
  Engine engine = WithRoomFor(9 << 20);
  engine.runtime().backend.OnShortage(nullptr);  // Or nothing would be resident for long.
  Request shards(engine, Fractions(2), {2, 3}, {100, 300});
  shards.Add(Fractions(2), {1, 4}, 200, Reduction::kSumOfLogs);
  const auto right = shards.Alone();
  uint64_t nth = 1;
  for (uint64_t failing = 0; EmulatedCounts().calls >= failing; ++nth) {
    engine.runtime().stored_columns.EraseWithPrefix("");
    failing = EmulatedCounts().calls + nth;
    EmulatedFailCall(failing, CUDA_ERROR_OUT_OF_MEMORY);
    const auto sums = shards.Together();
    EmulatedFailCall(0, CUDA_SUCCESS);
    ASSERT_EQ(Unwrap(sums), right) << nth;
  }
  EXPECT_GT(nth, 10);
}

}  // namespace
}  // namespace gradwire::testing
