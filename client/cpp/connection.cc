#include "client/cpp/connection.h"

#include <algorithm>
#include <future>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "client/cpp/together.h"
#include "gradwire/status_macros.h"

namespace gradwire::internal {
namespace {

using namespace std::chrono_literals;

constexpr int kMostResends = 5;  // Of one resource, in one call.
constexpr size_t kMostOwedReleases = 65'536;

// How long a hold outlives a client that has died. One that was only suspended sends its data
// again.
constexpr uint32_t kLeaseSeconds = 180;
constexpr int kRenewalsInALease = 8;  // So that several in a row may fail.
constexpr int kMostLeasesInARequest = 4096;

std::chrono::milliseconds Until(Clock::time_point end) {
  return std::chrono::floor<std::chrono::milliseconds>(end - Clock::now());
}

// A call that has run out of time still gets a moment to let go of what it made.
Clock::time_point EndOfRelease() {
  return std::min(After(5s), std::max(CurrentDeadline(), After(200ms)));
}

// Whether it is a gradwire server's answer to Status, even if that is a refusal.
bool Answered(const absl::Status& status) {
  return status.ok() || absl::IsUnauthenticated(status) || absl::IsResourceExhausted(status);
}

// The bound is on each resource, since one refusal has room to name only a few of them.
absl::Status ResendMissing(const Connection& connection, const absl::Status& not_found,
                           const std::vector<const Resource*>& needs,
                           std::map<std::string, int>& resends) {
  const v1::ErrorDetail detail = DetailOf(not_found);
  if (detail.missing_kernel_ids().empty() && detail.missing_dataset_ids().empty()) return not_found;
  for (const auto* ids : {&detail.missing_kernel_ids(), &detail.missing_dataset_ids()}) {
    for (const std::string& id : *ids) {
      const auto need = std::ranges::find(needs, id, &Resource::id);
      if (need == needs.end()) return not_found;
      if (++resends[id] > kMostResends) {
        return WithContext(
            absl::StrCat("the server still lacks what it was sent ", kMostResends, " times"),
            not_found);
      }
      GW_RETURN_IF_ERROR((*need)->Resend(connection));
    }
  }
  return absl::OkStatus();
}

}  // namespace

Connection::Connection(const std::string& address, const std::string& name, Credentials credentials,
                       const ConnectOptions& options, std::shared_ptr<Epoch> epoch)
    : Channel(address, name, credentials),
      address_(address),
      credentials_(std::move(credentials)),
      restart_wait_(options.restart_wait),
      overload_wait_(options.overload_wait),
      replica_timeout_(options.replica_timeout),
      epoch_(std::move(epoch)),
      up_(!is_replica()) {}

Connection::~Connection() {
  if (CheckNotForked().ok()) Close();  // So that a renewal is not waited for.
  renewals_.reset();
}

absl::Status Connection::Greet(std::chrono::milliseconds wait) const {
  const Clock::time_point end = After(wait);
  return AwaitGreeting(end, end);
}

absl::Status Connection::GreetOnce(Clock::time_point answer_by) const {
  absl::Status status = AwaitGreeting(Clock::now(), answer_by);
  status.ok() || WaitingMayHelp(status) ? MarkUp() : MarkDown(status);
  return status;
}

absl::Status Connection::AwaitGreeting(Clock::time_point end, Clock::time_point answer_by) const {
  for (int hang_ups = 0;;) {
    absl::Status status = AskStatus(answer_by);
    if (status.ok() || (is_replica() && WaitingMayHelp(status))) return status;
    if (Answered(status)) return Retry({}, [&] { return AskStatus(kNever); });
    GW_RETURN_IF_ERROR(CheckDeadline());
    GW_RETURN_IF_ERROR(LastingFault(status, address_, credentials_));
    hang_ups = HungUp(status) ? hang_ups + 1 : 0;
    if (!absl::IsUnavailable(status) || hang_ups == kMostHangUps || Clock::now() >= end) {
      return NoAnswer(status, address_, credentials_);
    }
    const Clock::time_point next = std::min({After(150ms), end, CurrentDeadline()});
    WaitUntilConnected(next);
    Backoff().Pause(next);  // A server that is draining is connected.
  }
}

absl::Status Connection::AskStatus(Clock::time_point end) const {
  const auto time = std::clamp<std::chrono::milliseconds>(Until(end), 1s, 1min);
  return AskInstance(std::min(After(time), CurrentDeadline())).status();
}

absl::StatusOr<std::string> Connection::AskInstance(Clock::time_point end) const {
  v1::StatusResponse response;
  GW_RETURN_IF_ERROR(Probe(response, end));
  const std::lock_guard lock(mutex_);
  limits_.clear();
  for (const auto& limit : response.limits()) limits_[limit.first] = limit.second;
  features_.assign(response.features().begin(), response.features().end());
  return response.server_instance();
}

// A restart changes the instance once, and two restarts have a failed call between them.
absl::Status Connection::CheckOneServer() const {
  if (instance_changes() == explained_changes_) return absl::OkStatus();
  constexpr int kMostAsked = 16, kEnoughAlike = 8;
  std::string last;
  for (int asked = 0, alike = 0, changes = 0; asked < kMostAsked && alike < kEnoughAlike; ++asked) {
    const auto instance = AskInstance(std::min(After(replica_timeout_), CurrentDeadline()));
    if (!instance.ok()) return absl::OkStatus();  // The next call asks again.
    const bool changed = asked > 0 && *instance != last;
    alike = changed ? 1 : alike + 1;
    last = *instance;
    if (changed && ++changes == 2) {
      return absl::FailedPreconditionError(absl::StrCat(
          "calls to ", address_,
          " reach different servers, so a load balancer is scattering them; give the client the "
          "replicas' own addresses, or a name that has them all, such as a headless service's"));
    }
  }
  explained_changes_ = instance_changes();
  return absl::OkStatus();
}

absl::Status Connection::Retry(const std::vector<const Resource*>& needs,
                               absl::FunctionRef<absl::Status()> attempt) const {
  GW_RETURN_IF_ERROR(CheckNotForked());
  std::map<std::string, int> resends;
  Backoff outage, overload;
  std::chrono::milliseconds restart_wait_left = restart_wait_;
  Clock::time_point overload_end = kNever;
  bool token_renewed = false;
  int interruptions = 0;
  while (true) {
    GW_RETURN_IF_ERROR(CheckDeadline());
    absl::Status status = attempt();
    if (!WasInterrupted(status)) GW_RETURN_IF_ERROR(CheckOneServer());
    if (absl::IsNotFound(status)) {
      GW_RETURN_IF_ERROR(ResendMissing(*this, status, needs, resends));
    } else if (absl::IsUnauthenticated(status)) {
      GW_RETURN_IF_ERROR(RenewToken(status, token_renewed));
    } else if (WasInterrupted(status)) {
      GW_RETURN_IF_ERROR(is_replica() ? CheckStillThere(status, interruptions)
                                      : AwaitServer(status, outage, restart_wait_left));
    } else if (WaitingMayHelp(status) && overload_wait_ > 0ms &&
               RoomIn(status) == Room::kNotTheCause) {
      if (overload_end == kNever) overload_end = After(overload_wait_);
      if (Clock::now() >= overload_end) {
        return WithContext(absl::StrCat("still refused after ", overload_wait_.count() / 1e3, " s"),
                           status);
      }
      overload.Pause(std::min(overload_end, CurrentDeadline()));
    } else {
      if (status.ok() && !is_replica() && owes_releases()) SendOwedReleases(EndOfRelease());
      return status;
    }
  }
}

absl::Status Connection::RetryToStore(const std::vector<const Resource*>& needs,
                                      absl::FunctionRef<absl::Status()> attempt) const {
  return Retry(needs, [&] {
    absl::Status status = attempt();
    if (!is_replica() || !absl::IsResourceExhausted(status)) return status;
    return WithRoom(Room::kNoneHere, std::move(status));
  });
}

// Moving shards is dear, so a broken connection to a replica that still answers does not count.
absl::Status Connection::CheckStillThere(const absl::Status& failure, int& interruptions) const {
  constexpr int kMostInterruptions = 2;
  if (up_) {
    if (++interruptions <= kMostInterruptions && Answered(AskStatus(Clock::now()))) {
      return absl::OkStatus();
    }
    GW_RETURN_IF_ERROR(CheckDeadline());
    MarkDown(failure);
  }
  return WhyDown();
}

absl::Status Connection::WhyDown() const {
  const std::lock_guard lock(mutex_);
  return absl::UnavailableError(absl::StrCat("the replica at ", address_, " is down: ", why_down_));
}

void Connection::Watch() const {
  if (!up_) WaitUntilConnected(After(100ms));
  const Clock::time_point late = After(replica_timeout_ / 10), end = After(replica_timeout_);
  std::promise<void> ended;
  const std::future<void> first = ended.get_future();
  bool vouched = false;
  const auto ask = [&](size_t task) {
    if (task == 0) {
      const absl::Cleanup tell = [&] { ended.set_value(); };
      return AskInstance(end).status();
    }
    // On a slow link, that may only be queued behind our own events.
    vouched = first.wait_until(late) == std::future_status::timeout && AnswersAside(end);
    return absl::OkStatus();
  };
  const absl::Status status = Together(up_ ? 2 : 1, ask).front();
  if (absl::IsDeadlineExceeded(status) && vouched) return;
  if (Answered(status)) {
    // First, to make room for the shards that will come back.
    SendOwedReleases(After(replica_timeout_));
    MarkUp();
  } else if (absl::IsDeadlineExceeded(status)) {
    MarkDown(absl::UnavailableError(
        absl::StrCat("it has not answered for ", replica_timeout_.count() / 1e3, " s")));
  } else {
    MarkDown(status);
  }
}

void Connection::MarkUp() const {
  const std::lock_guard lock(mutex_);
  Resume();
  if (!up_.exchange(true)) ++*epoch_;
}

void Connection::MarkDown(const absl::Status& cause) const {
  const std::lock_guard lock(mutex_);
  why_down_ = std::string(cause.message());
  if (up_.exchange(false)) ++*epoch_;
  Suspend();
}

absl::Status Connection::AwaitServer(const absl::Status& failure, Backoff& backoff,
                                     std::chrono::milliseconds& wait_left) const {
  const Clock::time_point back_by = After(wait_left), end = std::min(back_by, CurrentDeadline());
  while (backoff.Pause(end)) {
    WaitUntilConnected(std::min(After(1s), end));
    const absl::Status status = AskStatus(end);
    GW_RETURN_IF_ERROR(LastingFault(status, address_, credentials_));
    if (!Answered(status)) continue;
    wait_left = Until(back_by);
    return absl::OkStatus();
  }
  GW_RETURN_IF_ERROR(CheckDeadline());
  return absl::UnavailableError(
      absl::StrCat("the server at ", address_, " went away and was not back within ",
                   restart_wait_.count() / 1e3, " s: ", failure.message()));
}

absl::Status Connection::RenewToken(const absl::Status& refusal, bool& renewed) const {
  if (credentials_.token_file.empty() || std::exchange(renewed, true)) {
    const char* whom = credentials_.token.empty()
                           ? ", which has no token (GRADWIRE_TOKEN, GRADWIRE_TOKEN_FILE)"
                           : "'s token";
    return WithContext(absl::StrCat("the server at ", address_, " refused this client", whom),
                       refusal);
  }
  GW_ASSIGN_OR_RETURN(const std::string token, ReadToken(credentials_.token_file));
  SetToken(token);
  return absl::OkStatus();
}

void Connection::Lease(v1::DatasetReference& reference) const {
  if (!Has("renew").value_or(false)) return;
  reference.mutable_hold()->set_idle_seconds(kLeaseSeconds);
  const std::lock_guard lock(mutex_);
  leases_[reference.hold().holder()] = reference;
  if (renewals_ != nullptr) return;
  renewals_ = std::make_unique<Routine>([this] { return PauseBetweenRenewals(); },
                                        [this] {
                                          const absl::Status status = RenewLeases();
                                          if (!absl::IsUnauthenticated(status)) return;
                                          bool renewed = false;
                                          RenewToken(status, renewed).IgnoreError();
                                        });
}

std::chrono::milliseconds Connection::PauseBetweenRenewals() const {
  return std::chrono::milliseconds(1000 * Within("idle_seconds", kLeaseSeconds) /
                                   kRenewalsInALease);
}

absl::Status Connection::RenewLeases() const {
  if (!up_) return absl::OkStatus();  // Its address may be another's by now.
  std::vector<v1::RenewRequest> requests;
  std::unique_lock lock(mutex_);
  for (const auto& [holder, reference] : leases_) {
    if (requests.empty() || requests.back().datasets_size() == kMostLeasesInARequest) {
      requests.emplace_back();
    }
    *requests.back().add_datasets() = reference;
  }
  lock.unlock();
  for (const v1::RenewRequest& request : requests) {
    v1::RenewResponse response;
    GW_RETURN_IF_ERROR(Call(request, response, After(5s)));
    const std::lock_guard again(mutex_);
    limits_["idle_seconds"] = std::max(response.idle_seconds(), 1U);
  }
  return absl::OkStatus();
}

void Connection::Release(const v1::ReleaseRequest& request) const {
  if (!CheckNotForked().ok()) return;  // The hold is the parent's.
  {
    const std::lock_guard lock(mutex_);
    leases_.erase(request.holder());
  }
  if (up_ && !ignoring_releases_) {
    Clock::time_point end = EndOfRelease();
    if (is_replica()) end = std::min(end, After(replica_timeout_));
    if (SendRelease(request, end)) return;
    ignoring_releases_ = Clock::now() + 10ms >= end;   // Or each of its shards would wait as long.
    if (!is_replica() && !ignoring_releases_) return;  // It has gone, and its holds with it.
  }
  const std::lock_guard lock(mutex_);
  if (owed_releases_.size() < kMostOwedReleases) owed_releases_.push_back(request);
}

bool Connection::owes_releases() const {
  const std::lock_guard lock(mutex_);
  return !owed_releases_.empty();
}

bool Connection::SendRelease(const v1::ReleaseRequest& request, Clock::time_point end) const {
  for (Backoff backoff;;) {
    const absl::Status status = Call(request, end);
    if (!WaitingMayHelp(status) || !backoff.Pause(end)) return status.ok();
  }
}

void Connection::SendOwedReleases(Clock::time_point end) const {
  ignoring_releases_ = false;
  std::unique_lock lock(mutex_);
  std::vector<v1::ReleaseRequest> owed = std::exchange(owed_releases_, {});
  lock.unlock();
  while (!owed.empty() && SendRelease(owed.back(), end)) owed.pop_back();
  lock.lock();
  owed_releases_.insert(owed_releases_.end(), owed.begin(), owed.end());
}

uint64_t Connection::Within(const char* limit, uint64_t wanted) const {
  const std::lock_guard lock(mutex_);
  const auto found = limits_.find(limit);
  return found == limits_.end() ? wanted : std::min(wanted, found->second);
}

std::optional<bool> Connection::Has(const char* feature) const {
  const std::lock_guard lock(mutex_);
  if (features_.empty()) return std::nullopt;
  return std::ranges::find(features_, feature) != features_.end();
}

}  // namespace gradwire::internal
