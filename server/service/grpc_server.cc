#include "server/service/grpc_server.h"

#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/generic/async_generic_service.h>
#include <grpcpp/grpcpp.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/resource_quota.h>
#include <sys/stat.h>

#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "gradwire/status_macros.h"
#include "server/runtime/log.h"
#include "server/service/calls.h"
#include "server/service/grpc_service.h"
#include "server/service/listen_address.h"
#include "server/service/metrics.h"

namespace gradwire::service {
namespace {

using std::chrono::milliseconds;

// Room beyond the limits on calls, so that it is Admission which refuses one, and says why.
constexpr int kSpareCalls = 256;

// Linking the reflection library adds its service to every server.
class WithoutReflection final : public grpc::ServerBuilderOption {
  void UpdateArguments(grpc::ChannelArguments*) override {}
  void UpdatePlugins(std::vector<std::unique_ptr<grpc::ServerBuilderPlugin>>* plugins) override {
    const std::string name = grpc::reflection::ProtoServerReflectionPlugin().name();
    std::erase_if(*plugins, [&](const auto& plugin) { return plugin->name() == name; });
  }
};

std::shared_ptr<grpc::ServerCredentials> CredentialsFor(const std::optional<Tls>& tls) {
  if (!tls) return grpc::InsecureServerCredentials();
  grpc::SslServerCredentialsOptions options(
      tls->client_authorities.empty() ? GRPC_SSL_DONT_REQUEST_CLIENT_CERTIFICATE
                                      : GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY);
  options.pem_root_certs = tls->client_authorities;
  options.pem_key_cert_pairs.push_back({tls->key, tls->certificate_chain});
  return grpc::SslServerCredentials(options);
}

// One address, and the gRPC server on it.
class Port {
 public:
  struct Bounds {
    int message_bytes, connection_calls, threads;
    uint64_t buffer_bytes;
    milliseconds keepalive;
  };

  ~Port() {
    if (!server_) return;
    server_->GetHealthCheckService()->Shutdown();
    // Time for the last replies to leave. gRPC would wait for idle clients to hang up, too.
    server_->Shutdown(std::chrono::system_clock::now() + milliseconds(100));
  }

  // Fills in the port of `address`.
  absl::Status Open(grpc::ServerBuilder& builder, std::string& address,
                    const std::optional<Tls>& tls, const Bounds& bounds) {
    GW_RETURN_IF_ERROR(CheckAddressIsFree(address));
    int port = 0;
    builder.AddListeningPort(address, CredentialsFor(tls), &port);
    // Or a second server would silently take half of the first one's clients.
    builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
    Bound(builder, bounds);
    server_ = builder.BuildAndStart();
    if (!server_) return CannotListen(address);
    // Calls read it, and may already be coming if the port was known.
    if (std::string bound = WithPort(address, port); bound != address) address = std::move(bound);
    server_->GetHealthCheckService()->SetServingStatus("liveness", true);
    SetReady(true);
    return absl::OkStatus();
  }

  void SetReady(bool ready) {
    if (!server_) return;
    for (const char* name : {"", "readiness", kServiceName}) {
      server_->GetHealthCheckService()->SetServingStatus(name, ready);
    }
  }

 private:
  static void Bound(grpc::ServerBuilder& builder, const Bounds& bounds) {
    builder.SetMaxReceiveMessageSize(bounds.message_bytes);
    // gRPC inflates a message before it looks at the size.
    builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_DEFLATE, false);
    builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_GZIP, false);
    builder.SetResourceQuota(
        grpc::ResourceQuota().Resize(bounds.buffer_bytes).SetMaxThreads(bounds.threads));
    builder.AddChannelArgument(GRPC_ARG_MAX_CONCURRENT_STREAMS, bounds.connection_calls);
    builder.AddChannelArgument(GRPC_ARG_SERVER_HANDSHAKE_TIMEOUT_MS, 20'000);

    const auto keepalive = static_cast<int>(bounds.keepalive.count());
    builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, keepalive);
    builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, keepalive);
    // A current gRPC waits this long for the answer instead.
    builder.AddChannelArgument("grpc.http2.ping_timeout_ms", keepalive);
    builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1);
    builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
    // Half of what the protocol promises, so that a punctual client is never cut off.
    builder.AddChannelArgument(GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS, 5'000);
  }

  std::unique_ptr<grpc::Server> server_;
};

