#include "server/runtime/dataset_store.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/hash/hash.h"
#include "gradwire/status_macros.h"

namespace gradwire::runtime {
namespace {

constexpr uint64_t kHoldBytes = 320;
constexpr uint64_t kReleasedShare = 16;  // Their records get this fraction more.

uint64_t RecordBytes(const Dataset& dataset) {
  uint64_t bytes = 512;
  for (const auto& [name, column] : dataset.columns) bytes += 96 + name.size();
  return bytes;
}

}  // namespace

// Holds the lock, with every hold whose time is up already ended. What was dropped goes after it.
class DatasetStore::Locked {
 public:
  explicit Locked(DatasetStore& store) : store_(store), lock_(store.mutex_) {
    const Clock::time_point now = store.now_();
    while (!store.expiries_.empty() && store.expiries_.begin()->first <= now) {
      const Expiry due = store.expiries_.begin()->second;
      store.EndHold(store.entries_.find(*due.key), *due.holder, dropped);
    }
  }
  ~Locked() {
    lock_.unlock();
    for (const auto& [key, entry] : dropped) store_.on_drop_(key);
  }

  Entries dropped;

 private:
  DatasetStore& store_;
  std::unique_lock<std::mutex> lock_;
};

DatasetStore::DatasetStore(const HoldLimits& limits,
                           std::function<void(const std::string&)> on_drop,
                           std::function<Clock::time_point()> now)
    : limits_(limits), on_drop_(std::move(on_drop)), now_(std::move(now)) {}

absl::Status DatasetStore::CheckNewHold(const Hold& hold) {
  if (hold.holder.empty()) return absl::InvalidArgumentError("a new dataset needs a holder");
  if (hold.holder.size() <= kMostHolderBytes) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat("the holder has ", hold.holder.size(),
                                                 " bytes, but the limit is ", kMostHolderBytes));
}

absl::Status DatasetStore::CheckRoom(const Account& account, uint64_t bytes) const {
  if (account.record_bytes + bytes <= limits_.record_bytes) {
    uint64_t all = bytes;
    for (const auto& [tenant, each] : accounts_) all += each.record_bytes;
    if (all <= 2 * limits_.record_bytes) return absl::OkStatus();
    return Overloaded(absl::StrCat("the records of all datasets and holders fill the limit of ",
                                   2 * limits_.record_bytes,
                                   " bytes (twice --dataset_record_mib)"));
  }
  const std::string message = absl::StrCat(
      "the records of your datasets and holders would take ", account.record_bytes + bytes,
      " bytes, but the limit is ", limits_.record_bytes, " (--dataset_record_mib)");
  return bytes > limits_.record_bytes ? absl::ResourceExhaustedError(message) : Overloaded(message);
}

absl::Status DatasetStore::Renew(Entries::iterator entry, const Hold& hold) {
  const Clock::time_point until =
      now_() + (hold.idle.count() == 0 ? limits_.idle : std::min(hold.idle, limits_.idle));
  auto& holds = entry->second.holds;
  if (const auto known = holds.find(hold.holder); known != holds.end()) {
    auto expiry = expiries_.extract(known->second);
    expiry.key() = until;
    known->second = expiries_.insert(expiries_.end(), std::move(expiry));
    return absl::OkStatus();
  }

  GW_RETURN_IF_ERROR(CheckNewHold(hold));
  if (holds.size() >= limits_.holders) {
    return Overloaded(absl::StrCat("the dataset would have ", holds.size() + 1,
                                   " holders, but the limit is ", limits_.holders,
                                   " (--max_holders)"));
  }
  GW_RETURN_IF_ERROR(CheckRoom(*entry->second.account, kHoldBytes));
  const auto added = holds.try_emplace(hold.holder).first;
  added->second = expiries_.emplace(until, Expiry{&entry->first, &added->first});
  entry->second.account->record_bytes += kHoldBytes;
  return absl::OkStatus();
}

void DatasetStore::EndHold(Entries::iterator entry, const std::string& holder, Entries& dropped) {
  auto& holds = entry->second.holds;
  const auto hold = holds.find(holder);
  if (hold == holds.end()) return;
  expiries_.erase(hold->second);
  holds.erase(hold);
  Account& account = *entry->second.account;
  account.record_bytes -= kHoldBytes;
  if (!holds.empty()) return;
  account.record_bytes -= entry->second.record_bytes;
  --account.datasets;
  const Entry& gone = dropped.insert(entries_.extract(entry)).position->second;
  account.released.Remember(*gone.dataset, gone.record_bytes,
                            limits_.record_bytes / kReleasedShare);
}

