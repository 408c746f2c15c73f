#include "server/service_flags.h"

#include <optional>
#include <sstream>
#include <string>
#include <utility>

#include "absl/flags/commandlineflag.h"
#include "absl/flags/flag.h"
#include "absl/flags/reflection.h"
#include "absl/strings/str_cat.h"
#include "gradwire/status_macros.h"
#include "server/runtime/log.h"
#include "server/runtime_flags.h"
#include "server/service/listen_address.h"

namespace gradwire {

// Tells a flag that was left out from one that is empty, as when a shell variable was not set: that
// must not turn a protection off.
struct PathFlag {
  std::optional<std::string> path;

  friend bool AbslParseFlag(absl::string_view text, PathFlag* flag, std::string* error) {
    flag->path = std::string(text);
    if (text.empty()) *error = "it must name a file";
    return !text.empty();
  }
  friend std::string AbslUnparseFlag(const PathFlag& flag) { return flag.path.value_or("none"); }
};

}  // namespace gradwire

ABSL_FLAG(std::string, listen, "127.0.0.1:50051",
          "host:port or unix:path. Port 0 picks a free one");
ABSL_FLAG(std::string, health_listen, "", "Where to serve gRPC health alone, without TLS");
ABSL_FLAG(std::string, metrics_listen, "", "The host:port for Prometheus's /metrics, over HTTP");
ABSL_FLAG(gradwire::PathFlag, tls_cert, {}, "The server's certificate and its chain, in PEM");
ABSL_FLAG(gradwire::PathFlag, tls_key, {}, "The server's private key, in PEM");
ABSL_FLAG(gradwire::PathFlag, tls_client_ca, {},
          "Clients must show a certificate from an authority in this file. With no --tokens, its "
          "common name is the tenant");
ABSL_FLAG(gradwire::PathFlag, tokens, {},
          "A file whose lines are \"tenant token\". It is read again when it changes");
ABSL_FLAG(bool, insecure, false,
          "With no authentication, serve every user of this machine. Also allow --listen beyond "
          "loopback without TLS or authentication");
ABSL_FLAG(bool, allow_vulnerable_grpc, false,
          "Listen beyond loopback even if this build's gRPC has known remote faults");
ABSL_FLAG(uint32_t, max_calls, 0,
          "The most calls and streams open at once. 0: one for each 16 MiB of --memory_mib, from "
          "16 to 1024");
ABSL_FLAG(uint32_t, max_tenant_calls, 0,
          "The most for one tenant. 0: a quarter of --max_calls, or all with no authentication");
ABSL_FLAG(uint32_t, stall_seconds, 900, "The longest that a call waits for its client");
ABSL_FLAG(uint32_t, keepalive_seconds, 60,
          "The time between pings, and for a client to answer one");
ABSL_FLAG(uint32_t, network_memory_mib, 0,
          "Memory for gRPC's buffers. 0: a sixteenth of --memory_mib");

