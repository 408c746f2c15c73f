// The flags that say where the server listens, and whom and how many it lets in.

#pragma once

#include "absl/status/statusor.h"
#include "server/service/grpc_server.h"

namespace gradwire {

// What the flags say, with the files that they name read and checked. It binds no address.
absl::StatusOr<service::ServerOptions> ServiceOptions();

}  // namespace gradwire
