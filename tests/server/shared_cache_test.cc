// What a cache keeps, for one tenant and among several.

#include <atomic>
#include <latch>
#include <thread>

#include "tests/conformance/engine.h"

namespace gradwire::testing {
namespace {

using Cache = runtime::LruCache<int>;

class SharedCache : public ::testing::Test {
 protected:
  // A key's first letter is its tenant.
  static runtime::Caller Owner(const std::string& key) { return {key.substr(0, 1)}; }

  bool Make(const std::string& key, uint64_t bytes) {
    bool kept = false;
    const auto make = [&] { return Cache::Made{std::make_shared<int>(1), bytes}; };
    EXPECT_EQ(*Unwrap(cache_.FindOrMake(Owner(key), key, make, &kept)), 1);
    return kept;
  }

  Cache::Value Fill(const std::string& key, uint64_t bytes) {
    return Unwrap(cache_.FindOrFill(Owner(key), key, bytes, [&] {
      ++fills_;
      return std::make_shared<const int>(1);
    }));
  }

  bool Has(const std::string& key) { return cache_.Find(key) != nullptr; }

  runtime::SharedCache::Clock::time_point now_;
  Cache cache_{100, [this] { return now_; }};
  int fills_ = 0;
};

TEST_F(SharedCache, EvictsTheLeastRecentlyUsedAndKeepsWhatIsInUseAlive) {
  Make("a1", 40);
  Make("a2", 40);
  const Cache::Value held = cache_.Find("a2");
  cache_.Find("a1");
  Make("a3", 40);
  EXPECT_TRUE(Has("a1"));
  EXPECT_FALSE(Has("a2"));
  EXPECT_EQ(*held, 1);
  EXPECT_FALSE(Make("a4", 101));
  EXPECT_EQ(cache_.bytes(), 80);
}

TEST_F(SharedCache, SparesWhatTheAskerHasUsedSinceItBeganButOnlyFromIt) {
  const auto fill_since = [&](const std::string& key, uint64_t bytes, auto began) {
    const auto fill = [] { return std::make_shared<const int>(1); };
    return Unwrap(cache_.FindOrFill(Owner(key), key, bytes, fill, began)) != nullptr;
  };
  Fill("a1", 50);
  const auto began = now_ += std::chrono::seconds(1);
  Fill("a2", 50);
  EXPECT_TRUE(fill_since("a3", 50, began));
  EXPECT_FALSE(Has("a1"));
  EXPECT_FALSE(fill_since("a4", 50, began));
  EXPECT_TRUE(fill_since("b1", 30, began));
  EXPECT_FALSE(Has("a2"));
  now_ += 2 * runtime::SharedCache::kStaleAfter;  // A long request's entries go stale.
  EXPECT_FALSE(fill_since("a4", 60, began));
  EXPECT_TRUE(Has("a3"));
}

TEST_F(SharedCache, ShrinksForAWhileAtTheCostOfTheLargestHoldersIdleEntries) {
  EXPECT_FALSE(cache_.Shrink());
  Fill("b1", 20);
  const Cache::Value held = Fill("a1", 20);
  Fill("a2", 20);
  Fill("a3", 20);
  EXPECT_TRUE(cache_.Shrink());
  EXPECT_TRUE(Has("b1") && Has("a1") && !Has("a2") && Has("a3"));
  EXPECT_EQ(Fill("c1", 61), nullptr);
  while (cache_.Shrink()) EXPECT_GE(cache_.bytes(), 20);
  EXPECT_EQ(cache_.bytes(), 20);
  now_ += runtime::SharedCache::kStaleAfter;
  EXPECT_NE(Fill("c1", 61), nullptr);
}

TEST_F(SharedCache, KeepsNoFailure) {
  const auto make = []() -> absl::StatusOr<Cache::Made> { throw std::bad_alloc(); };
  const auto fill = []() -> absl::StatusOr<Cache::Value> { throw std::bad_alloc(); };
  EXPECT_TRUE(absl::IsResourceExhausted(cache_.FindOrMake({}, "a", make).status()));
  EXPECT_TRUE(absl::IsResourceExhausted(cache_.FindOrFill({}, "a", 50, fill).status()));
  EXPECT_EQ(cache_.bytes(), 0);
  EXPECT_TRUE(Make("a", 1));
}

TEST_F(SharedCache, WaiterTakesOverFromACancelledMaker) {
  std::latch making(1);
  std::atomic<bool> waiting = false;
  const std::jthread maker([&] {
    const auto made = cache_.FindOrMake({}, "a", [&]() -> absl::StatusOr<Cache::Made> {
      making.count_down();
      while (!waiting) std::this_thread::yield();
      return absl::CancelledError("gone");
    });
    EXPECT_TRUE(absl::IsCancelled(made.status()));
  });
  making.wait();
  const runtime::Caller waiter{"", backends::Cancellation([&] { return waiting = true, false; })};
  const auto make = [] { return Cache::Made{std::make_shared<int>(2), 1}; };
  EXPECT_EQ(*Unwrap(cache_.FindOrMake(waiter, "a", make)), 2);
}

TEST_F(SharedCache, FillInProgressCountsAgainstTheCap) {
  Unwrap(cache_.FindOrFill({"a"}, "a1", 60, [&] {
    EXPECT_EQ(Fill("a2", 60), nullptr);
    EXPECT_EQ(Fill("b1", 50), nullptr);
    return std::make_shared<const int>(1);
  }));
  EXPECT_EQ(fills_, 0);
  EXPECT_EQ(cache_.bytes(), 60);
}

TEST_F(SharedCache, FilledValueCountsUntilItIsFreed) {
  Cache::Value held = Fill("a1", 60);
  EXPECT_EQ(Fill("a2", 60), nullptr);
  EXPECT_TRUE(Has("a1")) << "evicting it would have freed nothing";
  cache_.EraseWithPrefix("a");
  EXPECT_EQ(cache_.bytes("a"), 60);
  held.reset();
  EXPECT_EQ(cache_.bytes(), 0);
}

TEST_F(SharedCache, TenantsThatDoNotBothFitSettleDown) {
  using Sizes = std::vector<uint64_t>;
  const std::pair<Sizes, Sizes> cases[] = {
      {{70}, {70}}, {{70}, {40}}, {{40}, {70}}, {{60}, {10, 55}}, {{30, 30}, {50}}};
  for (const auto& [of_a, of_b] : cases) {
    cache_.EraseWithPrefix("");
    int lost = 0;  // To the other tenant.
    for (int round = 0; round < 20; ++round) {
      for (const auto& [tenant, other, sizes] : {std::tuple("a", "b", of_a), {"b", "a", of_b}}) {
        const uint64_t before = cache_.bytes(other);
        for (size_t k = 0; k < sizes.size(); ++k) Fill(tenant + std::to_string(k), sizes[k]);
        lost += cache_.bytes(other) < before ? 1 : 0;
      }
    }
    EXPECT_LE(lost, 1) << of_a[0] << " and " << of_b[0];
  }
}

TEST_F(SharedCache, FloodOfEntriesTakesNothingFromATenantWithinItsShare) {
  for (int k = 0; k < 10; ++k) Make("a" + std::to_string(k), 10);
  ASSERT_TRUE(Make("b1", 45));
  for (int k = 10; k < 100; ++k) ASSERT_TRUE(Make("a" + std::to_string(k), 1 + k % 40));
  EXPECT_TRUE(Has("b1"));
  EXPECT_EQ(cache_.bytes("b"), 45);
}

TEST_F(SharedCache, RoomWonFromAValueInUseIsKeptForTheWinner) {
  Cache::Value held = Fill("a1", 90);
  EXPECT_EQ(Fill("b1", 30), nullptr);
  held.reset();
  EXPECT_EQ(Fill("a1", 90), nullptr);
  EXPECT_NE(Fill("b1", 30), nullptr);
}

TEST_F(SharedCache, StaleEntriesGoToAnyone) {
  Make("a1", 30);
  EXPECT_FALSE(Make("b1", 90));
  now_ += runtime::SharedCache::kStaleAfter;
  EXPECT_TRUE(Make("b1", 90));
}

}  // namespace
}  // namespace gradwire::testing