namespace gradwire {
namespace {

absl::Status CheckRange(const absl::Flag<uint32_t>& flag, uint32_t least, uint32_t most) {
  const uint32_t value = absl::GetFlag(flag);
  if (value >= least && value <= most) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat("--", absl::GetFlagReflectionHandle(flag).Name(),
                                                 " must be from ", least, " to ", most, ", not ",
                                                 value));
}

absl::StatusOr<service::Addresses> ReadAddresses() {
  service::Addresses addresses{absl::GetFlag(FLAGS_listen), absl::GetFlag(FLAGS_health_listen),
                               absl::GetFlag(FLAGS_metrics_listen)};
  GW_RETURN_IF_ERROR(service::CheckAddressForm(addresses.calls));
  for (const std::string& address : {addresses.health, addresses.metrics}) {
    if (!address.empty()) GW_RETURN_IF_ERROR(service::CheckAddressForm(address));
  }
  if (service::IsUnixSocket(addresses.metrics)) {
    return absl::InvalidArgumentError("--metrics_listen must be host:port, not a Unix socket");
  }
  return addresses;
}

absl::Status ReadCredentials(service::ServerOptions& options) {
  const auto certificate = absl::GetFlag(FLAGS_tls_cert).path;
  const auto key = absl::GetFlag(FLAGS_tls_key).path;
  const auto authorities = absl::GetFlag(FLAGS_tls_client_ca).path;
  if (certificate && key) {
    GW_ASSIGN_OR_RETURN(options.tls,
                        service::LoadTls(*certificate, *key, authorities.value_or("")));
  } else if (certificate || key || authorities) {
    return absl::InvalidArgumentError("TLS needs both --tls_cert and --tls_key");
  }
  if (const auto tokens = absl::GetFlag(FLAGS_tokens).path) {
    GW_ASSIGN_OR_RETURN(options.tokens, service::Tokens::Load(*tokens));
  }
  return absl::OkStatus();
}

absl::Status CheckExposure(const service::ServerOptions& options) {
  const std::string& address = options.addresses.calls;
  if (service::IsLocal(address) || (options.tls && options.authenticates())) {
    return absl::OkStatus();
  }
  const std::string risk = absl::StrCat(
      "--listen=", address, " is beyond loopback, and the server has",
      options.tls ? "" : " no TLS (--tls_cert and --tls_key)",
      options.tls || options.authenticates() ? "" : " and",
      options.authenticates() ? "" : " no authentication (--tokens or --tls_client_ca)");
  if (!absl::GetFlag(FLAGS_insecure)) {
    return absl::InvalidArgumentError(risk + ": add what is missing, or else --insecure");
  }
  runtime::Log(runtime::Severity::kWarning, risk);
  return absl::OkStatus();
}

// Before 1.66 anyone who can reach a port can abort the server, exhaust its memory or its
// connections, or spoil others' calls through a proxy: CVE-2023-1428, -33953, -4785 and
// CVE-2024-7246. TLS and tokens do not help.
absl::Status CheckGrpcIsFitFor(const char* flag, const std::string& address) {
  constexpr std::pair kFirstSound = {1, 66};
  const std::string version = service::GrpcVersion();
  std::pair<int, int> numbers;
  char dot = 0;
  std::istringstream(version) >> numbers.first >> dot >> numbers.second;
  if (address.empty() || service::IsLocal(address) || numbers >= kFirstSound) {
    return absl::OkStatus();
  }
  const std::string risk =
      absl::StrCat(flag, "=", address, " is beyond loopback, and this build has gRPC ", version,
                   ", which has known remote faults");
  if (!absl::GetFlag(FLAGS_allow_vulnerable_grpc)) {
    return absl::InvalidArgumentError(
        risk +
        ": use the container image (deploy/Dockerfile), or build again in a fresh checkout "
        "with GRADWIRE_TOOLCHAIN=conda scripts/setup, or else add --allow_vulnerable_grpc");
  }
  runtime::Log(runtime::Severity::kWarning, risk);
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<service::ServerOptions> ServiceOptions() {
  constexpr uint32_t kMostCalls = 100'000, kDay = 86'400;
  constexpr uint32_t kLeastNetworkMebibytes = 16;  // Room for a few batches of events.
  const runtime::MemoryPlan plan = PlannedMemory();
  uint32_t calls = absl::GetFlag(FLAGS_max_calls);
  if (calls == 0) calls = plan.open_calls;
  const uint64_t network = absl::GetFlag(FLAGS_network_memory_mib);
  GW_RETURN_IF_ERROR(CheckRange(FLAGS_max_calls, 0, kMostCalls));
  GW_RETURN_IF_ERROR(CheckRange(FLAGS_max_tenant_calls, 0, kMostCalls));
  GW_RETURN_IF_ERROR(CheckRange(FLAGS_stall_seconds, 1, 365 * kDay));
  GW_RETURN_IF_ERROR(CheckRange(FLAGS_keepalive_seconds, 1, kDay));
  if (network != 0) {
    GW_RETURN_IF_ERROR(CheckRange(FLAGS_network_memory_mib, kLeastNetworkMebibytes, 1 << 20));
  }

  service::ServerOptions options{};
  GW_ASSIGN_OR_RETURN(options.addresses, ReadAddresses());
  GW_RETURN_IF_ERROR(ReadCredentials(options));
  GW_RETURN_IF_ERROR(CheckExposure(options));
  GW_RETURN_IF_ERROR(CheckGrpcIsFitFor("--listen", options.addresses.calls));
  GW_RETURN_IF_ERROR(CheckGrpcIsFitFor("--health_listen", options.addresses.health));
  options.own_user_only = !options.authenticates() && !absl::GetFlag(FLAGS_insecure);

  uint32_t tenant_calls = absl::GetFlag(FLAGS_max_tenant_calls);
  if (tenant_calls == 0) tenant_calls = options.authenticates() ? (calls + 3) / 4 : calls;
  options.limits = {calls, tenant_calls, std::chrono::seconds(absl::GetFlag(FLAGS_stall_seconds))};
  options.network_bytes = network != 0 ? network << 20 : plan.network;
  options.keepalive = std::chrono::seconds(absl::GetFlag(FLAGS_keepalive_seconds));
  return options;
}

}  // namespace gradwire
