// Many calls at once on two emulated GPUs of 4 MiB each.

#include <atomic>
#include <barrier>
#include <future>
#include <list>
#include <optional>
#include <thread>

#include "server/backends/cuda/device_memory.h"
#include "server/runtime/work.h"
#include "tests/gpu/emulated.h"

namespace gradwire::testing {
namespace {

using namespace std::chrono_literals;
using namespace backends::cuda;
using emulator::EmulatedCounts;

constexpr int64_t kCallWords = (4 << 20) / 32 / sizeof(double);
constexpr Needs kLarge{.inputs = kCallWords}, kSmall{.partials = kCallWords / 8};

// Stored columns fill the default budget of the first GPU.
class Crowds : public ::testing::Test {
 protected:
  // A call that asks for workspaces on a thread of its own, and keeps them while it lasts.
  class Call {
   public:
    Call(Crowds& test, Needs needs, const std::string& tenant = "", int count = 1)
        : turn_(test.slots_.Of(tenant), outer_) {
      outcome_ = std::async(std::launch::async, [=, this, &test] {
        const backends::Cancellation cancellation(turn_);
        absl::Status status = cancellation.Check();
        status.Update(test.memory_.Lend(needs, count, cancellation, loans_));
        turn_.Release();
        return status;
      });
    }
    ~Call() { Cancel().IgnoreError(); }

    // A call that waits keeps looking whether its caller has gone. One that is served looks twice.
    bool Waits() {
      const int before = looks_;
      while (outcome_.wait_for(1ms) != std::future_status::ready) {
        if (looks_ > before + 2) return true;
      }
      return false;
    }
    bool Served() { return !Waits() && outcome_.get().ok(); }
    absl::Status Cancel() {
      gone_ = true;
      return outcome_.get();
    }

   private:
    std::atomic<bool> gone_ = false;
    std::atomic<int> looks_ = 0;
    const backends::Cancellation outer_{[this] { return ++looks_, gone_.load(); }};
    backends::Turn turn_;
    Loans loans_;
    std::shared_future<absl::Status> outcome_;
  };

  Crowds() { EXPECT_EQ(columns_.Reserve((3 << 20) / sizeof(double)), absl::OkStatus()); }

  std::list<Call> Serve(int count, Needs needs) {
    std::list<Call> calls;
    for (int k = 0; k < count; ++k) EXPECT_TRUE(calls.emplace_back(*this, needs).Served());
    return calls;
  }

  bool GpuHasRoomFor(int64_t words) {
    return Unwrap(memory_.gpu().FreeBytes()) >= words * sizeof(double);
  }

