// Holds, memory accounting, and what a column can feed.

#include "server/runtime/derivation.h"
#include "tests/conformance/engine.h"

namespace gradwire::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using namespace std::chrono_literals;

class Holds : public ::testing::Test {
 protected:
  bool IsHeld() { return Unwrap(store_.Use({}, "id", {})) != nullptr; }
  void Add(const runtime::Hold& hold) { Unwrap(store_.Add({}, {"id"}, hold)); }

  runtime::DatasetStore::Clock::time_point now_;
  int drops_ = 0;
  runtime::DatasetStore store_{
      {100s, 10s, 3, 4000}, [this](const std::string&) { ++drops_; }, [this] { return now_; }};
};

TEST_F(Holds, DatasetGoesWithItsLastHolder) {
  Add({"one"});
  Add({"one"});
  Add({"two"});
  store_.Release({}, "id", "one");
  store_.Release({"another tenant"}, "id", "two");
  EXPECT_TRUE(IsHeld());
  store_.Release({}, "id", "two");
  EXPECT_FALSE(IsHeld());
  EXPECT_EQ(drops_, 1);
}

TEST_F(Holds, UseThatAReleaseOvertookMakesNoHold) {
  store_.Release({}, "id", "early");  // While the dataset is not here.
  Add({"one"});
  Add({"two"});
  store_.Release({}, "id", "one");
  EXPECT_NE(Unwrap(store_.Use({}, "id", {"one"})), nullptr);
  EXPECT_NE(Unwrap(store_.Use({}, "id", {"early"})), nullptr);
  store_.Release({}, "id", "two");
  EXPECT_FALSE(IsHeld());
}

TEST_F(Holds, ReleasedHolderCanAskForTheDatasetAgain) {
  Add({"one", 10s});
  Add({"two"});
  store_.Release({}, "id", "one");
  Unwrap(store_.Reclaim({}, "id", {"one", 10s}));
  store_.Release({}, "id", "two");
  now_ += 9s;
  Unwrap(store_.Use({}, "id", {"one", 10s}));
  now_ += 9s;
  EXPECT_TRUE(IsHeld());
}

TEST_F(Holds, UseRenewsUpToTheServersLongest) {
  Add({"one", 10s});
  now_ += 9s;
  Unwrap(store_.Use({}, "id", {"one", 5000s}));
  now_ += 99s;
  EXPECT_TRUE(IsHeld());
  now_ += 1s;
  store_.DropExpired();
  EXPECT_EQ(store_.size(), 0);
}

TEST_F(Holds, HoldersAndRecordsAreLimitedForEachTenant) {
  for (const char* holder : {"one", "two", "three"}) Add({holder});
  EXPECT_THAT(store_.Use({}, "id", {"four"}).status().ToString(),
              HasSubstr("4 holders, but the limit is 3"));
  absl::Status status;
  for (int k = 0; k < 100 && status.ok(); ++k)
    status = store_.Add({}, {std::to_string(k)}, {"one"}).status();
  EXPECT_THAT(status.ToString(), HasSubstr("the limit is 4000"));
  EXPECT_TRUE(store_.Add({"another tenant"}, {"id"}, {"one"}).ok());
  now_ += 100s;
  Add({"one"});
  EXPECT_EQ(store_.size(), 1);
}

TEST_F(Holds, ParkedUploadGoesWithItsTicketOrItsTime) {
  const auto upload = std::make_shared<int>();
  store_.Park(upload);
  auto ticket = store_.Park(upload);
  EXPECT_EQ(upload.use_count(), 2);
  now_ += 9s;
  store_.DropExpired();
  ticket = store_.Park(store_.Unpark(ticket));
  now_ += 9s;
  store_.DropExpired();
  EXPECT_EQ(upload.use_count(), 2);
  now_ += 1s;
  store_.DropExpired();
  EXPECT_EQ(upload.use_count(), 1);
  EXPECT_EQ(store_.Unpark(ticket), nullptr);
}

TEST(DatasetMemory, FollowsColumnsThatADerivedDatasetShares) {
  Engine engine(Unwrap(Engine::MakeBackend("cpu")));
  runtime::Runtime& server = engine.runtime();
  const Sample sample = Sample().Reals("x", Numbers(1600, 4));
  const std::string source = engine.Upload(sample)->id;
  const std::string derived =
      Unwrap(AddColumns(server, {}, *engine.Upload(sample),
                        engine.Add(Outputs({Sqrt(Column("x"))})), {}, {"holder"}, 0))
          ->id;
  engine.Sum(Scalar(Parameter("a") * Exp(Column("x"))), sample, {.as_written = true});
  EXPECT_GE(server.stored_columns.bytes(), 8 * 1600);

  server.datasets.Release({}, source, "test");
  EXPECT_EQ(server.stored_columns.bytes(), 0);
  EXPECT_EQ(server.dataset_memory.used(), 2 * 8 * 1600);
  server.datasets.Release({}, derived, "holder");
  EXPECT_EQ(server.dataset_memory.used(), 0);
}

