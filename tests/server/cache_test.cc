// The kernel cache and its parts.

#include <cmath>
#include <set>
#include <thread>

#include "server/backends/cpu/cpu_backend.h"
#include "server/backends/cpu/linker.h"
#include "server/backends/cpu/llvm.h"
#include "server/runtime/compile_process.h"
#include "tests/conformance/engine.h"
#include "tests/server/temporary_folder.h"

namespace gradwire::testing {
namespace {

namespace fs = std::filesystem;
using runtime::DiskCache;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

std::string Key(char digit) { return std::string(64, digit); }

TEST(DiskCache, StaysUnderItsCapAndLeavesOtherFilesAlone) {
  const TemporaryFolder folder;
  folder.Write("notes.code", std::string(5000, 'x'));
  const auto cache = Unwrap(DiskCache::Open(folder.path(), 2500));
  const std::string code(1000, 'c');
  ASSERT_TRUE(cache->Insert(Key('a'), code).ok());
  ASSERT_TRUE(cache->Insert(Key('b'), code).ok());
  EXPECT_EQ(cache->Find(Key('a')), code);
  ASSERT_TRUE(cache->Insert(Key('c'), code).ok());
  EXPECT_EQ(cache->Find(Key('b')), std::nullopt);
  EXPECT_EQ(cache->Find(Key('a')), code);
  EXPECT_LE(cache->bytes(), 2500);
  EXPECT_TRUE(fs::exists(folder.path() / "notes.code"));
}

TEST(DiskCache, FindsEveryFlippedByteAndEveryCut) {
  const TemporaryFolder folder;
  const auto cache = Unwrap(DiskCache::Open(folder.path(), 1 << 20));
  const std::string name = Key('a') + ".code";
  ASSERT_TRUE(cache->Insert(Key('a'), "machine code").ok());
  std::ifstream file(folder.path() / name);
  const std::string whole(std::istreambuf_iterator<char>(file), {});
  for (size_t place = 0; place < whole.size(); ++place) {
    std::string flipped = whole;
    flipped[place] ^= 1;
    for (const std::string& damaged : {flipped, whole.substr(0, place), whole + "\n"}) {
      folder.Write(name, damaged);
      ASSERT_EQ(cache->Find(Key('a')), std::nullopt) << place;
    }
  }
  EXPECT_EQ(cache->damaged_entries(), 3 * whole.size());
  folder.Write(Key('b') + ".code", whole);
  EXPECT_EQ(cache->Find(Key('b')), std::nullopt) << "another key's entry";
  folder.Write(name, whole);
  EXPECT_EQ(cache->Find(Key('a')), "machine code");
}

TEST(DiskCache, RefusesAFolderThatOthersCanWrite) {
  const TemporaryFolder folder;
  fs::permissions(folder.path(), fs::perms::all);
  EXPECT_THAT(DiskCache::Open(folder.path(), 1000).status().ToString(), HasSubstr("another user"));
}

class KernelCache : public ::testing::Test {
 protected:
  Engine Start(const std::string& backend = "cpu") const {
    return Engine(Unwrap(Engine::MakeBackend(backend)), {.cache = {.folder = folder_.path()}});
  }

  static Model Line(const std::string& name, double slope = 3) {
    return Scalar(Parameter(name, 2) * Column("x") * slope);
  }

  // Returns the server's compiles so far.
  uint64_t Use(Engine& engine, const Model& model, double slope = 3) const {
    // Factorised, lines of any slope would share their code.
    EXPECT_THAT(engine.Sum(model, sample_, {.as_written = true}).parts,
                ElementsAre(10 * slope, 5 * slope));
    return engine.runtime().kernels.counts().compiles;
  }

