// The limits on a compile, and stopping one.

#include <sys/resource.h>
#include <unistd.h>

#include <thread>

#include "server/compiler/checkpoint.h"
#include "server/overload.h"
#include "tests/conformance/engine.h"
#include "tests/server/temporary_folder.h"

namespace gradwire::testing {
namespace {

using ::testing::HasSubstr;
using namespace std::chrono_literals;

[[noreturn]] void Endless() {
  while (true) {
    compiler::Checkpoint();
    std::this_thread::sleep_for(1ms);
  }
}

Model Chain(int length) {
  Expr value = Column("x");
  for (int k = 0; k < length; ++k) value = Sin(value * Parameter("a", 1));
  return Scalar(value);
}

TEST(Compilation, LoweringStopsWhenTheCallerGoes) {
  backends::Slots slots(1);
  runtime::CompileMemory memory(0);
  std::atomic<bool> started = false;
  runtime::Usage usage;
  const runtime::Caller caller{"", backends::Cancellation([&] { return started.load(); }), &usage};
  const absl::Status status = runtime::Compilation(slots, memory, {}, caller).Run([&] {
    started = true;
    Endless();
  });
  EXPECT_TRUE(absl::IsCancelled(status));
  EXPECT_GE(usage.compiling, backends::kPollInterval);
  EXPECT_EQ(slots.Of("").threads(), 0);
}

TEST(Compilation, LoweringIsUnderTheTimeLimit) {
  backends::Slots slots(1);
  runtime::CompileMemory memory(0);
  EXPECT_THAT(
      runtime::Compilation(slots, memory, {.time = 30ms}, {}).Run([] { Endless(); }).ToString(),
      HasSubstr("longer than the limit of 0.03 s"));
}

TEST(Compilation, BothStepsStopInAContainerThatIsNearlyFull) {
  const TemporaryFolder root;
  root.Write("proc/self/cgroup", "0::/\n");
  root.Write("sys/fs/cgroup/memory.oom.group", "1\n");
  root.Write("sys/fs/cgroup/memory.max", "1000\n");
  root.Write("sys/fs/cgroup/memory.stat", "anon 990\n");
  backends::Slots slots(1);
  runtime::CompileMemory memory(0);
  const runtime::CompileLimits limits{.time = 1min, .root = root.path()};
  const absl::Status lowering =
      runtime::Compilation(slots, memory, limits, {}).Run([] { Endless(); });
  EXPECT_THAT(lowering.ToString(), HasSubstr("container"));
  EXPECT_TRUE(WaitingMayHelp(lowering));

  Engine engine(Unwrap(Engine::MakeBackend("cpu")), {.cache = {.compile_limits = limits}});
  const runtime::KnownKernel known = engine.Add(Chain(1));
  const auto job = *Unwrap(engine.runtime().backend.Generate(known.kernel, {})).job;
  {
    const runtime::Caller caller;
    runtime::Compilation lengthy(slots, memory, limits, caller);
    ASSERT_TRUE(lengthy.Start().ok());
    std::this_thread::sleep_for(1100ms);
    const absl::Status compiling = lengthy.Compile(job).status();
    EXPECT_THAT(compiling.ToString(), HasSubstr("container has left"));
    EXPECT_FALSE(WaitingMayHelp(compiling));
  }
  EXPECT_FALSE(engine.runtime().kernels.Prepare({}, known, {}).ok());
  root.Write("sys/fs/cgroup/memory.stat", "anon 500\n");
  EXPECT_EQ(engine.runtime().kernels.Prepare({}, known, {}).status(), absl::OkStatus());
}

TEST(Compilation, LongOneLosesPriorityAndItsCallerDoesNot) {
  const int before = getpriority(PRIO_PROCESS, 0);
  if (before == 19) GTEST_SKIP() << "the priority can fall no further";
  backends::Slots slots(1);
  runtime::CompileMemory memory(0);
  const absl::Status status = runtime::Compilation(slots, memory, {.time = 1min}, {}).Run([&] {
    while (getpriority(PRIO_PROCESS, gettid()) <= before) {
      compiler::Checkpoint();
      std::this_thread::sleep_for(10ms);
    }
  });
  EXPECT_EQ(status, absl::OkStatus());
  EXPECT_EQ(getpriority(PRIO_PROCESS, 0), before);
}

TEST(Compilation, WaitsOnlyForItsOwnTenantsCompiles) {
  backends::Slots slots(1);
  runtime::CompileMemory memory(0);
  const runtime::CompileLimits limits;
  const runtime::Caller large{"large"}, small{"small"};
  const runtime::Caller queued{
      "large", backends::Cancellation([&] { return slots.Of("large").threads() == 2; })};
  runtime::Compilation running(slots, memory, limits, large);
  ASSERT_TRUE(running.Start().ok());
  EXPECT_TRUE(runtime::Compilation(slots, memory, limits, small).Run([] {}).ok());
  EXPECT_TRUE(
      absl::IsCancelled(runtime::Compilation(slots, memory, limits, queued).Run([] { FAIL(); })));
}

TEST(Compilation, BackendsLoweringHasCheckpoints) {
  Engine engine(Unwrap(Engine::MakeBackend("cpu")));
  const runtime::KnownKernel known = engine.Add(Chain(100));
  const auto ending = [&](bool stop, size_t most_nodes) {
    return compiler::RunWithCheckpoints(std::atomic(stop), most_nodes, [&] {
      Unwrap(engine.runtime().backend.Generate(known.kernel, {}));
    });
  };
  EXPECT_EQ(ending(false, 1000), compiler::Ending::kDone);
  EXPECT_EQ(ending(true, 1000), compiler::Ending::kStopped);
  EXPECT_EQ(ending(false, 100), compiler::Ending::kTooLarge);
}

TEST(CompileMemory, YoungerCompilesGiveWayAndTheOldestMayTakeAll) {
  runtime::CompileMemory memory(100 << 20);
  auto older = std::make_unique<runtime::CompileMemory::Claim>(memory);
  runtime::CompileMemory::Claim younger(memory);
  EXPECT_EQ(older->Resize(40 << 20), absl::OkStatus());
  EXPECT_EQ(younger.Resize(60 << 20), absl::OkStatus());
  EXPECT_EQ(older->Resize(100 << 20), absl::OkStatus());
  EXPECT_TRUE(WaitingMayHelp(younger.Resize(60 << 20)));
  const absl::Status never = older->Resize(101 << 20);
  EXPECT_THAT(never.ToString(), HasSubstr("memory limit of 100 MiB"));
  EXPECT_FALSE(WaitingMayHelp(never));
  older.reset();
  EXPECT_EQ(younger.Resize(100 << 20), absl::OkStatus());
}

TEST(Compilation, LoweringThatOutgrowsItsFirstClaimIsRunAgainWithMore) {
  // At 400 bytes a node, a sixteenth of this is too little for 3,000 nodes.
  Engine engine(Unwrap(Engine::MakeBackend("cpu")),
                {.cache = {.compile_limits = {.memory_bytes = 16 << 20}}});
  runtime::KernelCache& kernels = engine.runtime().kernels;
  const runtime::Caller caller;
  runtime::Compilation compilation = kernels.StartCompiling(caller);
  EXPECT_TRUE(Unwrap(kernels.Draft(compilation, engine.Add(Chain(3000)), {})).job.has_value());
}

TEST(Compilation, OptionalWorkIsGivenUpOnlyUnderTheWholeLimit) {
  constexpr uint64_t kBytes = 400 * 1600;  // For 1,600 nodes, of which an attempt may have half.
  const auto is_made = [](size_t nodes) {
    backends::Slots slots(1);
    runtime::CompileMemory memory(kBytes);
    bool made = false;
    const auto work = [&] {
      made = compiler::AttemptWithin(10'000, [&] { compiler::Checkpoint(nodes); });
    };
    EXPECT_TRUE(runtime::Compilation(slots, memory, {.memory_bytes = kBytes}, {}).Run(work).ok());
    return made;
  };
  EXPECT_TRUE(is_made(800));
  EXPECT_FALSE(is_made(801));
}

TEST(Compilation, GraphPastTheMemoryLimitIsRefusedBeforeAnyCompilerRuns) {
  Engine engine(Unwrap(Engine::MakeBackend("cpu")),
                {.cache = {.compile_limits = {.memory_bytes = 1 << 20}}});
  const auto refused = engine.runtime().kernels.Prepare({}, engine.Add(Chain(3000)), {});
  EXPECT_THAT(refused.status().ToString(), HasSubstr("memory limit of 1 MiB"));
  EXPECT_EQ(engine.runtime().totals().compiles, 0);
}

}  // namespace
}  // namespace gradwire::testing
