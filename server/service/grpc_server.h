// Serves a runtime over gRPC, with standard health and reflection, and its metrics over HTTP.

#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "server/runtime/runtime.h"
#include "server/service/admission.h"
#include "server/service/tls.h"
#include "server/service/tokens.h"

namespace gradwire::service {

// Each is "host:port" or, but for the metrics', "unix:path". The last two may be empty.
struct Addresses {
  std::string calls, health, metrics;
};

struct ServerOptions {
  Addresses addresses;
  std::optional<Tls> tls;
  std::unique_ptr<Tokens> tokens;  // May be null.
  bool own_user_only;              // For a local address, with no authentication.
  Admission::Limits limits;
  uint64_t network_bytes;  // What gRPC may buffer, over all connections.
  std::chrono::seconds keepalive;

  bool authenticates() const { return tokens || (tls && !tls->client_authorities.empty()); }
};

// For one thread. Destroying it cancels the calls that are open, and waits for them to end.
class Server {
 public:
  virtual ~Server() = default;

  // With the real ports, where zero was asked for.
  virtual const Addresses& addresses() const = 0;

  // Reloads the tokens and ends stalled calls. To be called about five times a second.
  virtual void Tend() = 0;

  // Fails readiness and refuses new requests. Then it waits for the work in hand while `may_wait`
  // says so, and cancels the rest. False if some call still runs a second after that.
  virtual bool Drain(absl::FunctionRef<bool()> may_wait) = 0;
};

// Such as "1.51.1".
std::string GrpcVersion();

// The runtime must outlive the server.
absl::StatusOr<std::unique_ptr<Server>> StartServer(ServerOptions options,
                                                    runtime::Runtime& runtime,
                                                    std::string backend_reason);

}  // namespace gradwire::service