  const TemporaryFolder folder_;
  const Sample sample_ = Sample().Reals("x", {5});
};

TEST_F(KernelCache, SimultaneousRequestsCompileOnce) {
  Engine engine = Start();
  {
    std::vector<std::jthread> threads(8);
    for (std::jthread& thread : threads) thread = std::jthread([&] { Use(engine, Line("a")); });
  }
  EXPECT_EQ(Use(engine, Line("a")), 1);
}

TEST_F(KernelCache, RestartCompilesOnlyWhatIsNewInTextOrTarget) {
  Engine first = Start();
  EXPECT_EQ(Use(first, Line("a")), 1);
  Engine second = Start();
  EXPECT_EQ(Use(second, Line("a")), 0);
  EXPECT_EQ(Use(second, Line("renamed")), 0);
  EXPECT_EQ(Use(second, Line("a", 7), 7), 1);
  Engine narrower = Start("cpu_2_lanes");
  Engine wider = Start("cpu_8_lanes");
  EXPECT_GE(Use(narrower, Line("a")) + Use(wider, Line("a")), 1);
}

TEST_F(KernelCache, DamagedEntryIsRecompiled) {
  Engine first = Start();
  Use(first, Line("a"));
  for (const auto& entry : fs::directory_iterator(folder_.path())) fs::resize_file(entry, 200);
  Engine second = Start();
  EXPECT_EQ(Use(second, Line("a")), 1);
  EXPECT_EQ(second.runtime().kernels.counts().damaged_entries, 1);
}

TEST_F(KernelCache, MemoryStaysUnderItsCap) {
  constexpr uint64_t kCap = 512 << 10;
  Engine engine(Unwrap(Engine::MakeBackend("cpu")), {.cache = {.memory_bytes = kCap}});
  for (int slope = 3; slope < 23; ++slope) Use(engine, Line("a", slope), slope);
  EXPECT_LE(engine.runtime().kernels.counts().memory_bytes, kCap);
  EXPECT_EQ(Use(engine, Line("a", 22), 22), 20);
  EXPECT_EQ(Use(engine, Line("a", 3), 3), 21);
}

TEST_F(KernelCache, TenantsShareNothing) {
  Engine engine = Start();
  runtime::KernelCache& kernels = engine.runtime().kernels;
  const runtime::KnownKernel kernel = Unwrap(kernels.Add({"one"}, Line("a").kernel()));
  EXPECT_FALSE(Unwrap(kernels.Prepare({"one"}, kernel, {})).cached);
  EXPECT_TRUE(Unwrap(kernels.Prepare({"one"}, kernel, {})).cached);
  EXPECT_FALSE(kernels.Find({"two"}, kernel.id).has_value());
  const runtime::KnownKernel renamed = Unwrap(kernels.Add({"two"}, Line("b").kernel()));
  EXPECT_FALSE(kernels.FindPrepared({"two"}, renamed, {}).has_value());
  EXPECT_FALSE(Unwrap(kernels.Prepare({"two"}, kernel, {})).cached);
}

// With no disk, which would spare the compile but not the planning or the memory.
TEST_F(KernelCache, KernelsThatDifferOnlyInNamesShareAProgramAndKeepTheirOwnColumns) {
  Engine engine(Unwrap(Engine::MakeBackend("cpu")));
  const Sample sample = Sample().Reals("x", {1}).Reals("y", {2});
  const auto expect = [&](const char* parameter, const char* column, double value) {
    const Expr stored = Exp(Column(column)), a = Parameter(parameter, 3);
    EXPECT_TRUE(Close(engine.Sum(Scalar(a * stored), sample).parts,
                      {3 * std::exp(value), std::exp(value)}, 1e-15));
    const SumCall logs{Reduction::kSumOfLogs, Yield::kValue};
    EXPECT_TRUE(Close(engine.Sum(Scalar(a + stored), sample, logs).parts,
                      {std::log(3 + std::exp(value))}, 1e-15));
  };
  expect("a", "x", 1);
  const auto before = engine.runtime().kernels.counts();
  expect("b", "y", 2);
  const auto after = engine.runtime().kernels.counts();
  EXPECT_EQ(after.compiles, before.compiles);
  EXPECT_LT(after.memory_bytes, before.memory_bytes + 4000);
}

TEST_F(KernelCache, KernelsThatDifferInMoreThanNamesShareNoProgram) {
  Engine engine(Unwrap(Engine::MakeBackend("cpu")));
  const Expr a = Parameter("a"), b = Parameter("b"), x = Column("x");
  std::set<std::shared_ptr<const backends::Program>> programs;
  for (const Expr& root :
       {a * x - b, a * x - a, a * x + b, a * x - Column("y"), a * x - 1.0, a * x - 2.0,
        a * x - Parameter("b", 0, {.fixed = true}), a * Column("x", ir::Kind::Complex()) - b}) {
    const auto prepared =
        Unwrap(engine.runtime().kernels.Prepare({}, engine.Add(Scalar(root)), {}));
    EXPECT_TRUE(programs.insert(prepared.program).second) << programs.size();
  }
}

// They differ in a constant, as the samples of a simultaneous fit may, and have 100 KiB a program.
TEST_F(KernelCache, ManySmallKernelsStayLoadedBetweenValueAndGradient) {
  Engine engine(Unwrap(Engine::MakeBackend("cpu")),
                {.cache = {.memory_bytes = 64 << 20, .folder = folder_.path()}});
  const auto loads = [&] {
    for (const Yield yield : {Yield::kValue, Yield::kGradient}) {
      for (int k = 2; k < 152; ++k) {
        const Model model = Scalar(Sin((Parameter("a", 1) + k) * Column("x")));
        EXPECT_NEAR(engine.Sum(model, sample_, {.yield = yield}).parts[0], std::sin(5 + 5 * k),
                    1e-15);
      }
    }
    const auto counts = engine.runtime().kernels.counts();
    return counts.compiles + counts.disk_hits;
  };
  EXPECT_EQ(loads(), 300);
  EXPECT_EQ(loads(), 300);
}

TEST_F(KernelCache, CountedCostCompilesNothingAndDependsOnNoState) {
  const Expr x = Column("x");
  const Model model = Scalar(Exp(Parameter("a", 1) * x) + Sin(Parameter("b", 1) * x));
  const auto cost = [&](Engine& engine, Yield yield, uint64_t rows = 1000) {
    return Unwrap(runtime::CountedCost(engine.runtime(), {}, engine.Add(model),
                                       {Reduction::kSumOfLogs, yield}, rows));
  };
  Engine cold = Start();
  const double hessian = cost(cold, Yield::kHessianProduct);
  EXPECT_LT(cost(cold, Yield::kValue), cost(cold, Yield::kGradient));
  EXPECT_LT(cost(cold, Yield::kGradient), hessian);
  EXPECT_GT(cost(cold, Yield::kHessianProduct, 100'000), 50 * hessian);
  EXPECT_EQ(cold.runtime().kernels.counts().compiles, 0);

  Engine warm(Unwrap(backends::MakeCpuBackend({.threads = 3})));
  const SumCall call{Reduction::kSumOfLogs, Yield::kHessianProduct};
  EXPECT_EQ(warm.Sum(model, sample_, call).hessian, cold.Sum(model, sample_, call).hessian);
  EXPECT_EQ(cost(warm, Yield::kHessianProduct), hessian);
  EXPECT_EQ(cost(cold, Yield::kHessianProduct), hessian);
}

TEST_F(KernelCache, DraftThatWasCountedGivesWayToItsProgram) {
  Engine counted = Start(), plain = Start();
  const backends::Use use{Reduction::kSum, Yield::kGradient, /*as_written=*/true};
  Unwrap(runtime::CountedCost(counted.runtime(), {}, counted.Add(Line("a")), use, 1));
  Use(counted, Line("a"));
  Use(plain, Line("a"));
  EXPECT_EQ(counted.runtime().kernels.counts().memory_bytes,
            plain.runtime().kernels.counts().memory_bytes);
}

TEST_F(KernelCache, CountedCostOfAFactorisedSumIsTheSameForAnyRows) {
  Engine engine = Start();
  const auto cost = [&](uint64_t rows) {
    return Unwrap(runtime::CountedCost(engine.runtime(), {}, engine.Add(Line("a")),
                                       {Reduction::kSum, Yield::kGradient}, rows));
  };
  EXPECT_GT(cost(1), 0);
  EXPECT_EQ(cost(1), cost(1'000'000));
}

// Every object has a function of the same name, and one that goes leaves its place to the next.
TEST(Linker, KeepsEachObjectsFunctionsApart) {
  using backends::cpu::LoadedCode;
  const auto linker = Unwrap(backends::cpu::Linker::Make({}));
  const auto load = [&](int number) {
    const std::string text = absl::StrCat(
        "declare i64 @labs(i64) nobuiltin\ndefine i64 @number() {\n  %n = call i64 @labs(i64 -",
        number, ")\n  ret i64 %n\n}\n");
    const auto job = backends::cpu::LlvmJob(backends::cpu::DetectHost(), text);
    return Unwrap(LoadedCode::Load(linker, Unwrap(runtime::CompileInChild(job, {}, {}))));
  };
  const auto run = [](const LoadedCode& code) {
    return std::bit_cast<int64_t (*)()>(Unwrap(code.AddressOf("number")))();
  };
  const LoadedCode first = load(1);
  EXPECT_EQ(run(load(2)), 2);
  EXPECT_FALSE(LoadedCode::Load(linker, "not an object").ok());
  const LoadedCode third = load(3);
  EXPECT_FALSE(third.AddressOf("another").ok());
  EXPECT_EQ(run(third), 3);
  EXPECT_EQ(run(first), 1);
}

TEST_F(KernelCache, ChildProcessFailsAlone) {
  Engine engine = Start();
  const backends::CompileJob job =
      *Unwrap(engine.runtime().backend.Generate(engine.Add(Line("a")).kernel, {})).job;
  const auto outcome = [](const backends::CompileJob& job, const runtime::CompileLimits& limits,
                          bool gone) {
    return CompileInChild(job, limits, backends::Cancellation([=] { return gone; }))
        .status()
        .ToString();
  };
  EXPECT_EQ(outcome(job, {}, false), "OK");
  EXPECT_THAT(outcome(job, {}, true), HasSubstr("CANCELLED"));
  EXPECT_THAT(outcome(job, {.time = {}}, false), HasSubstr("longer than the limit"));

  backends::CompileJob broken = job;
  broken.source += "not LLVM IR";
  EXPECT_THAT(outcome(broken, {}, false), HasSubstr("the compiler failed"));
  EXPECT_THAT(outcome(job, {.memory_bytes = 1 << 20}, false), HasSubstr("memory limit"));
}

}  // namespace
}  // namespace gradwire::testing
