#include "client/cpp/channel.h"

#include <grpcpp/grpcpp.h>
#include <unistd.h>

#include <atomic>
#include <mutex>
#include <tuple>
#include <vector>

#include "client/cpp/failures.h"
#include "gradwire/status_macros.h"
#include "gradwire/v1/service.grpc.pb.h"

namespace gradwire::internal {
namespace {

using Stub = v1::EvaluationService::Stub;

std::atomic<pid_t> grpc_process = 0;  // The process in which gRPC's threads were started.

std::chrono::system_clock::time_point ForGrpc(Clock::time_point moment) {
  return std::chrono::system_clock::now() + (moment - Clock::now());
}

// What the calls of one channel share.
struct Line {
  struct OpenCall {
    grpc::ClientContext* context;
    bool suspendable;
  };

  void NoteInstance(const std::string& named) {
    const std::lock_guard lock(mutex);
    if (named.empty() || named == instance) return;
    if (!instance.empty()) ++instance_changes;
    instance = named;
  }

  // Needs the lock.
  void CancelIfBarred(const OpenCall& call) const {
    if (closed || (suspended && call.suspendable)) call.context->TryCancel();
  }

  void Set(bool Line::* flag, bool value) {
    const std::lock_guard lock(mutex);
    this->*flag = value;
    for (const OpenCall& call : open_calls) CancelIfBarred(call);
  }

  std::atomic<uint64_t> instance_changes = 0;
  std::mutex mutex;  // Guards the rest.
  std::string token, instance;
  std::vector<OpenCall> open_calls;
  bool suspended = false, closed = false;
};

// The context of one call, which other threads can cancel through its line.
class Context {
 public:
  explicit Context(Line& line, Clock::time_point deadline = CurrentDeadline(),
                   bool suspendable = true)
      : line_(line) {
    if (deadline != kNever) context_.set_deadline(ForGrpc(deadline));
    const std::lock_guard lock(line_.mutex);
    if (!line_.token.empty()) context_.AddMetadata("authorization", "Bearer " + line_.token);
    line_.open_calls.push_back({&context_, suspendable});
    line_.CancelIfBarred(line_.open_calls.back());
  }

  ~Context() {
    const std::lock_guard lock(line_.mutex);
    std::erase_if(line_.open_calls, [&](const auto& call) { return call.context == &context_; });
  }

  grpc::ClientContext* get() { return &context_; }
  Line& line() { return line_; }

  absl::Status ToStatus(const grpc::Status& ended) {
    if (ended.ok()) return absl::OkStatus();
    absl::Status status = FailureOf(ended);
    line_.NoteInstance(DetailOf(status).server_instance());
    return status;
  }

  absl::Status FailureOf(const grpc::Status& ended) const {
    absl::string_view detail;
    const auto& trailer = context_.GetServerTrailingMetadata();
    if (const auto entry = trailer.find("gradwire-error-bin"); entry != trailer.end()) {
      detail = {entry->second.data(), entry->second.size()};
    }
    return Failure(static_cast<absl::StatusCode>(ended.error_code()), ended.error_message(),
                   detail);
  }

 private:
  Line& line_;
  grpc::ClientContext context_;
};

template <typename Request, typename Response>
class GrpcStream final : public WireStream<Request, Response> {
 public:
  template <typename Method>
  GrpcStream(Stub& stub, Method method, Line& line)
      : context_(std::make_unique<Context>(line)), stream_((stub.*method)(context_->get())) {}

  ~GrpcStream() override {
    if (!CheckNotForked().ok()) {
      std::ignore = stream_.release();
      std::ignore = context_.release();
    } else if (!finished_) {
      context_->get()->TryCancel();
      stream_->Finish();
    }
  }

  absl::Status Write(const Request& request) override {
    return stream_->Write(request) ? absl::OkStatus() : WhyItEnded();
  }

  absl::Status WriteLast(const Request& request) override {
    closed_ = true;
    const bool sent = stream_->Write(request, grpc::WriteOptions().set_last_message());
    return sent ? absl::OkStatus() : WhyItEnded();
  }

  absl::Status Read(Response& response) override {
    if (!stream_->Read(&response)) return WhyItEnded();
    context_->line().NoteInstance(response.server_instance());
    return absl::OkStatus();
  }

  absl::Status Finish() override {
    GW_RETURN_IF_ERROR(CheckNotForked());
    if (!closed_) stream_->WritesDone();
    bool surplus = false;
    for (Response response; stream_->Read(&response);) surplus = true;
    finished_ = true;
    GW_RETURN_IF_ERROR(context_->ToStatus(stream_->Finish()));
    return surplus ? BadAnswer("it goes on after all that was asked for") : absl::OkStatus();
  }

 private:
  absl::Status WhyItEnded() {
    GW_RETURN_IF_ERROR(Finish());
    return BadAnswer("it ends before all that was asked for");
  }

