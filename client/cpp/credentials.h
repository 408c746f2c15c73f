// What proves who the client is, and who the server is: see docs/reference/connecting.md.

#pragma once

#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "gradwire/client.h"

namespace gradwire::internal {

// In PEM. With no `ca`, the system's authorities are trusted.
struct Tls {
  std::string ca, cert, key;
};

// An empty text is one that was not given.
struct Credentials {
  std::string token;
  std::string token_file;  // Where `token` was read.
  std::optional<Tls> tls;
};

// Fills the options' gaps from the environment, and reads and checks their files. Refuses to let a
// token leave this machine unencrypted, unless that is asked for. It touches no network.
absl::StatusOr<Credentials> FindCredentials(const std::string& address,
                                            const ConnectOptions& options);

absl::StatusOr<std::string> ReadToken(const std::string& path);

// Whether it is a Unix socket or loopback. No other name counts, however it resolves now.
bool StaysOnThisMachine(const std::string& address);

}  // namespace gradwire::internal
