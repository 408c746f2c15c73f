// A cache whose room is shared among tenants.
//
// Room is made first from entries that nobody has used for kStaleAfter. Then it is taken from the
// tenant that holds the most, but only while that is more than the asker would hold. Then it comes
// from the asker's own entries. Each gives up what it used least recently, and if all that would
// not be enough, nothing is evicted. Room thus moves only from larger holders to smaller ones, so
// two tenants cannot evict each other in turn, and one within an even share loses nothing that it
// uses.

#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <functional>
#include <future>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "server/runtime/caller.h"

namespace gradwire::runtime {

// Thread-safe. An evicted value lives on for as long as a caller holds it. Keys must differ between
// tenants, as those of Caller::Key do.
class SharedCache {
 public:
  using Clock = std::chrono::steady_clock;
  using Any = std::shared_ptr<const void>;

  static constexpr std::chrono::seconds kStaleAfter{60};

  struct Sized {
    Any value;
    uint64_t bytes;
  };
  struct Found {
    Any value;
    bool kept;
  };

  explicit SharedCache(uint64_t capacity, std::function<Clock::time_point()> now = Clock::now)
      : capacity_(capacity), now_(std::move(now)) {}

  // Null if `key` is not here.
  Any Find(const std::string& key);

  // Calls `make` unless the value is here or another thread is making it. Those who wait share the
  // maker's failure, but not its cancellation. Failures are not kept, nor is a value with no room.
  absl::StatusOr<Found> FindOrMake(const Caller& caller, const std::string& key,
                                   absl::FunctionRef<absl::StatusOr<Sized>()> make);

  // The same for a large value whose size is known. It counts from before `fill` is called until it
  // is freed, evicted or not, so such values never pass the cap. Null if there is no room.
  // None is taken from the asker's entries that were used at `spare_since` or later.
  absl::StatusOr<Any> FindOrFill(const Caller& caller, const std::string& key, uint64_t bytes,
                                 absl::FunctionRef<absl::StatusOr<Any>()> fill,
                                 Clock::time_point spare_since);

  void EraseWithPrefix(const std::string& prefix);

  // For when memory proves scarcer than the capacity says. For the next kStaleAfter, the cache
  // keeps to three quarters of what it holds now. Returns whether that freed anything at once.
  bool Shrink();

  uint64_t capacity() const { return capacity_; }
  uint64_t bytes() const;
  uint64_t bytes(const std::string& tenant) const;

 private:
  struct Account;
  struct Filled;
  struct Entry {
    std::string key;
    Account* account;
    Any value;
    uint64_t bytes;
    Filled* filled;  // What owns the value, if it was filled.
    Clock::time_point used;

    // Whether its memory would stay taken for a while if it were evicted.
    bool would_linger() const { return filled != nullptr && value.use_count() > 1; }
  };
  // Evicted entries move to a list that outlives the lock, since freeing one can be slow.
  using Entries = std::list<Entry>;
  using Counter = std::shared_ptr<std::atomic<uint64_t>>;

  struct Account {
    Entries entries;     // The most recently used first.
    uint64_t bytes = 0;  // Of those, and of values being filled.
    Counter lingering = std::make_shared<std::atomic<uint64_t>>(0);  // Evicted, and not yet freed.
    // Room that it has won, and that is kept for it until what lingers there is freed.
    uint64_t promised = 0;
    Clock::time_point promised_at;
  };

  using Lock = std::unique_lock<std::mutex>;
  using Flight = std::shared_future<absl::StatusOr<Found>>;

  absl::StatusOr<Found> FindOr(const Caller& caller, const std::string& key,
                               absl::FunctionRef<absl::StatusOr<Found>()> make);
  Any Touch(const std::string& key);
  // Adds `bytes` to the account if it can.
  bool Claim(Account& asker, uint64_t bytes, Clock::time_point spare_since, Entries& evicted);
  std::optional<std::vector<Entries::iterator>> ChooseVictims(const Account& asker, uint64_t bytes,
                                                              uint64_t shortfall,
                                                              Clock::time_point spare_since);
  void Insert(Entry entry);
  void Evict(Entries::iterator entry, Entries& evicted);
  uint64_t Taken() const;

  const uint64_t capacity_;
  const std::function<Clock::time_point()> now_;
  mutable std::mutex mutex_;
  uint64_t shrunk_to_ = 0;  // In place of the capacity, until the time below.
  Clock::time_point shrunk_until_ = Clock::time_point::min();
  std::map<std::string, Account> accounts_;
  std::map<std::string, Entries::iterator> index_;
  std::map<std::string, Flight> flights_;
};

}  // namespace gradwire::runtime
