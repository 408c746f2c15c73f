#include "server/service/grpc_service.h"

#include <grpc/grpc.h>
#include <grpc/grpc_security_constants.h>
#include <grpcpp/impl/codegen/proto_utils.h>
#include <grpcpp/impl/service_type.h>
#include <grpcpp/server_context.h>
#include <grpcpp/support/method_handler.h>
#include <grpcpp/support/proto_buffer_reader.h>

#include <atomic>
#include <chrono>
#include <cstdlib>
#include <list>
#include <map>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "absl/random/random.h"
#include "absl/strings/str_cat.h"
#include "gradwire/status_macros.h"
#include "server/runtime/log.h"
#include "server/service/authentication.h"
#include "server/service/calls.h"
#include "server/service/list_entries.h"
#include "server/service/listen_address.h"
#include "server/service/lookup.h"
#include "server/service/unknown_fields.h"

// Every method is registered as a two-way stream of raw requests, which on the wire a unary call
// also is. The generated service would receive and parse a unary request before anyone had checked
// the token, and would report a streamed request that cannot be parsed as the end of its stream.

namespace gradwire::service {
namespace {

using google::protobuf::Message;
using runtime::Severity;
using Activity = Admission::Activity;
using Wire = grpc::ServerReaderWriter<Message, grpc::ByteBuffer>;
using Seconds = std::chrono::duration<double>;

// Random, since a counter would tell a tenant how busy the others are.
std::string NewId() {
  static std::mutex mutex;
  static auto* const random = new absl::BitGen;
  const std::lock_guard lock(mutex);
  return absl::StrCat(absl::Hex(absl::Uniform<uint64_t>(*random), absl::kZeroPad16));
}

// Status text travels in gRPC's small metadata, and some clients insist that it is UTF-8.
std::string Shortened(std::string message) {
  size_t end = 1500;
  if (message.size() <= end) return message;
  while (end > 0 && (message[end] & 0xC0) == 0x80) --end;
  return message.substr(0, end) + "...";
}

// What all calls share.
struct Shared {
  const ServerOptions& options;
  Admission& admission;
  runtime::Runtime& runtime;
  const std::string backend_reason;
  const std::string instance = NewId();
  const std::map<std::string, uint64_t> limits = {
      {"calls", options.limits.calls},
      {"tenant_calls", options.limits.tenant_calls},
      {"stall_seconds", options.limits.stall.count()},
      {"network_bytes", options.network_bytes},
      {"message_bytes", MostRequestBytes(options.network_bytes)}};
  runtime::LogThrottle refusals{"refused calls"};
};

class OpenCall;

struct Method {
  std::string name, path;
  absl::Status (*handle)(const Call&, OpenCall&);
  MethodMetrics& metrics;
  Severity success;  // How a call that ends with OK is logged.
};

// One call, from its first byte to its line in the log.
class OpenCall {
 public:
  OpenCall(Shared& shared, const Method& method, grpc::ServerContext& context, Wire& wire)
      : shared_(shared),
        method_(method),
        context_(context),
        wire_(wire),
        ticket_(shared.admission, [&context](const absl::Status& reason) {
          // TryCancel can only say CANCELLED.
          grpc_call_cancel_with_status(context.c_call(),
                                       static_cast<grpc_status_code>(reason.code()),
                                       std::string(reason.message()).c_str(), nullptr);
        }) {}

  grpc::Status Run() {
    const runtime::LogScope scope(id_, identity_.tenant());
    absl::Status status;
    try {
      status = AdmitAndHandle();
    } catch (const std::bad_alloc&) {
      status = absl::ResourceExhaustedError("the server is out of memory");
    } catch (const std::exception& failure) {
      status = absl::InternalError(absl::StrCat("the server failed: ", failure.what()));
    }
    if (absl::IsCancelled(status)) status = WhyCancelled();
    const std::string message = Shortened(std::string(status.message()));
    EndStep();
    method_.metrics.CountCall(status.code());
    Log(status.code(), message);
    if (status.ok()) return grpc::Status::OK;

    v1::ErrorDetail detail = DetailOf(status);
    detail.set_server_instance(shared_.instance);
    detail.set_request_id(id_);
    context_.AddTrailingMetadata("gradwire-error-bin", detail.SerializeAsString());
    return {static_cast<grpc::StatusCode>(status.code()), message};
  }

