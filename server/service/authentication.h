// Which tenant a call is for.

#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "server/service/tokens.h"

namespace gradwire::service {

// For one call. Until one of the first two methods succeeds, its tenant is the empty one.
class Identity {
 public:
  // `authorizations` are the values of the metadata "authorization". `tokens` must outlive this.
  absl::Status ProveByToken(const Tokens& tokens,
                            const std::vector<std::string_view>& authorizations);

  // Those of a certificate that the handshake has verified.
  absl::Status ProveByCommonName(const std::vector<std::string_view>& names);

  // Fails if the token has been revoked since, or given to another tenant. Nearly free.
  absl::Status CheckStillValid();

  const std::string& tenant() const { return tenant_; }

 private:
  std::string tenant_;
  const Tokens* tokens_ = nullptr;
  Tokens::Hash hash_{};
  uint64_t checked_version_ = 0;
};

// For a server that does not authenticate. Fails unless the caller is the user who runs it. The
// arguments are as for UserOfPeer.
absl::Status CheckIsOwnUser(const std::string& peer, const std::string& address);

}  // namespace gradwire::service
