#include "server/backends/cuda/workspaces.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "absl/cleanup/cleanup.h"

namespace gradwire::backends::cuda {
namespace {

constexpr std::pair<Buffer Workspace::*, int64_t Needs::*> kLargeBuffers[] = {
    {&Workspace::inputs, &Needs::inputs},   {&Workspace::stored, &Needs::stored},
    {&Workspace::out, &Needs::out},         {&Workspace::partials, &Needs::partials},
    {&Workspace::scratch, &Needs::scratch},
};

// Of the large buffers, once they have grown to `needs`.
int64_t WordsOf(const Workspace& work, const Needs& needs = {}) {
  int64_t words = 0;
  for (const auto& [buffer, need] : kLargeBuffers) {
    words += std::max<int64_t>((work.*buffer).words(), needs.*need);
  }
  return words;
}

}  // namespace

Workspaces::Workspaces(const Gpu& gpu, int64_t capacity_words, size_t most_idle)
    : gpu_(gpu), capacity_(capacity_words), most_idle_(most_idle) {
  idle_.reserve(most_idle);  // So that giving back cannot throw.
}

absl::Status Workspaces::Lend(const Needs& needs, int count, const Cancellation& cancellation,
                              Loans& loans) {
  const Tenant tenant = cancellation.turn() != nullptr ? &cancellation.turn()->queue() : nullptr;
  const size_t first = loans.size();
  loans.reserve(first + count);
  {
    std::unique_lock lock(mutex_);
    GW_RETURN_IF_ERROR(WaitForRoom(count * needs.Total(), tenant, cancellation, lock));
    for (int left = count; left > 0; --left) {
      loans.push_back(Take(needs, capacity_ - lent_words_ - left * needs.Total(), tenant));
    }
    // Under the lock, so that nobody counts on this room before it is there.
    while (!idle_.empty() && lent_words_ + IdleWords() > capacity_) idle_.erase(idle_.begin());
  }
  GW_RETURN_IF_ERROR(cancellation.Check());
  for (const Loan& work : std::span(loans).subspan(first)) {
    GW_RETURN_IF_ERROR(work->stream.Open());
    for (const auto& [buffer, need] : kLargeBuffers) {
      GW_RETURN_IF_ERROR((*work.*buffer).Reserve(needs.*need));
    }
  }
  return absl::OkStatus();
}

absl::Status Workspaces::WaitForRoom(int64_t words, Tenant tenant, const Cancellation& cancellation,
                                     std::unique_lock<std::mutex>& lock) {
  const auto may_go = [&](std::list<Tenant>::iterator place) {
    if (place == line_.begin() && lent_words_ + words <= capacity_) return true;
    return loan_counts_[tenant] == 0 && std::ranges::find(line_, tenant) == place;
  };
  if (words == 0 || may_go(line_.end())) return absl::OkStatus();

  const auto place = line_.insert(line_.end(), tenant);
  const absl::Cleanup leave = [&] {
    if (!lock) lock.lock();
    line_.erase(place);
    changed_.notify_all();
  };
  do {
    lock.unlock();
    GW_RETURN_IF_ERROR(cancellation.Rest());
    lock.lock();
  } while (!changed_.wait_for(lock, kPollInterval, [&] { return may_go(place); }));
  return absl::OkStatus();
}

Workspaces::Loan Workspaces::Take(const Needs& needs, int64_t spare, Tenant tenant) {
  const int64_t most = needs.Total() + std::max<int64_t>(spare, 0);
  // Among equals the latest, whose pinned buffers are likeliest to fit.
  const auto best =
      std::ranges::min_element(idle_.rbegin(), idle_.rend(), {}, [&](const auto& work) {
        const int64_t words = WordsOf(*work, needs);
        return std::tuple(words > most, words - WordsOf(*work), words);
      });
  int& loan_count = loan_counts_[tenant];
  std::unique_ptr<Workspace> work;
  if (best != idle_.rend() && WordsOf(**best, needs) <= most) {
    work = std::move(*best);
    idle_.erase(std::prev(best.base()));
  } else {
    work = std::make_unique<Workspace>(gpu_);
  }
  const int64_t words = WordsOf(*work, needs);
  lent_words_ += words;
  ++loan_count;
  return {work.release(), {this, tenant, words}};
}

void Workspaces::GiveBack::operator()(Workspace* workspace) const {
  std::unique_ptr<Workspace> work(workspace);
  const bool sound = work->Finish().ok();
  std::unique_lock lock(owner->mutex_);
  auto& idle = owner->idle_;
  // One too large for the whole capacity is kept while it is alone, or each step would allocate.
  const int64_t others = owner->lent_words_ - words + owner->IdleWords();
  if (sound && idle.size() < owner->most_idle_ &&
      (others == 0 || others + words <= owner->capacity_)) {
    idle.push_back(std::move(work));
  } else {
    lock.unlock();
    work.reset();
    lock.lock();
  }
  owner->lent_words_ -= words;
  --owner->loan_counts_[tenant];
  owner->changed_.notify_all();
}

bool Workspaces::FreeIdle() {
  const std::lock_guard lock(mutex_);
  const bool any = !idle_.empty();
  idle_.clear();
  return any;
}

int64_t Workspaces::IdleWords() const {
  int64_t words = 0;
  for (const auto& work : idle_) words += WordsOf(*work);
  return words;
}

}  // namespace gradwire::backends::cuda