  absl::Status CheckOpen() {
    EndStep();
    GW_RETURN_IF_ERROR(identity_.CheckStillValid());
    return shared_.admission.CheckOpen();
  }

  // False at the end of the stream.
  absl::StatusOr<bool> Read(Message& request) {
    EndStep();
    grpc::ByteBuffer bytes;
    ticket_.Begin(Activity::kReading);
    const bool more = wire_.Read(&bytes);
    ticket_.Begin(Activity::kWorking);
    if (!more) {
      if (IsCancelled()) return absl::CancelledError();
      return false;
    }
    last_asked_ = Admission::Clock::now();
    GW_RETURN_IF_ERROR(CheckOpen());
    ++requests_;
    method_.metrics.CountStep();
    GW_RETURN_IF_ERROR(MakeRoomToParse(bytes, *request.GetDescriptor()));
    if (!grpc::SerializationTraits<Message>::Deserialize(&bytes, &request).ok()) {
      return absl::InvalidArgumentError(
          absl::StrCat("request ", requests_, " of the call cannot be parsed as a ",
                       std::string(request.GetDescriptor()->full_name())));
    }
    GW_RETURN_IF_ERROR(RefuseUnknownFields(request));
    return true;
  }

  template <typename Response>
  absl::Status Write(Response& response, bool is_last = false) {
    GW_RETURN_IF_ERROR(identity_.CheckStillValid());
    response.set_server_instance(shared_.instance);
    // A last message leaves in one packet with the status, but only after the ticket has gone. So
    // one that could have to wait for the client is sent apart.
    constexpr size_t kSmallBytes = 16 << 10;
    grpc::WriteOptions options;
    if (is_last && response.ByteSizeLong() <= kSmallBytes) options.set_last_message();
    ticket_.Begin(Activity::kWriting);
    const bool written = wire_.Write(response, options);
    ticket_.Begin(Activity::kWorking);
    return written ? absl::OkStatus() : absl::CancelledError();
  }

 private:
  // A stream's header lasts as long as the call, and any later request until the next one.
  absl::Status MakeRoomToParse(grpc::ByteBuffer& bytes, const google::protobuf::Descriptor& type) {
    constexpr size_t kShortBytes = 8 << 10;  // No list in so few can matter.
    const size_t length = bytes.Length();
    const uint64_t most = MostListEntries(shared_.runtime);
    std::optional<runtime::Reservation>& memory = requests_ == 1 ? first_request_ : last_request_;
    memory.reset();
    // An entry takes at least two bytes.
    if (length <= kShortBytes && length / 2 <= most) return absl::OkStatus();
    grpc::ProtoBufferReader reader(&bytes);
    GW_ASSIGN_OR_RETURN(const uint64_t entries, CountListEntries(reader, type, most));
    memory.emplace(shared_.runtime.call_memory.Of(identity_.tenant()));
    return memory->ResizeBytes(ParsedBytes(length, entries));
  }

  absl::Status AdmitAndHandle() {
    GW_RETURN_IF_ERROR(Authenticate());
    GW_RETURN_IF_ERROR(ticket_.Enter(identity_.tenant()));
    admitted_ = true;
    const runtime::Caller caller{
        .tenant = identity_.tenant(),
        .cancellation = backends::Cancellation([this] { return WasCancelledLately(); }),
        .usage = &step_};
    return method_.handle({shared_.runtime, shared_.backend_reason, caller, &shared_.limits},
                          *this);
  }

  absl::Status Authenticate() {
    // A Unix socket is guarded by its mode.
    if (const std::string& address = shared_.options.addresses.calls;
        shared_.options.own_user_only && !IsUnixSocket(address)) {
      return CheckIsOwnUser(context_.peer(), address);
    }
    if (!shared_.options.authenticates()) return absl::OkStatus();
    std::vector<std::string_view> values;
    if (const Tokens* tokens = shared_.options.tokens.get()) {
      auto [each, end] = context_.client_metadata().equal_range("authorization");
      for (; each != end; ++each) values.emplace_back(each->second.data(), each->second.size());
      return identity_.ProveByToken(*tokens, values);
    }
    const auto peer = context_.auth_context();
    for (const grpc::string_ref& name : peer->FindPropertyValues(GRPC_X509_CN_PROPERTY_NAME)) {
      values.emplace_back(name.data(), name.size());
    }
    return identity_.ProveByCommonName(values);
  }

