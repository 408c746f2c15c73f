// A cache folder that is private, shared among tenants, full, read-only or gone.

#include <fcntl.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>

#include "tests/conformance/engine.h"
#include "tests/server/temporary_folder.h"

namespace {

enum class Fault { kNone, kFull, kReadOnly };
std::atomic<Fault> fault = Fault::kNone;

}  // namespace

// The linker sends the server's calls of mkostemp here, since mode bits do not stop root.
// NOLINTBEGIN(bugprone-reserved-identifier)
extern "C" int __real_mkostemp(char* pattern, int flags);
extern "C" int __wrap_mkostemp(char* pattern, int flags) {
  if (fault == Fault::kReadOnly) {
    errno = EROFS;
    return -1;
  }
  const int file = __real_mkostemp(pattern, flags);
  if (fault != Fault::kFull || file < 0) return file;
  close(file);
  return open("/dev/full", O_WRONLY | flags);
}
// NOLINTEND(bugprone-reserved-identifier)

namespace gradwire::testing {
namespace {

namespace fs = std::filesystem;
using runtime::DiskCache;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

class CacheFolder : public ::testing::Test {
 protected:
  ~CacheFolder() override { fault = Fault::kNone; }

  Engine Start() const {
    return Engine(Unwrap(Engine::MakeBackend("cpu")), {.cache = {.folder = path_}});
  }

  // Returns the server's compiles so far.
  static uint64_t Use(Engine& engine, double slope) {
    const Model model = Scalar(Parameter("a", 2) * Column("x") * slope);
    EXPECT_THAT(engine.Sum(model, Sample().Reals("x", {5}), {.as_written = true}).parts,
                ElementsAre(10 * slope, 5 * slope));
    return engine.runtime().totals().compiles;
  }

  std::vector<fs::path> Files() const { return {fs::directory_iterator(path_), {}}; }

  const TemporaryFolder parent_;
  const fs::path path_ = parent_.path() / "below" / "cache";
};

TEST_F(CacheFolder, IsPrivateAndComesBackIfDeleted) {
  Engine engine = Start();
  for (const double slope : {3, 7}) {
    Use(engine, slope);
    EXPECT_EQ(fs::status(path_).permissions(), fs::perms::owner_all);
    ASSERT_EQ(Files().size(), 1);
    EXPECT_EQ(fs::status(Files()[0]).permissions(), fs::perms::owner_read | fs::perms::owner_write);
    fs::remove_all(path_);
  }
}

TEST_F(CacheFolder, IsClosedToOthersOnlyIfItHoldsNothingElse) {
  const auto open_to_others = [&] {
    fs::permissions(parent_.path(), fs::perms::others_read, fs::perm_options::add);
    return DiskCache::Open(parent_.path(), 1000).status();
  };
  EXPECT_TRUE(open_to_others().ok());
  EXPECT_EQ(fs::status(parent_.path()).permissions(), fs::perms::owner_all);
  parent_.Write("thesis.tex", "");
  EXPECT_THAT(open_to_others().ToString(), HasSubstr("open to other users"));
}

TEST_F(CacheFolder, EntryThatOthersCanWriteIsNotRun) {
  Engine first = Start();
  Use(first, 3);
  fs::permissions(Files()[0], fs::perms::others_write, fs::perm_options::add);
  Engine second = Start();
  EXPECT_EQ(Use(second, 3), 1);
}

TEST_F(CacheFolder, FullOrReadOnlyCostsOnlySpeed) {
  Engine first = Start();
  Use(first, 3);
  for (const auto& [kind, error] :
       {std::pair(Fault::kFull, "No space"), {Fault::kReadOnly, "Read-only"}}) {
    fault = kind;
    EXPECT_THAT(
        Unwrap(DiskCache::Open(path_, 1 << 20))->Insert(std::string(64, 'a'), "code").ToString(),
        HasSubstr(error));
    Engine engine = Start();
    EXPECT_EQ(Use(engine, 3), 0);
    EXPECT_EQ(Use(engine, 7), 1);
    EXPECT_EQ(Use(engine, 7), 1);
    EXPECT_EQ(Files().size(), 1) << "nothing is left half written";
  }
}

TEST_F(CacheFolder, FileInItsPlaceCostsOnlySpeed) {
  Engine running = Start();
  fs::remove(path_);
  parent_.Write("below/cache", "");
  EXPECT_EQ(Use(running, 3), 1);
  Engine started = Start();
  EXPECT_EQ(Use(started, 3), 1);
  EXPECT_EQ(started.runtime().totals().cache_disk_capacity, 0);
}

TEST_F(CacheFolder, OwnerOfTheMostLosesEntriesFirst) {
  const auto cache = Unwrap(DiskCache::Open(path_, 4500));
  const std::string code(1000, 'c'), modest(64, 'a'), greedy(DiskCache::kOwnerDigits, 'b');
  ASSERT_TRUE(cache->Insert(modest, code).ok());
  for (const char digit : std::string("0123456789")) {
    ASSERT_TRUE(cache->Insert(greedy + std::string(64 - greedy.size(), digit), code).ok());
  }
  EXPECT_EQ(cache->Find(modest), code);
  EXPECT_EQ(4 * cache->bytes(greedy), 3 * cache->bytes());
}

}  // namespace
}  // namespace gradwire::testing
