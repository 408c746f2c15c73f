#include "server/service/authentication.h"

#include <unistd.h>

#include <optional>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "server/service/peer_user.h"

namespace gradwire::service {

absl::Status Identity::ProveByToken(const Tokens& tokens,
                                    const std::vector<std::string_view>& authorizations) {
  if (authorizations.empty()) {
    return absl::UnauthenticatedError("this server needs a token, and the call has none");
  }
  constexpr absl::string_view kScheme = "Bearer ";
  const std::string_view sent = authorizations.front();
  if (authorizations.size() > 1 ||
      !absl::StartsWithIgnoreCase({sent.data(), sent.size()}, kScheme)) {
    return absl::UnauthenticatedError(
        "send the token once, as the metadata \"authorization: Bearer TOKEN\"");
  }
  hash_ = Tokens::HashOf(sent.substr(kScheme.size()));
  checked_version_ = tokens.version();  // First, so that a reload in between is not missed.
  std::optional<std::string> tenant = tokens.TenantOf(hash_);
  if (!tenant) return absl::UnauthenticatedError("this server does not know the token");
  tenant_ = *std::move(tenant);
  tokens_ = &tokens;
  return absl::OkStatus();
}

absl::Status Identity::ProveByCommonName(const std::vector<std::string_view>& names) {
  if (names.empty() || names.front().empty()) {
    return absl::UnauthenticatedError(
        "the client's certificate has no common name, which would be its tenant");
  }
  tenant_ = names.front();
  return absl::OkStatus();
}

absl::Status Identity::CheckStillValid() {
  if (tokens_ == nullptr) return absl::OkStatus();
  const uint64_t version = tokens_->version();
  if (version == checked_version_) return absl::OkStatus();
  if (tokens_->TenantOf(hash_) != tenant_) {
    return absl::UnauthenticatedError("the token was revoked during the call");
  }
  checked_version_ = version;
  return absl::OkStatus();
}

absl::Status CheckIsOwnUser(const std::string& peer, const std::string& address) {
  const absl::StatusOr<uid_t> user = UserOfPeer(peer, address);
  if (user.ok() && *user == geteuid()) return absl::OkStatus();
  return absl::UnauthenticatedError(absl::StrCat(
      "this server has no authentication, so it serves only the user who started it, and ",
      user.ok() ? absl::StrCat("the caller is user ", *user)
                : absl::StrCat("it cannot tell who is calling: ", user.status().message()),
      "; start your own on another port or a Unix socket, or share one with --tokens"));
}

}  // namespace gradwire::service
