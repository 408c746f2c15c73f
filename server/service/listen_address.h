// The address that a server listens on: "host:port" or "unix:path".

#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "absl/status/status.h"

namespace gradwire::service {

struct HostAndPort {
  std::string host;  // Without an IPv6 number's brackets.
  uint32_t port = 0;
};

// Absent unless it is host:port or [IPv6]:port.
std::optional<HostAndPort> SplitAddress(const std::string& address);

// Judges the text alone. Catches what gRPC would let through: it gives a bare host the port 443.
absl::Status CheckAddressForm(const std::string& address);

// Whether only this machine can reach it: a Unix socket, a loopback number, or localhost. Any other
// name counts as public, since what it stands for can change.
bool IsLocal(const std::string& address);

// gRPC would take a Unix socket away from a server that is still using it, and settle for some of
// the addresses of a name.
absl::Status CheckAddressIsFree(const std::string& address);

// For an address that could not be bound, when the library does not say why.
absl::Status CannotListen(const std::string& address);

// `address` with the port that was bound. A Unix socket has none.
std::string WithPort(const std::string& address, int port);

bool IsUnixSocket(const std::string& address);

}  // namespace gradwire::service