  std::unique_ptr<Context> context_;
  std::unique_ptr<grpc::ClientReaderWriter<Request, Response>> stream_;
  bool closed_ = false, finished_ = false;
};

std::shared_ptr<grpc::Channel> Open(const std::string& address, const std::string& name,
                                    const std::optional<Tls>& tls) {
  grpc_process = getpid();
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(-1);
  // Notices a server that vanished during a long call, with fewer pings than the server allows.
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, 30'000);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  // By default gRPC waits up to two minutes to reconnect, and a new channel inherits the wait.
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 1'000);
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  // $https_proxy is set for the web, and a replica's address cannot be matched to $no_proxy.
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  if (name != address) {
    arguments.SetString(GRPC_ARG_DEFAULT_AUTHORITY, name);
    if (tls) arguments.SetSslTargetNameOverride(name);
  }
  return grpc::CreateCustomChannel(address,
                                   tls ? grpc::SslCredentials({tls->ca, tls->key, tls->cert})
                                       : grpc::InsecureChannelCredentials(),
                                   arguments);
}

}  // namespace

absl::Status CheckNotForked() {
  if (const pid_t first = grpc_process; first == 0 || first == getpid()) return absl::OkStatus();
  return absl::FailedPreconditionError(
      "gRPC cannot be used after a fork from a process that has connected; exec in the child, or "
      "fork before the first client is made, and connect in each");
}

struct Channel::Parts {
  template <typename Method, typename Request, typename Response>
  absl::Status Unary(Method method, const Request& request, Response& response,
                     std::optional<Clock::time_point> own_deadline = {}) {
    Context context(line, own_deadline.value_or(CurrentDeadline()), !own_deadline);
    GW_RETURN_IF_ERROR(context.ToStatus((stub.*method)(context.get(), request, &response)));
    line.NoteInstance(response.server_instance());
    return absl::OkStatus();
  }

  const std::string address, name;
  const std::optional<Tls> tls;
  const std::shared_ptr<grpc::Channel> channel = Open(address, name, tls);
  Line line;
  Stub stub{channel};
};

Channel::Channel(const std::string& address, const std::string& name,
                 const Credentials& credentials)
    : parts_(new Parts{address, name, credentials.tls}) {
  SetToken(credentials.token);
}

Channel::~Channel() {
  if (!CheckNotForked().ok()) std::ignore = parts_.release();
}

absl::Status Channel::Call(const v1::CompileRequest& request, v1::CompileResponse& response) const {
  return parts_->Unary(&Stub::Compile, request, response);
}

absl::Status Channel::Call(const v1::DeriveRequest& request, v1::DeriveResponse& response) const {
  return parts_->Unary(&Stub::Derive, request, response);
}

absl::Status Channel::Call(const v1::SumRequest& request, v1::SumResponse& response) const {
  return parts_->Unary(&Stub::Sum, request, response);
}

absl::Status Channel::Call(const v1::EvaluateLikelihoodRequest& request,
                           v1::EvaluateLikelihoodResponse& response) const {
  return parts_->Unary(&Stub::EvaluateLikelihood, request, response);
}

absl::Status Channel::Call(const v1::ExplainRequest& request, v1::ExplainResponse& response) const {
  return parts_->Unary(&Stub::Explain, request, response);
}

absl::Status Channel::Call(const v1::StatusRequest& request, v1::StatusResponse& response) const {
  return parts_->Unary(&Stub::Status, request, response);
}

absl::Status Channel::Call(const v1::ReleaseRequest& request, Clock::time_point deadline) const {
  v1::ReleaseResponse response;
  return parts_->Unary(&Stub::Release, request, response, deadline);
}

absl::Status Channel::Call(const v1::RenewRequest& request, v1::RenewResponse& response,
                           Clock::time_point deadline) const {
  return parts_->Unary(&Stub::Renew, request, response, deadline);
}

absl::Status Channel::Probe(v1::StatusResponse& response, Clock::time_point deadline) const {
  return parts_->Unary(&Stub::Status, v1::StatusRequest(), response, deadline);
}

bool Channel::AnswersAside(Clock::time_point deadline) const {
  Stub aside(Open(parts_->address, parts_->name, parts_->tls));
  Context context(parts_->line, deadline, /*suspendable=*/false);
  context.get()->set_wait_for_ready(true);
  v1::StatusResponse response;
  const grpc::Status ended = aside.Status(context.get(), v1::StatusRequest(), &response);
  const std::string instance = ended.ok() ? response.server_instance()
                                          : DetailOf(context.FailureOf(ended)).server_instance();
  const std::lock_guard lock(parts_->line.mutex);
  return !instance.empty() && instance == parts_->line.instance;
}

std::unique_ptr<EvaluateWire> Channel::OpenEvaluate() const {
  return std::make_unique<GrpcStream<v1::EvaluateRequest, v1::EvaluateResponse>>(
      parts_->stub, &Stub::Evaluate, parts_->line);
}

std::unique_ptr<UploadWire> Channel::OpenUpload() const {
  return std::make_unique<GrpcStream<v1::UploadRequest, v1::UploadResponse>>(
      parts_->stub, &Stub::Upload, parts_->line);
}

std::unique_ptr<FitWire> Channel::OpenFit() const {
  return std::make_unique<GrpcStream<v1::FitRequest, v1::FitResponse>>(parts_->stub, &Stub::Fit,
                                                                       parts_->line);
}

void Channel::WaitUntilConnected(Clock::time_point end) const {
  parts_->channel->WaitForConnected(ForGrpc(end));
}

void Channel::Close() const { parts_->line.Set(&Line::closed, true); }
void Channel::Suspend() const { parts_->line.Set(&Line::suspended, true); }
void Channel::Resume() const { parts_->line.Set(&Line::suspended, false); }

uint64_t Channel::instance_changes() const { return parts_->line.instance_changes; }

void Channel::SetToken(const std::string& token) const {
  const std::lock_guard lock(parts_->line.mutex);
  parts_->line.token = token;
}

}  // namespace gradwire::internal