  bool IsOverdue(std::chrono::milliseconds margin = {}) const {
    return std::chrono::system_clock::now() + margin >= deadline_;
  }

  bool IsCancelled() const {
    return !ticket_.interruption().ok() || IsOverdue() || context_.IsCancelled();
  }

  // For any thread. Asking gRPC polls the network, which a short step should not pay for.
  bool WasCancelledLately() {
    if (cancelled_) return true;
    const Admission::Clock::time_point now = Admission::Clock::now();
    if (now - last_asked_.load() < std::chrono::milliseconds(1)) return false;
    last_asked_ = now;
    if (IsCancelled()) cancelled_ = true;
    return cancelled_;
  }

  absl::Status WhyCancelled() const {
    GW_RETURN_IF_ERROR(ticket_.interruption());
    // A client cancels at its own deadline, which is a little earlier than the one that it sent.
    if (IsOverdue(std::chrono::milliseconds(20))) {
      return absl::DeadlineExceededError("the call's deadline passed");
    }
    return absl::CancelledError("the client has gone, cancelled the call, or broken a gRPC limit");
  }

  void EndStep() {
    method_.metrics.Add(step_);
    total_ += step_;
    step_ = {};
  }

  void Log(absl::StatusCode code, const std::string& message) const {
    Severity severity = code == absl::StatusCode::kOk ? method_.success : Severity::kInfo;
    if (code == absl::StatusCode::kUnauthenticated) severity = Severity::kWarning;
    if (code == absl::StatusCode::kInternal) severity = Severity::kError;
    if (!(admitted_ ? runtime::IsLogged(severity) : shared_.refusals.Allows(severity))) return;
    runtime::Log(severity, message.empty() ? "done" : message,
                 {{"method", method_.name},
                  {"code", absl::StatusCodeToString(code)},
                  {"peer", context_.peer()},
                  {"requests", static_cast<double>(requests_)},
                  {"seconds", Seconds(Admission::Clock::now() - start_).count()},
                  {"queue_seconds", Seconds(total_.queued).count()},
                  {"compute_seconds", Seconds(total_.computing).count()},
                  {"compile_seconds", Seconds(total_.compiling).count()},
                  {"events", static_cast<double>(total_.events)}});
  }