  const std::unique_ptr<Driver> driver_ = Unwrap(Driver::Load());
  DeviceMemory memory_{OpenFirstGpu(*driver_), 4};
  Buffer columns_{memory_.gpu()};
  backends::Slots slots_{1};  // So all stops if a call keeps its slot while it waits.
};

TEST_F(Crowds, ACallWaitsUntilAnotherEndsAndTakesOverItsMemory) {
  auto running = Serve(4, kLarge);
  const uint64_t allocations = EmulatedCounts().allocations;
  Call next(*this, kLarge);
  EXPECT_TRUE(next.Waits());
  running.pop_front();
  EXPECT_TRUE(next.Served());
  EXPECT_EQ(EmulatedCounts().allocations, allocations);
}

TEST_F(Crowds, NoCallOvertakesOneThatNeedsMoreUntilThatIsCancelled) {
  const auto running = Serve(3, kLarge);
  Call greater(*this, {.inputs = kCallWords, .scratch = kCallWords});
  ASSERT_TRUE(greater.Waits());
  Call lesser(*this, kLarge);
  EXPECT_TRUE(lesser.Waits());
  EXPECT_TRUE(absl::IsCancelled(greater.Cancel()));
  EXPECT_TRUE(lesser.Served());
}

TEST_F(Crowds, StepsHaveALineOfTheirOwn) {
  const auto running = Serve(4, kLarge);
  Call large(*this, kLarge);
  ASSERT_TRUE(large.Waits());
  const auto steps = Serve(8, kSmall);
  Call step(*this, kSmall);
  EXPECT_TRUE(step.Waits());
  EXPECT_TRUE(Call(*this, {}).Served());
}

TEST_F(Crowds, OnlyATenantsFirstCallGoesAheadOfAnothers) {
  const auto running = Serve(4, kLarge);
  Call own(*this, kLarge);
  ASSERT_TRUE(own.Waits());
  std::optional<Call> first(std::in_place, *this, kLarge, "other");
  EXPECT_TRUE(first->Served());
  Call second(*this, kLarge, "other");
  EXPECT_TRUE(second.Waits());
  first.reset();
  EXPECT_TRUE(second.Served());
  EXPECT_TRUE(own.Waits());
}

TEST_F(Crowds, ACallThatNeedsTwoWaitsForBoth) {
  auto running = Serve(3, kLarge);
  Call pair(*this, kLarge, "", 2);
  EXPECT_TRUE(pair.Waits());
  running.pop_front();
  EXPECT_TRUE(pair.Served());
}

TEST_F(Crowds, ALoneCallMayTakeMoreThanTheCapAndKeepItForItsNextStep) {
  const Needs huge{.scratch = 6 * kCallWords};
  Serve(1, huge);
  const uint64_t allocations = EmulatedCounts().allocations;
  Serve(1, huge);
  EXPECT_EQ(EmulatedCounts().allocations, allocations);
}

TEST_F(Crowds, WhatEarlierCallsLeftInOtherBuffersCountsToo) {
  for (const Needs needs : {kLarge, {.stored = kCallWords}, {.out = kCallWords}}) {
    for (const int count : {1, 4, 2}) {
      std::list<Call> calls;
      for (int k = 0; k < count; ++k) calls.emplace_back(*this, needs).Waits();
      EXPECT_TRUE(GpuHasRoomFor(4 * kCallWords));
    }
    EXPECT_TRUE(GpuHasRoomFor(4 * kCallWords));
  }
}

TEST_F(Crowds, AnIdleWorkspaceIsFreedIfItWouldGrowPastTheCap) {
  Serve(1, {.inputs = 2 * kCallWords, .stored = 2 * kCallWords});
  const auto running = Serve(1, {.out = kCallWords});
  EXPECT_TRUE(GpuHasRoomFor(4 * kCallWords));
}

TEST_F(Crowds, WhatATenantTookPastTheCapIsFreedAfterItsCall) {
  const auto running = Serve(4, kLarge);
  EXPECT_TRUE(Call(*this, kLarge, "other").Served());
  EXPECT_TRUE(GpuHasRoomFor(4 * kCallWords));
}

TEST_F(Crowds, ARefusedCallLeavesItsRoomToOthers) {
  {
    Call too_large(*this, {.inputs = 9 * kCallWords});
    ASSERT_FALSE(too_large.Waits());
    EXPECT_TRUE(absl::IsResourceExhausted(too_large.Cancel()));
  }
  Serve(4, kLarge);
}

// They meet wherever they look for a cancellation, and so all hold a workspace at once.
TEST(Steps, AsManyAtOnceAsTheServerHasSlotsAllocateNothing) {
  constexpr int kSlots = 2 * 4;
  Engine engine = WithRoomFor(4 << 20);
  const Numbers point = {2, 3};
  const runtime::SumTask term{engine.Add(Fractions(2)),
                              engine.Upload(Weighted(100)),
                              {1, point},
                              {Reduction::kSum, Yield::kGradient}};
  const Numbers alone = Unwrap(runtime::Sum(engine.runtime(), {}, term))[0].parts;

  const auto allocations_of_a_round = [&] {
    const uint64_t before = EmulatedCounts().allocations;
    std::barrier together(kSlots);
    std::list<std::jthread> calls;
    for (int k = 0; k < kSlots; ++k) {
      calls.emplace_back([&] {
        runtime::Caller caller;
        caller.cancellation =
            backends::Cancellation([&] { return together.arrive_and_wait(), false; });
        EXPECT_EQ(Unwrap(runtime::Sum(engine.runtime(), caller, term))[0].parts, alone);
      });
    }
    calls.clear();
    return EmulatedCounts().allocations - before;
  };
  EXPECT_GT(allocations_of_a_round(), 0);
  EXPECT_EQ(allocations_of_a_round(), 0);
}

TEST_F(Crowds, CallsThatOutgrowAGpuTogetherTakeTurnsAndKeepTheirBits) {
  Engine engine(Unwrap(Engine::MakeBackend("cuda_emulated")), {.stored_column_bytes = 0});
  const Numbers point = {2, 3};
  std::vector<runtime::SumTask> terms;
  std::vector<runtime::PointSum> alone;
  for (const size_t rows : {33'000, 4'000, 100}) {
    for (const bool moments : {false, true}) {
      terms.push_back({.kernel = engine.Add(Fractions(2)),
                       .dataset = engine.Upload(Weighted(rows)),
                       .points = {1, point},
                       .use = {Reduction::kSum, Yield::kGradient},
                       .moments = moments});
      alone.push_back(Unwrap(runtime::Sum(engine.runtime(), {}, terms.back()))[0]);
    }
  }
  std::list<std::jthread> calls;
  for (size_t k = 0; k < 4 * terms.size(); ++k) {
    calls.emplace_back([&, which = k % terms.size()] {
      const runtime::Caller caller;
      const runtime::Work work(engine.runtime().backend, caller);
      const auto sums = runtime::Sum(engine.runtime(), work.caller(), terms[which]);
      ASSERT_EQ(sums.status(), absl::OkStatus());
      EXPECT_EQ((*sums)[0].parts, alone[which].parts);
      EXPECT_EQ((*sums)[0].moments, alone[which].moments);
    });
  }
}

}  // namespace
}  // namespace gradwire::testing
