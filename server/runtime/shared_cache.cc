#include "server/runtime/shared_cache.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "gradwire/status_macros.h"

namespace gradwire::runtime {

struct SharedCache::Filled {
  ~Filled() {
    value.reset();
    if (lingering) *lingering -= bytes;
  }

  Any value;
  uint64_t bytes = 0;
  Counter lingering;  // Set if it was evicted while in use.
};

SharedCache::Any SharedCache::Find(const std::string& key) {
  const std::lock_guard lock(mutex_);
  return Touch(key);
}

absl::StatusOr<SharedCache::Found> SharedCache::FindOrMake(
    const Caller& caller, const std::string& key, absl::FunctionRef<absl::StatusOr<Sized>()> make) {
  return FindOr(caller, key, [&]() -> absl::StatusOr<Found> {
    GW_ASSIGN_OR_RETURN(Sized made, make());
    Entries evicted;
    const std::lock_guard lock(mutex_);
    Account& account = accounts_[caller.tenant];
    const bool kept = Claim(account, made.bytes, Clock::time_point::max(), evicted);
    if (kept) Insert({key, &account, made.value, made.bytes, nullptr});
    return Found{std::move(made.value), kept};
  });
}

absl::StatusOr<SharedCache::Any> SharedCache::FindOrFill(
    const Caller& caller, const std::string& key, uint64_t bytes,
    absl::FunctionRef<absl::StatusOr<Any>()> fill, Clock::time_point spare_since) {
  if (bytes > capacity_) return nullptr;
  const auto make = [&]() -> absl::StatusOr<Found> {
    Entries evicted;
    Lock lock(mutex_);
    Account& account = accounts_[caller.tenant];
    if (!Claim(account, bytes, spare_since, evicted)) return Found{nullptr, false};
    lock.unlock();
    absl::Cleanup give_back = [&] {
      const std::lock_guard relock(mutex_);
      account.bytes -= bytes;
    };
    evicted.clear();

    const auto filled = std::make_shared<Filled>();
    GW_ASSIGN_OR_RETURN(filled->value, fill());
    filled->bytes = bytes;
    Any value(filled, filled->value.get());
    const std::lock_guard relock(mutex_);
    Insert({key, &account, value, bytes, filled.get()});
    std::move(give_back).Cancel();
    return Found{std::move(value), true};
  };
  GW_ASSIGN_OR_RETURN(Found found, FindOr(caller, key, make));
  return std::move(found.value);
}

absl::StatusOr<SharedCache::Found> SharedCache::FindOr(
    const Caller& caller, const std::string& key, absl::FunctionRef<absl::StatusOr<Found>()> make) {
  Lock lock(mutex_);
  while (true) {
    if (Any value = Touch(key)) return Found{std::move(value), true};
    const auto flight = flights_.find(key);
    if (flight == flights_.end()) break;
    const Flight outcome = flight->second;
    lock.unlock();
    do {
      GW_RETURN_IF_ERROR(caller.cancellation.Rest());
    } while (outcome.wait_for(backends::kPollInterval) != std::future_status::ready);
    GW_RETURN_IF_ERROR(caller.cancellation.Check());
    if (!absl::IsCancelled(outcome.get().status())) return outcome.get();
    lock.lock();
  }

  std::promise<absl::StatusOr<Found>> promise;
  flights_.emplace(key, promise.get_future());
  lock.unlock();
  absl::StatusOr<Found> outcome;
  try {
    outcome = make();
  } catch (const std::bad_alloc&) {
    outcome = absl::ResourceExhaustedError("the server is out of memory");
  }
  lock.lock();
  flights_.erase(key);
  lock.unlock();
  promise.set_value(outcome);
  return outcome;
}

SharedCache::Any SharedCache::Touch(const std::string& key) {
  const auto found = index_.find(key);
  if (found == index_.end()) return nullptr;
  const Entries::iterator entry = found->second;
  Entries& entries = entry->account->entries;
  entries.splice(entries.begin(), entries, entry);
  entry->used = now_();
  return entry->value;
}

bool SharedCache::Claim(Account& asker, uint64_t bytes, Clock::time_point spare_since,
                        Entries& evicted) {
  const Clock::time_point now = now_();
  const uint64_t room = now < shrunk_until_ ? shrunk_to_ : capacity_;
  if (bytes > room) return false;
  uint64_t wanted = bytes;
  for (auto& [tenant, account] : accounts_) {
    if (now - account.promised_at >= kStaleAfter) account.promised = 0;
    wanted += account.bytes + (&account == &asker ? 0 : account.promised);
  }
  if (wanted > room) {
    const auto victims = ChooseVictims(asker, bytes, wanted - room, spare_since);
    if (!victims) return false;
    for (const auto victim : *victims) Evict(victim, evicted);
  }
  if (Taken() + bytes > room) {
    asker.promised = std::max(asker.promised, bytes);
    asker.promised_at = now;
    return false;
  }
  asker.promised -= std::min(asker.promised, bytes);
  asker.bytes += bytes;
  return true;
}

auto SharedCache::ChooseVictims(const Account& asker, uint64_t bytes, uint64_t shortfall,
                                Clock::time_point spare_since)
    -> std::optional<std::vector<Entries::iterator>> {
  struct Holder {
    Account* account;
    Entries::iterator end;  // Of the entries not yet considered.
    uint64_t bytes;
  };
  std::vector<Holder> holders;
  holders.reserve(accounts_.size());
  for (auto& [tenant, account] : accounts_) {
    holders.push_back({&account, account.entries.end(), account.bytes});
  }

  const Clock::time_point now = now_();
  // The asker's level falls with its stale entries alone. If its others counted too, it could trade
  // them for a neighbour's room, and lose that again as soon as it brought them back.
  uint64_t level = asker.bytes + bytes;
  enum Ground { kNone, kOwn, kLarger, kStale };
  const auto rank = [&](const Holder& holder) -> std::tuple<Ground, uint64_t> {
    if (holder.end == holder.account->entries.begin()) return {kNone, 0};
    const Clock::time_point used = std::prev(holder.end)->used;
    if (holder.account == &asker && used >= spare_since) return {kNone, 0};
    const Clock::duration idle = now - used;
    if (idle >= kStaleAfter) return {kStale, idle.count()};
    if (holder.account == &asker) return {kOwn, 0};
    return {holder.bytes > level ? kLarger : kNone, holder.bytes};
  };

  std::vector<Entries::iterator> victims;
  for (uint64_t freed = 0; freed < shortfall;) {
    Holder& holder = *std::ranges::max_element(holders, {}, rank);
    const Ground ground = std::get<Ground>(rank(holder));
    if (ground == kNone) return std::nullopt;
    const Entries::iterator entry = --holder.end;
    if (ground != kLarger && entry->would_linger()) continue;
    victims.push_back(entry);
    freed += entry->bytes;
    holder.bytes -= entry->bytes;
    if (ground == kStale && holder.account == &asker) level -= entry->bytes;
  }
  return victims;
}

void SharedCache::Insert(Entry entry) {
  entry.used = now_();
  Entries made;
  const Entries::iterator added = made.insert(made.end(), std::move(entry));
  index_[added->key] = added;
  Entries& entries = added->account->entries;
  entries.splice(entries.begin(), made);
}

void SharedCache::Evict(Entries::iterator entry, Entries& evicted) {
  Account& account = *entry->account;
  account.bytes -= entry->bytes;
  if (entry->would_linger()) {
    *account.lingering += entry->bytes;
    entry->filled->lingering = account.lingering;
  }
  index_.erase(entry->key);
  evicted.splice(evicted.end(), account.entries, entry);
}

void SharedCache::EraseWithPrefix(const std::string& prefix) {
  Entries evicted;
  const std::lock_guard lock(mutex_);
  for (auto it = index_.lower_bound(prefix); it != index_.end() && it->first.starts_with(prefix);) {
    Evict((it++)->second, evicted);
  }
}

// The largest holder gives way first. What is in use would free nothing, so it stays.
bool SharedCache::Shrink() {
  Entries evicted;
  const std::lock_guard lock(mutex_);
  uint64_t taken = Taken();
  if (taken == 0) return false;
  const Clock::time_point now = now_();
  shrunk_to_ = std::min(now < shrunk_until_ ? shrunk_to_ : capacity_, taken / 4 * 3);
  shrunk_until_ = now + kStaleAfter;

  std::map<Account*, Entries::iterator> ends;  // Of the entries not yet considered.
  for (auto& [tenant, account] : accounts_) ends[&account] = account.entries.end();
  while (taken > shrunk_to_ && !ends.empty()) {
    auto& [account, end] =
        *std::ranges::max_element(ends, {}, [](const auto& each) { return each.first->bytes; });
    if (end == account->entries.begin()) {
      ends.erase(ends.find(account));
    } else if (std::prev(end)->would_linger()) {
      --end;
    } else {
      taken -= std::prev(end)->bytes;
      Evict(std::prev(end), evicted);
    }
  }
  return !evicted.empty();
}

uint64_t SharedCache::Taken() const {
  uint64_t bytes = 0;
  for (const auto& [tenant, account] : accounts_) bytes += account.bytes + *account.lingering;
  return bytes;
}

uint64_t SharedCache::bytes() const {
  const std::lock_guard lock(mutex_);
  return Taken();
}

uint64_t SharedCache::bytes(const std::string& tenant) const {
  const std::lock_guard lock(mutex_);
  const auto found = accounts_.find(tenant);
  return found == accounts_.end() ? 0 : found->second.bytes + *found->second.lingering;
}

}  // namespace gradwire::runtime
