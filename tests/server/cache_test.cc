// The kernel cache and its parts.

#include <thread>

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
  constexpr uint64_t kCap = 2 << 20;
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
  EXPECT_FALSE(Unwrap(kernels.Prepare({"two"}, kernel, {})).cached);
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