absl::StatusOr<std::shared_ptr<const Dataset>> DatasetStore::Add(const Caller& caller,
                                                                 Dataset dataset,
                                                                 const Hold& hold) {
  GW_RETURN_IF_ERROR(CheckNewHold(hold));
  const auto added = std::make_shared<const Dataset>(std::move(dataset));
  const uint64_t bytes = RecordBytes(*added);
  const std::string key = caller.Key(added->id);
  const Locked locked(*this);
  auto entry = entries_.find(key);
  if (entry == entries_.end()) {
    Account& account = accounts_[caller.tenant];
    GW_RETURN_IF_ERROR(CheckRoom(account, bytes + kHoldBytes));
    entry = entries_.emplace(key, Entry{added, &account, bytes}).first;
    account.record_bytes += bytes;
    ++account.datasets;
  }
  GW_RETURN_IF_ERROR(Renew(entry, hold));
  return entry->second.dataset;
}

absl::StatusOr<std::shared_ptr<const Dataset>> DatasetStore::Use(const Caller& caller,
                                                                 const std::string& id,
                                                                 const Hold& hold) {
  const std::string key = caller.Key(id);
  const Locked locked(*this);
  const auto entry = entries_.find(key);
  if (entry == entries_.end()) return nullptr;
  if (entry->second.holds.contains(hold.holder) ||
      (!hold.holder.empty() &&
       !absl::c_linear_search(entry->second.account->ended_holds, absl::HashOf(id, hold.holder)))) {
    GW_RETURN_IF_ERROR(Renew(entry, hold));
  }
  return entry->second.dataset;
}

absl::StatusOr<std::shared_ptr<const Dataset>> DatasetStore::Reclaim(const Caller& caller,
                                                                     const std::string& id,
                                                                     const Hold& hold) {
  std::shared_ptr<const WeakDataset> released;
  {
    const Locked locked(*this);
    if (const auto entry = entries_.find(caller.Key(id)); entry != entries_.end()) {
      if (!hold.holder.empty()) GW_RETURN_IF_ERROR(Renew(entry, hold));
      return entry->second.dataset;
    }
    released = accounts_[caller.tenant].released.Find(id);
  }
  std::optional<Dataset> whole = released == nullptr ? std::nullopt : released->Lock();
  if (!whole) return nullptr;
  return Add(caller, *std::move(whole), hold);
}

void DatasetStore::Prolong(const Caller& caller, const std::string& id, const Hold& hold) {
  const std::string key = caller.Key(id);
  const Locked locked(*this);
  const auto entry = entries_.find(key);
  if (entry == entries_.end() || !entry->second.holds.contains(hold.holder)) return;
  Renew(entry, hold).IgnoreError();  // Only a new hold can be refused.
}

void DatasetStore::Release(const Caller& caller, const std::string& id, const std::string& holder) {
  const std::string key = caller.Key(id);
  Locked locked(*this);
  Account& account = accounts_[caller.tenant];
  account.ended_holds[account.releases++ % account.ended_holds.size()] = absl::HashOf(id, holder);
  const auto entry = entries_.find(key);
  if (entry != entries_.end()) EndHold(entry, holder, locked.dropped);
}

DatasetStore::Ticket DatasetStore::Park(std::shared_ptr<void> upload) {
  auto ticket = std::make_shared<std::shared_ptr<void>>(std::move(upload));
  const std::lock_guard lock(mutex_);
  parked_.emplace(ticket, now_() + limits_.upload_idle);
  return ticket;
}

std::shared_ptr<void> DatasetStore::Unpark(const Ticket& ticket) {
  const std::lock_guard lock(mutex_);
  parked_.erase(ticket);
  return std::move(*ticket);
}

void DatasetStore::DropExpired() {
  std::vector<std::shared_ptr<void>> stalled;
  const Locked locked(*this);
  const Clock::time_point now = now_();
  std::erase_if(parked_, [&](const auto& parked) {
    if (parked.second > now) return parked.first.expired();
    if (const Ticket ticket = parked.first.lock()) stalled.push_back(std::move(*ticket));
    return true;
  });
}

size_t DatasetStore::size() const {
  const std::lock_guard lock(mutex_);
  return entries_.size();
}

size_t DatasetStore::size(const std::string& tenant) const {
  const std::lock_guard lock(mutex_);
  const auto found = accounts_.find(tenant);
  return found == accounts_.end() ? 0 : found->second.datasets;
}

}  // namespace gradwire::runtime