class Released : public ::testing::Test {
 protected:
  std::string Reweighted(const std::string& source) {
    const auto dataset = Unwrap(server_.datasets.Use({}, source, {}));
    return Unwrap(Reweight(server_, {}, *dataset, engine_.Add(Outputs({Column("x")})), {}, {"test"},
                           0))
        ->id;
  }
  std::shared_ptr<const runtime::Dataset> Reclaim(const std::string& id, const char* tenant = "") {
    return Unwrap(server_.datasets.Reclaim({tenant}, id, {"test"}));
  }
  void Release(const std::string& id) { server_.datasets.Release({}, id, "test"); }

  Engine engine_{Unwrap(Engine::MakeBackend("cpu"))};
  runtime::Runtime& server_ = engine_.runtime();
  const Sample sample_ = Sample().Reals("x", std::vector<double>(1600, 2));
  const std::string source_ = engine_.Upload(sample_)->id;
};

TEST_F(Released, SourceIsReclaimedWhileItsColumnsLast) {
  const std::string derived = Reweighted(source_);
  Release(source_);
  EXPECT_EQ(Unwrap(server_.datasets.Use({}, source_, {"test"})), nullptr);
  EXPECT_EQ(Reclaim(source_, "another tenant"), nullptr);
  ASSERT_NE(Reclaim(source_), nullptr);
  EXPECT_EQ(Reclaim(source_)->weights, nullptr);
  EXPECT_EQ(Reclaim(source_)->weight_sum, 1600);

  Release(source_);
  engine_.Upload(sample_);
  EXPECT_EQ(server_.dataset_memory.used(), 2 * 8 * 1600);
  Release(source_);
  Release(derived);
  EXPECT_EQ(server_.dataset_memory.used(), 0);
  EXPECT_EQ(Reclaim(source_), nullptr);
}

TEST_F(Released, DatasetWhoseWeightsHaveGoneIsNotReclaimed) {
  const std::string derived = Reweighted(source_);
  auto weights = Reclaim(derived)->weights;
  Release(derived);
  ASSERT_NE(Reclaim(derived), nullptr);
  EXPECT_EQ(Reclaim(derived)->weights, weights);
  Release(derived);
  weights.reset();
  EXPECT_EQ(Reclaim(derived), nullptr);
}

TEST(ReleasedDatasets, OldestRecordsGoFirst) {
  runtime::ReleasedDatasets released;
  for (const char* id : {"one", "two", "one", "three"}) released.Remember({id}, 100, 250);
  EXPECT_EQ(released.Find("two"), nullptr);
  EXPECT_NE(released.Find("one"), nullptr);
  EXPECT_NE(released.Find("three"), nullptr);
}

TEST(DatasetMemory, RefusalSaysWhetherWaitingMayHelp) {
  runtime::MemoryBudget budget({1024});
  runtime::Reservation first(budget.Of("")), second(budget.Of(""));
  ASSERT_TRUE(first.Resize(96, 1).ok());
  EXPECT_TRUE(WaitingMayHelp(second.Resize(48, 1)));
  const absl::Status absurd = second.Resize(uint64_t{1} << 61, 8);
  EXPECT_TRUE(absl::IsResourceExhausted(absurd));
  EXPECT_FALSE(WaitingMayHelp(absurd));
  EXPECT_EQ(budget.used(), 96 * 8);
}

TEST(DatasetMemory, CountsEmptyColumnsAndWidenedCopies) {
  Engine engine(Unwrap(Engine::MakeBackend("reference")));
  const runtime::MemoryBudget& memory = engine.runtime().dataset_memory;
  engine.Sum(Scalar(Column("x")), Sample().Ints("x", std::vector<int64_t>(1600)));
  EXPECT_EQ(memory.used(), 2 * 8 * 1600);
  engine.Upload(Sample().Add("v", ir::Kind::Vector(4096), {}));
  EXPECT_GT(memory.used(), 1 << 20);
}

TEST(Columns, WidenOnlyWhenThatIsExact) {
  const auto sum = [](const Expr& root, const Sample& sample) {
    return Engine::Reference().Sums(Scalar(root), sample, {});
  };
  const Expr x = Column("x");
  EXPECT_THAT(Unwrap(sum(x, Sample().Ints("x", {0, -3, int64_t{1} << 50})))[0].parts,
              ElementsAre(0x1p50 - 3));
  EXPECT_THAT(sum(x, Sample().Ints("x", {INT64_MIN, (int64_t{1} << 53) + 1})).status().ToString(),
              ::testing::ContainsRegex("row 1 of dataset [0-9a-f]{12} holds 9007199254740993"));
  const Expr z = Column("x", ir::Kind::Complex());
  EXPECT_THAT(Unwrap(sum(Sqrt(z), Sample().Reals("x", {-4})))[0].parts, ElementsAre(0, 2));
  EXPECT_THAT(sum(x, Sample().Pairs("x", {1.0})).status().ToString(),
              HasSubstr("\"x\" is complex, but the kernel reads it as real"));
}

}  // namespace
}  // namespace gradwire::testing
