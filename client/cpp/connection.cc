#include "client/cpp/connection.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "gradwire/deadline.h"
#include "gradwire/status_macros.h"

namespace gradwire::internal {
namespace {

using namespace std::chrono_literals;

constexpr int kMostResends = 5;  // Of one resource, in one call.
constexpr int kMostHangUps = 3;  // One may be a server on its way out. More are a refusal.

std::chrono::milliseconds Until(Clock::time_point end) {
  return std::chrono::floor<std::chrono::milliseconds>(end - Clock::now());
}

absl::Status CheckDeadline() {
  if (Clock::now() < CurrentDeadline()) return absl::OkStatus();
  return absl::DeadlineExceededError("the deadline has passed");
}

// Whether it is a gradwire server's answer to Status, even if that is a refusal.
bool Answered(const absl::Status& status) {
  return status.ok() || absl::IsUnauthenticated(status) || absl::IsResourceExhausted(status);
}

// The bound is on each resource, since one refusal has room to name only a few of them.
absl::Status ResendMissing(const absl::Status& not_found, const std::vector<const Resource*>& needs,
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
      GW_RETURN_IF_ERROR((*need)->Resend());
    }
  }
  return absl::OkStatus();
}

}  // namespace

Connection::Connection(const std::string& address, const Credentials& credentials,
                       const ConnectOptions& options)
    : Channel(address, credentials),
      address_(address),
      credentials_(credentials),
      restart_wait_(options.restart_wait),
      overload_wait_(options.overload_wait) {}

absl::StatusOr<std::shared_ptr<const Connection>> Connection::Open(const std::string& address,
                                                                   const ConnectOptions& options) {
  GW_RETURN_IF_ERROR(CheckNotForked());
  GW_ASSIGN_OR_RETURN(const Credentials credentials, FindCredentials(address, options));
  std::shared_ptr<const Connection> connection(new Connection(address, credentials, options));
  GW_RETURN_IF_ERROR(connection->Greet(options.connect_wait));
  return connection;
}

absl::Status Connection::Greet(std::chrono::milliseconds wait) const {
  const Clock::time_point end = After(wait);
  for (int hang_ups = 0;;) {
    const absl::Status status = AskStatus(end);
    if (status.ok()) return absl::OkStatus();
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
  const Deadline deadline(std::clamp<std::chrono::milliseconds>(Until(end), 1s, 1min));
  v1::StatusResponse response;
  GW_RETURN_IF_ERROR(Call(v1::StatusRequest(), response));
  const std::lock_guard lock(mutex_);
  limits_.clear();
  for (const auto& limit : response.limits()) limits_[limit.first] = limit.second;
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
  while (true) {
    GW_RETURN_IF_ERROR(CheckDeadline());
    absl::Status status = attempt();
    if (absl::IsNotFound(status)) {
      GW_RETURN_IF_ERROR(ResendMissing(status, needs, resends));
    } else if (absl::IsUnauthenticated(status)) {
      GW_RETURN_IF_ERROR(RenewToken(status, token_renewed));
    } else if (WasInterrupted(status)) {
      GW_RETURN_IF_ERROR(AwaitServer(status, outage, restart_wait_left));
    } else if (WaitingMayHelp(status) && overload_wait_ > 0ms) {
      if (overload_end == kNever) overload_end = After(overload_wait_);
      if (Clock::now() >= overload_end) {
        return WithContext(absl::StrCat("still refused after ", overload_wait_.count() / 1e3, " s"),
                           status);
      }
      overload.Pause(std::min(overload_end, CurrentDeadline()));
    } else {
      return status;
    }
  }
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

void Connection::Release(const v1::ReleaseRequest& request) const {
  if (!CheckNotForked().ok()) return;  // The hold is the parent's.
  const Clock::time_point end = After(5s);
  for (Backoff backoff; WaitingMayHelp(Call(request, end)) && backoff.Pause(end);) {
  }
}

uint64_t Connection::Within(const char* limit, uint64_t wanted) const {
  if (!CheckNotForked().ok()) return wanted;  // The lock may be held for ever, and no call follows.
  const std::lock_guard lock(mutex_);
  const auto found = limits_.find(limit);
  return found == limits_.end() ? wanted : std::min(wanted, found->second);
}

}  // namespace gradwire::internal
