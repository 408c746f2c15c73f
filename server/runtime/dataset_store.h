// The datasets that clients hold. One stays for as long as it has a holder, and is never evicted.

#pragma once

#include <array>
#include <chrono>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "absl/status/statusor.h"
#include "server/runtime/caller.h"
#include "server/runtime/dataset.h"
#include "server/runtime/released_datasets.h"

namespace gradwire::runtime {

struct Hold {
  std::string holder;           // Empty in a use that renews nothing.
  std::chrono::seconds idle{};  // Zero for the longest allowed.
};

struct HoldLimits {
  std::chrono::seconds idle = std::chrono::hours(1);
  std::chrono::seconds upload_idle = std::chrono::minutes(10);
  uint64_t holders = 65'536;  // Of one dataset.
  // For each tenant's lists of datasets, columns and holders. A derived dataset may share all its
  // events, so the memory for events does not bound these. All tenants together get twice as much.
  uint64_t record_bytes = 256 << 20;
};

// Thread-safe. Events are freed outside the lock, so that no tenant's step waits for that.
class DatasetStore {
 public:
  using Clock = std::chrono::steady_clock;

  static constexpr size_t kMostHolderBytes = 128;

  // `on_drop` is given the key (see Caller::Key) of each dataset that goes.
  DatasetStore(const HoldLimits& limits, std::function<void(const std::string&)> on_drop,
               std::function<Clock::time_point()> now = Clock::now);

  // Fails unless `hold` could keep a new dataset.
  static absl::Status CheckNewHold(const Hold& hold);

  // If the id is here already, the dataset that is here gains the holder and is returned.
  absl::StatusOr<std::shared_ptr<const Dataset>> Add(const Caller& caller, Dataset dataset,
                                                     const Hold& hold);

  // Makes or renews the hold, unless it has just been released: a call that its client gave up on
  // can be overtaken by the release. Null if the dataset is not here.
  absl::StatusOr<std::shared_ptr<const Dataset>> Use(const Caller& caller, const std::string& id,
                                                     const Hold& hold);

  // The same for a caller that is about to make the dataset, so it always makes the hold. It also
  // finds a dataset that has been released, if all its events are still here.
  absl::StatusOr<std::shared_ptr<const Dataset>> Reclaim(const Caller& caller,
                                                         const std::string& id, const Hold& hold);

  // Starts the hold's idle time again, if it still stands.
  void Prolong(const Caller& caller, const std::string& id, const Hold& hold);

  void Release(const Caller& caller, const std::string& id, const std::string& holder);

  // Keeps an unfinished upload while its client is awaited. It is destroyed once the ticket is, or
  // after HoldLimits::upload_idle, whichever comes first.
  using Ticket = std::shared_ptr<std::shared_ptr<void>>;
  Ticket Park(std::shared_ptr<void> upload);
  // Null if it has expired.
  std::shared_ptr<void> Unpark(const Ticket& ticket);

  // Ends the holds and the parked uploads whose time is up.
  void DropExpired();

  size_t size() const;
  size_t size(const std::string& tenant) const;
  const HoldLimits& limits() const { return limits_; }

 private:
  struct Account {
    uint64_t datasets = 0, record_bytes = 0;
    ReleasedDatasets released;
    // Hashes of the latest holds to be released, in a ring.
    std::array<size_t, 256> ended_holds{};
    size_t releases = 0;
  };
  struct Entry;
  using Entries = std::map<std::string, Entry>;
  struct Expiry {
    const std::string* key;  // Both point into the entry.
    const std::string* holder;
  };
  using Expiries = std::multimap<Clock::time_point, Expiry>;
  struct Entry {
    std::shared_ptr<const Dataset> dataset;
    Account* account;
    uint64_t record_bytes;
    std::map<std::string, Expiries::iterator> holds;  // By holder.
  };
  class Locked;

  absl::Status CheckRoom(const Account& account, uint64_t bytes) const;
  absl::Status Renew(Entries::iterator entry, const Hold& hold);
  void EndHold(Entries::iterator entry, const std::string& holder, Entries& dropped);

  const HoldLimits limits_;
  const std::function<void(const std::string&)> on_drop_;
  const std::function<Clock::time_point()> now_;
  mutable std::mutex mutex_;
  std::map<std::string, Account> accounts_;
  Entries entries_;
  Expiries expiries_;
  std::map<std::weak_ptr<std::shared_ptr<void>>, Clock::time_point, std::owner_less<>> parked_;
};

}  // namespace gradwire::runtime
