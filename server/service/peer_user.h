// Which user of this machine is at the other end of a loopback connection.

#pragma once

#include <sys/types.h>

#include <string>

#include "absl/status/statusor.h"

namespace gradwire::service {

// `peer` is as gRPC gives it, and `address` is the loopback one that the server listens on, with
// its real port. Linux is asked each time, in a few microseconds, since a port can change hands.
absl::StatusOr<uid_t> UserOfPeer(const std::string& peer, const std::string& address);

}  // namespace gradwire::service
