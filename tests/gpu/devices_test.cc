// The CUDA backend on three emulated GPUs of 4 MiB each, which fail on request.

#include "server/overload.h"
#include "server/runtime/work.h"
#include "tests/gpu/emulated.h"

namespace gradwire::testing {
namespace {

using emulator::EmulatedCounts;
using emulator::EmulatedFailCall;
using ::testing::HasSubstr;

TEST(Devices, ResidentAndStreamedSumsHaveTheSameBits) {
  const Model model = Fractions(2);
  const Sample sample = Weighted(kRows);
  const SumCall call{.points = {{1, 2}, {3, 0.5}}};
  Engine roomy = WithRoomFor(9 << 20);
  Engine cramped = WithRoomFor(1000);
  ASSERT_EQ(roomy.runtime().backend.device().count, 3);

  const auto resident = Unwrap(roomy.Sums(model, sample, call));
  const auto streamed = Unwrap(cramped.Sums(model, sample, call));
  const auto expected = Unwrap(Engine::Reference().Sums(model, sample, call));
  EXPECT_GT(roomy.runtime().stored_columns.bytes(), kRows * 16);
  EXPECT_EQ(cramped.runtime().stored_columns.bytes(), 0);
  for (size_t point = 0; point < 2; ++point) {
    EXPECT_EQ(streamed[point].parts, resident[point].parts);
    EXPECT_TRUE(Close(resident[point].parts, expected[point].parts, 1e-12));
  }
}

// Each event has a column and a weight, and their total is known exactly.
absl::Status CountsEveryEvent(Engine& engine, int64_t rows) {
  Numbers xs(rows);
  for (int64_t row = 0; row < rows; ++row) xs[row] = row;
  const Model model = Scalar(Parameter("a", 1) * Column("x"));
  GW_ASSIGN_OR_RETURN(const auto sums,
                      engine.Sums(model, Sample().Reals("x", xs).Weights(Numbers(rows, 2)),
                                  {.yield = Yield::kValue, .as_written = true}));
  EXPECT_EQ(sums[0].parts[0], rows * (rows - 1.0));
  return absl::OkStatus();
}

TEST(Devices, DatasetTooLargeForOneGpuIsSpreadOverAll) {
  Engine engine = WithRoomFor(9 << 20);
  EXPECT_EQ(CountsEveryEvent(engine, 390'003), absl::OkStatus());
  EXPECT_GT(engine.runtime().stored_columns.bytes(), 390'003 * 16);
}

// A third of each column is just over a MiB, so no other shares its page of two.
TEST(Devices, BudgetIsChargedForWholePages) {
  Engine engine = WithRoomFor(15 << 20);
  EXPECT_EQ(CountsEveryEvent(engine, 400'003), absl::OkStatus());
  EXPECT_GE(engine.runtime().stored_columns.bytes(), 3 * 2 * (2 << 20));
}

TEST(Devices, BootstrapWeightsOnTheHostHaveACapOfTheirOwn) {
  Engine engine(Unwrap(Engine::MakeBackend("cuda_emulated")),
                {.stored_column_bytes = 9 << 20, .host_column_bytes = 20'000});
  const Numbers point = {2, 3};
  runtime::SumTask term{engine.Add(Fractions(2)),
                        engine.Upload(Weighted(1000)),
                        {1, point},
                        {Reduction::kSum, Yield::kValue}};
  for (uint64_t seed = 0; seed < 5; ++seed) {
    term.bootstrap = {seed};
    ASSERT_TRUE(runtime::Sum(engine.runtime(), {}, term).ok());
    EXPECT_GE(engine.runtime().host_columns.bytes(), 8000);
    EXPECT_LE(engine.runtime().host_columns.bytes(), 20'000);
  }
}

TEST(Devices, DatasetTooLargeForAllGpusPassesThrough) {
  Engine engine = WithRoomFor(9 << 20);
  EXPECT_EQ(CountsEveryEvent(engine, 800'003), absl::OkStatus());
}

// Stands for another process, which takes all but so many bytes of the first GPU.
class Neighbour {
 public:
  explicit Neighbour(uint64_t left) {
    EXPECT_EQ(taken_.Reserve((Unwrap(gpu_->FreeBytes()) - left) / sizeof(double)),
              absl::OkStatus());
  }

 private:
  const std::unique_ptr<backends::cuda::Driver> driver_ = Unwrap(backends::cuda::Driver::Load());
  const std::unique_ptr<backends::cuda::Gpu> gpu_ = OpenFirstGpu(*driver_);
  backends::cuda::Buffer taken_{*gpu_};
};

TEST(Devices, EventsPassThroughWithTheSameBitsIfTheBudgetsMemoryIsNotThere) {
  const Sample sample = Weighted(kRows);
  const Numbers alone = WithRoomFor(9 << 20).Sum(Fractions(2), sample).parts;
  Engine engine = WithRoomFor(9 << 20);
  const Neighbour neighbour(200 << 10);
  EXPECT_EQ(engine.Sum(Fractions(2), sample).parts, alone);
  EXPECT_EQ(engine.runtime().stored_columns.bytes(), 0);
  const uint64_t allocations = EmulatedCounts().allocations;
  EXPECT_EQ(engine.Sum(Fractions(2), sample).parts, alone);
  EXPECT_EQ(EmulatedCounts().allocations, allocations);  // It does not try again at every step.
}

TEST(Devices, StoredColumnsGiveWayToAnyCallOnceANeighbourHasTakenTheRest) {
  for (const bool evaluates : {false, true}) {
    Engine engine = WithRoomFor(9 << 20);
    ASSERT_EQ(CountsEveryEvent(engine, 30'000), absl::OkStatus());
    const Neighbour neighbour(0);
    if (evaluates) {
      EXPECT_EQ(
          engine.Evaluate(Scalar(Column("x") * Column("x")), Sample().Reals("x", {3}), false)[0][0],
          9);
    } else {
      EXPECT_EQ(CountsEveryEvent(engine, 31'000), absl::OkStatus());
    }
  }
}

TEST(Devices, TermsWhoseColumnsLeaveNoRoomToSumThemPassThrough) {
  const Numbers point = {2, 2};
  for (const size_t count : {1, 2}) {
    Engine engine = WithRoomFor(9 << 20);
    const runtime::SumTask term{engine.Add(Fractions(2)),
                                engine.Upload(Weighted(30'000)),
                                {1, point},
                                {Reduction::kSum, Yield::kGradient}};
    const Numbers many(2 * 3, 2);  // Whose partial sums need a larger workspace.
    std::vector terms(count, term);
    for (runtime::SumTask& each : terms) each.points = {3, many};
    const Numbers expected = Unwrap(runtime::Sum(engine.runtime(), {}, term))[0].parts;
    const Neighbour neighbour(0);
    const auto check = [&](const runtime::SumTask& /*term*/, auto sums) {
      EXPECT_EQ(sums[2].parts, expected);
      return absl::OkStatus();
    };
    EXPECT_EQ(runtime::SumEach(engine.runtime(), {}, terms, check), absl::OkStatus());
    EXPECT_EQ(engine.runtime().stored_columns.bytes(), 0);
  }
}

TEST(Devices, GpuWithNoRoomForOneChunkRefusesUntilItHasSome) {
  Engine engine = WithRoomFor(9 << 20);
  {
    const Neighbour neighbour(1000);
    const absl::Status refusal = CountsEveryEvent(engine, 30'000);
    EXPECT_TRUE(absl::IsResourceExhausted(refusal) && WaitingMayHelp(refusal)) << refusal;
    EXPECT_THAT(std::string(refusal.message()), HasSubstr("bytes on a GPU"));
  }
  EXPECT_EQ(CountsEveryEvent(engine, 30'000), absl::OkStatus());
}

// Each is too small to spread. Together they fit the budget of three GPUs, but not one GPU.
TEST(Devices, SmallDatasetsAreEvictedBeforeTheyFillTheFirstGpu) {
  Engine engine = WithRoomFor(9 << 20);
  for (int64_t rows = 32'000; rows < 32'010; ++rows) {
    ASSERT_EQ(CountsEveryEvent(engine, rows), absl::OkStatus()) << rows;
  }
}

TEST(Devices, ProductsAddUpOverChunksAndGpus) {
  const Sample sample = Weighted(kRows);
  EXPECT_TRUE(Close(WithRoomFor(0).Sum(Fractions(2), sample, {.moments = true}).moments,
                    MomentsOf(Fractions(2), sample), 1e-12));
}

TEST(Devices, BesideAnotherTenantASumQueuesOneSliceAtATime) {
  const SlowClock clock(2000);
  Engine engine = WithRoomFor(9 << 20);
  const Numbers point = {2, 3};
  const runtime::SumTask term{engine.Add(Fractions(2)),
                              engine.Upload(Weighted(kRows)),
                              {1, point},
                              {Reduction::kSum, Yield::kGradient}};
  const Numbers expected = Unwrap(runtime::Sum(engine.runtime(), {}, term))[0].parts;
  const runtime::Caller caller, other{"other"};
  const auto waits = [&](bool shared) {
    const runtime::Work work(engine.runtime().backend, caller),
        beside(engine.runtime().backend, other);
    EXPECT_TRUE(!shared || beside.caller().cancellation.Check().ok());
    const uint64_t before = EmulatedCounts().waits;
    EXPECT_EQ(Unwrap(runtime::Sum(engine.runtime(), work.caller(), term))[0].parts, expected);
    return EmulatedCounts().waits - before;
  };
  EXPECT_EQ(waits(false), 3);
  EXPECT_GT(waits(true), 3);
}

TEST(Devices, StepAllocatesNothingAndWaitsOnceForEachGpu) {
  Engine engine = WithRoomFor(9 << 20);
  const Sample sample = Weighted(kRows);
  engine.Sum(Fractions(2), sample);
  const emulator::Counts before = EmulatedCounts();
  engine.Sum(Fractions(2), sample, {.points = {{2, 3}}});
  const emulator::Counts after = EmulatedCounts();
  EXPECT_EQ(after.allocations, before.allocations);
  EXPECT_EQ(after.waits - before.waits, 3);
  EXPECT_EQ(after.launches - before.launches, 3 * 2);  // A GPU's chunks share theirs.
}

// Whichever call of the driver fails, the answer is an error or right, and the next is right.
TEST(Devices, AnyOneFailedCallSpoilsNoNumber) {
  const Model model = Fractions(2);
  for (const uint64_t room : {0, 9 << 20}) {
    Engine engine = WithRoomFor(room);
    engine.runtime().backend.OnShortage(nullptr);  // Or nothing would be resident for long.
    const Sample sample = Weighted(300);
    const SumCall call{.moments = true};
    const runtime::PointSum right = engine.Sum(model, sample, call);
    int refusals = 0;
    uint64_t nth = 1;
    for (;; ++nth) {
      engine.runtime().stored_columns.EraseWithPrefix("");
      const uint64_t failing = EmulatedCounts().calls + nth;
      EmulatedFailCall(failing, CUDA_ERROR_OUT_OF_MEMORY);
      auto sums = engine.Sums(model, sample, call);
      const bool reached = EmulatedCounts().calls >= failing;
      EmulatedFailCall(0, CUDA_SUCCESS);
      if (!sums.ok()) {
        ASSERT_TRUE(absl::IsResourceExhausted(sums.status())) << sums.status();
        ++refusals;
        sums = engine.Sums(model, sample, call);
      }
      ASSERT_EQ(Unwrap(sums)[0].parts, right.parts) << nth;
      ASSERT_EQ(Unwrap(sums)[0].moments, right.moments) << nth;
      if (!reached) break;
    }
    EXPECT_GT(nth, 10);
    EXPECT_GT(refusals, 0);  // Only a sum over resident events has another way to go.
    EXPECT_EQ(engine.runtime().backend.Health(), absl::OkStatus());
  }
}

TEST(Devices, AnyErrorOfAWaitFailsHealth) {
  using namespace backends::cuda;
  const auto driver = Unwrap(Driver::Load());
  const auto gpu = OpenFirstGpu(*driver);
  EmulatedFailCall(EmulatedCounts().calls + 1, CUDA_ERROR_INVALID_VALUE);
  EXPECT_TRUE(absl::IsInternal(Buffer(*gpu).Reserve(1)));
  EXPECT_EQ(driver->Health(), absl::OkStatus());
  EmulatedFailCall(EmulatedCounts().calls + 1, CUDA_ERROR_INVALID_VALUE);
  EXPECT_TRUE(absl::IsUnavailable(gpu->Await(nullptr)));
  EXPECT_FALSE(driver->Health().ok());
}

TEST(Devices, PoisonousErrorFailsHealthAndEveryLaterCall) {
  Engine engine = WithRoomFor(9 << 20);
  ASSERT_EQ(CountsEveryEvent(engine, 100), absl::OkStatus());
  EmulatedFailCall(EmulatedCounts().calls + 1, CUDA_ERROR_ILLEGAL_ADDRESS);
  for (int k = 0; k < 2; ++k) EXPECT_TRUE(absl::IsUnavailable(CountsEveryEvent(engine, 100)));
  EXPECT_THAT(std::string(engine.runtime().backend.Health().message()),
              HasSubstr("CUDA_ERROR_ILLEGAL_ADDRESS"));
}

}  // namespace
}  // namespace gradwire::testing