class GrpcServer : public Server {
 public:
  GrpcServer(ServerOptions options, runtime::Runtime& runtime, std::string backend_reason)
      : options_(std::move(options)),
        admission_(options_.limits),
        metrics_(Metrics::Create(
            [&] { return Metrics::Readings{runtime.totals(), admission_.open_calls()}; })),
        service_(MakeService(options_, admission_, *metrics_, runtime, std::move(backend_reason))) {
  }

  absl::Status Start() {
    Addresses& addresses = options_.addresses;
    if (!addresses.metrics.empty()) {
      GW_ASSIGN_OR_RETURN(addresses.metrics, metrics_->Expose(addresses.metrics));
    }
    grpc::EnableDefaultHealthCheckService(true);
    grpc::reflection::InitProtoReflectionServerBuilderPlugin();
    GW_RETURN_IF_ERROR(OpenForCalls());
    return addresses.health.empty() ? absl::OkStatus() : OpenForHealth();
  }

  const Addresses& addresses() const override { return options_.addresses; }

  void Tend() override {
    if (options_.tokens) options_.tokens->Refresh();
    admission_.InterruptStalled();
  }

  bool Drain(absl::FunctionRef<bool()> may_wait) override {
    admission_.Close();
    calls_.SetReady(false);
    health_.SetReady(false);
    runtime::Log(runtime::Severity::kInfo, "draining",
                 {{"open_calls", static_cast<double>(admission_.open_calls())}});
    while (may_wait()) {
      if (admission_.AwaitEmpty(milliseconds(10))) return true;
      admission_.InterruptStalled();
    }
    admission_.InterruptAll();
    return admission_.AwaitEmpty(std::chrono::seconds(1));
  }

 private:
  absl::Status OpenForCalls() {
    grpc::ServerBuilder builder;
    builder.RegisterService(service_.get());
    // It would not ask for a token, and each of its streams holds a thread that no limit counts.
    if (options_.authenticates()) builder.SetOption(std::make_unique<WithoutReflection>());
    const Admission::Limits& limits = options_.limits;
    // A Unix socket must have its mode from the start.
    const mode_t mask = umask(S_IRWXG | S_IRWXO);
    if (!options_.own_user_only) umask(mask);
    const absl::Cleanup restore = [mask] { umask(mask); };
    return calls_.Open(builder, options_.addresses.calls, options_.tls,
                       {.message_bytes = MostRequestBytes(options_.network_bytes),
                        .connection_calls = static_cast<int>(limits.tenant_calls) + kSpareCalls,
                        .threads = static_cast<int>(limits.calls) + kSpareCalls,
                        .buffer_bytes = options_.network_bytes,
                        .keepalive = options_.keepalive});
  }

  // With bounds of its own, so that probes are answered however busy the other port is.
  absl::Status OpenForHealth() {
    grpc::ServerBuilder builder;
    builder.RegisterCallbackGenericService(&unimplemented_);  // gRPC wants some service.
    builder.SetOption(std::make_unique<WithoutReflection>());
    return health_.Open(builder, options_.addresses.health, std::nullopt,
                        {.message_bytes = 4096,
                         .connection_calls = 16,
                         .threads = 16,
                         .buffer_bytes = 64 << 20,
                         .keepalive = options_.keepalive});
  }

  ServerOptions options_;
  Admission admission_;
  const std::unique_ptr<Metrics> metrics_;
  const std::unique_ptr<grpc::Service> service_;
  grpc::CallbackGenericService unimplemented_;
  Port health_, calls_;
};

}  // namespace

std::string GrpcVersion() { return grpc::Version(); }

absl::StatusOr<std::unique_ptr<Server>> StartServer(ServerOptions options,
                                                    runtime::Runtime& runtime,
                                                    std::string backend_reason) {
  auto server =
      std::make_unique<GrpcServer>(std::move(options), runtime, std::move(backend_reason));
  GW_RETURN_IF_ERROR(server->Start());
  return server;
}

}  // namespace gradwire::service