  Shared& shared_;
  const Method& method_;
  grpc::ServerContext& context_;
  Wire& wire_;
  const std::string id_ = NewId();
  const Admission::Clock::time_point start_ = Admission::Clock::now();
  const std::chrono::system_clock::time_point deadline_ = context_.deadline();
  std::atomic<Admission::Clock::time_point> last_asked_ = start_;
  std::atomic<bool> cancelled_ = false;
  Identity identity_;
  Admission::Ticket ticket_;
  bool admitted_ = false;
  uint64_t requests_ = 0;
  std::optional<runtime::Reservation> first_request_, last_request_;
  runtime::Usage step_, total_;
};

template <typename Request, typename Response>
absl::Status Unary(const Call& call, OpenCall& open) {
  Request request;
  GW_ASSIGN_OR_RETURN(const bool sent, open.Read(request));
  if (!sent) return absl::InvalidArgumentError("the call has no request");
  Response response;
  GW_RETURN_IF_ERROR(Handle(call, request, response));
  return open.Write(response, /*is_last=*/true);
}

template <typename Request, typename Response>
absl::Status Streaming(const Call& call, OpenCall& open) {
  class Typed final : public Stream<Request, Response> {
   public:
    explicit Typed(OpenCall& open) : open_(open) {}
    absl::StatusOr<bool> Read(Request& request) override {
      request = {};  // Parsing would keep the memory of the last one, which is no longer counted.
      return open_.Read(request);
    }
    absl::Status Write(Response& response) override { return open_.Write(response); }
    absl::Status WriteLast(Response& response) override {
      return open_.Write(response, /*is_last=*/true);
    }
    absl::Status CheckOpen() override { return open_.CheckOpen(); }

   private:
    OpenCall& open_;
  } stream(open);
  return Handle(call, stream);
}

// As a stream of one request, so that its memory is counted until the client has the response.
template <typename Request, typename Response>
absl::Status UnaryAsStream(const Call& call, OpenCall& open) {
  class Once final : public Stream<Request, Response> {
   public:
    explicit Once(OpenCall& open) : open_(open) {}
    absl::StatusOr<bool> Read(Request& request) override {
      if (std::exchange(read_, true)) return false;
      GW_ASSIGN_OR_RETURN(const bool sent, open_.Read(request));
      if (!sent) return absl::InvalidArgumentError("the call has no request");
      return true;
    }
    absl::Status Write(Response& response) override {
      return open_.Write(response, /*is_last=*/true);
    }

   private:
    OpenCall& open_;
    bool read_ = false;
  } stream(open);
  return Handle(call, stream);
}

class Service final : public grpc::Service {
 public:
  Service(const ServerOptions& options, Admission& admission, Metrics& metrics,
          runtime::Runtime& runtime, std::string backend_reason)
      : shared_{options, admission, runtime, std::move(backend_reason)}, metrics_(metrics) {
    // Only the calls that no fit repeats are worth a line when they succeed.
    Add("Compile", Unary<v1::CompileRequest, v1::CompileResponse>, Severity::kInfo);
    Add("Upload", Streaming<v1::UploadRequest, v1::UploadResponse>, Severity::kInfo);
    Add("Evaluate", Streaming<v1::EvaluateRequest, v1::EvaluateResponse>);
    Add("Release", Unary<v1::ReleaseRequest, v1::ReleaseResponse>);
    Add("Renew", Unary<v1::RenewRequest, v1::RenewResponse>);
    Add("Derive", Unary<v1::DeriveRequest, v1::DeriveResponse>);
    Add("Sum", UnaryAsStream<v1::SumRequest, v1::SumResponse>);
    Add("SumStream", Streaming<v1::SumRequest, v1::SumResponse>);
    Add("EvaluateLikelihood",
        UnaryAsStream<v1::EvaluateLikelihoodRequest, v1::EvaluateLikelihoodResponse>);
    Add("Fit", Streaming<v1::FitRequest, v1::FitResponse>);
    Add("Explain", Unary<v1::ExplainRequest, v1::ExplainResponse>);
    Add("Status", Unary<v1::StatusRequest, v1::StatusResponse>);
    if (std::ssize(methods_) != contract_.method_count()) std::abort();  // One has no handler.
  }

 private:
  void Add(const std::string& name, absl::Status (*handle)(const Call&, OpenCall&),
           Severity success = Severity::kDebug) {
    const bool streams = contract_.FindMethodByName(name)->client_streaming();
    methods_.push_back({name, absl::StrCat("/", kServiceName, "/", name), handle,
                        metrics_.AddMethod(name, streams), success});
    const Method& method = methods_.back();
    const auto run = [&method](Service* self, grpc::ServerContext* context, Wire* wire) {
      return OpenCall(self->shared_, method, *context, *wire).Run();
    };
    // As the generated code does it. gRPC owns both objects.
    AddMethod(new grpc::internal::RpcServiceMethod(
        method.path.c_str(), grpc::internal::RpcMethod::BIDI_STREAMING,
        new grpc::internal::BidiStreamingHandler<Service, grpc::ByteBuffer, Message>(run, this)));
  }

  const google::protobuf::ServiceDescriptor& contract_ =
      *v1::SumRequest::descriptor()->file()->pool()->FindServiceByName(kServiceName);
  Shared shared_;
  Metrics& metrics_;
  std::list<Method> methods_;
};

}  // namespace

std::unique_ptr<grpc::Service> MakeService(const ServerOptions& options, Admission& admission,
                                           Metrics& metrics, runtime::Runtime& runtime,
                                           std::string backend_reason) {
  return std::make_unique<Service>(options, admission, metrics, runtime, std::move(backend_reason));
}

}  // namespace gradwire::service
