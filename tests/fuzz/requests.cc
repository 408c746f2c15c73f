// Fuzzes the service's handlers with a series of calls by two tenants, on the reference backend.

#include <google/protobuf/io/zero_copy_stream_impl_lite.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "gradwire/ir/ids.h"
#include "gradwire/ir/proto.h"
#include "gradwire/status_macros.h"
#include "server/backends/reference/reference_backend.h"
#include "server/service/calls.h"
#include "server/service/list_entries.h"
#include "server/service/lookup.h"
#include "server/service/unknown_fields.h"
#include "tests/fuzz/damage.h"
#include "tests/fuzz/make_requests.h"

namespace gradwire::fuzz {
namespace {

constexpr const char* kTenants[] = {"alice", "bob"};
constexpr int kMostCalls = 24;
// A few bytes may ask for hours of work, so every client gives up after this many.
constexpr int kMostResponses = 16, kMostPolls = 200;

// Small enough that a short series of calls meets them.
runtime::Runtime::Options SmallOptions() {
  runtime::Runtime::Options options;
  options.limits = {.values = 400,
                    .operations = 2000,
                    .parameters = 10,
                    .column_parts = 256,
                    .matrix_side = 7,
                    .vector_length = 16};
  options.cache.memory_bytes = 2 << 20;
  options.dataset_bytes = 64 << 10;
  options.call_bytes = 16 << 20;
  options.call_limits = {.points = 64,
                         .terms = 4,
                         .result_bytes = 16 << 10,
                         .moment_parameters = 6,
                         .fits = 4,
                         .fit_parameters = 8};
  options.holds.holders = 3;
  options.holds.record_bytes = 16 << 10;
  options.stored_column_bytes = 8 << 10;
  return options;
}

void RequireReadable(const google::protobuf::Message& message) {
  const std::unique_ptr<google::protobuf::Message> read(message.New());
  Require(read->ParseFromString(message.SerializeAsString()), "a client can parse each reply");
}

template <typename Request, typename Response>
class ScriptedStream : public service::Stream<Request, Response> {
 public:
  // `react` sees each response, and may add requests.
  using React = std::function<void(const Response&, std::vector<Request>&)>;

  ScriptedStream(std::vector<Request> requests, React react)
      : requests_(std::move(requests)), react_(std::move(react)) {}

  absl::StatusOr<bool> Read(Request& request) override {
    if (next_ == requests_.size()) return false;
    request = requests_[next_++];
    GW_RETURN_IF_ERROR(service::RefuseUnknownFields(request));
    return true;
  }

  absl::Status Write(Response& response) override {
    RequireReadable(response);
    last_ = response;
    if (react_) react_(response, requests_);
    return ++written_ < kMostResponses ? absl::OkStatus() : absl::CancelledError("gone");
  }

  const Response& last() const { return last_; }

 private:
  std::vector<Request> requests_;
  const React react_;
  size_t next_ = 0;
  int written_ = 0;
  Response last_;
};

class Session {
 public:
  Session(Choices& choices, const backends::Backend& backend)
      : choices_(choices), runtime_(backend, SmallOptions()) {}

  void Step() {
    tenant_ = kTenants[choices_.OneIn(8) ? 1 : 0];
    if (kernels_.empty() || choices_.OneIn(5)) return Compile();
    Subject& subject = kernels_[choices_.Below(kernels_.size())];
    const v1::CompileResponse& kernel = subject.kernel;
    if (subject.dataset.id().empty() || choices_.OneIn(8)) return Upload(subject);
    const v1::DatasetInfo dataset = choices_.OneIn(8) ? choices_.Among(datasets_) : subject.dataset;
    switch (choices_.Below(16)) {
      case 0:
        return Evaluate(MakeEvaluate(choices_, kernel, nullptr));
      case 1:
        return Evaluate(MakeEvaluate(choices_, kernel, &dataset));
      case 2:
      case 3:
      case 4:
        return Derive(subject, dataset);
      case 5:
        return Explain(kernel);
      case 6:
        Unary<v1::ReleaseResponse>(MaybeDamaged(MakeRelease(choices_, dataset)));
        return;
      case 7:
        if (choices_.OneIn(2)) return Renew(dataset);
        Unary<v1::StatusResponse>(MaybeDamaged(v1::StatusRequest()));
        return;
      case 8:
        return EvaluateLikelihood(kernel, dataset);
      case 9:
      case 10:
      case 11:
        return Fit(kernel, dataset);
      default:
        return Sum(kernel, dataset);
    }
  }

  // Whatever failed on the way, nothing may be left once every holder has let go.
  void Finish() {
    for (const auto& [tenant, id] : given_) {
      for (const std::string& holder : holders_) runtime_.datasets.Release({tenant}, id, holder);
    }
    const runtime::Totals totals = runtime_.totals();
    Require(totals.datasets == 0 && totals.dataset_bytes == 0, "released memory is free again");
    Require(runtime_.call_memory.used() == 0, "a call that has ended holds no memory");
  }

 private:
  // A kernel, and the latest dataset that was made to suit it.
  struct Subject {
    v1::CompileResponse kernel;
    v1::DatasetInfo dataset;
  };

  void Compile() {
    const auto request = MaybeDamaged(MakeCompile(choices_, runtime_.limits));
    // The server may keep a kernel although one of its uses is refused.
    if (const auto valid = ir::FromProto(request.kernel()); valid.ok()) {
      given_.emplace(tenant_, ir::KernelId(*valid));
    }
    if (const auto response = Unary<v1::CompileResponse>(request)) kernels_.push_back({*response});
  }

  void Explain(const v1::CompileResponse& kernel) {
    v1::ExplainRequest request = MaybeDamaged(MakeExplain(choices_, kernel));
    // A true architecture would start NVRTC in a child process.
    if (request.gpu_architecture() < 1000) request.clear_gpu_architecture();
    if (Unary<v1::ExplainResponse>(request)) RequireOwn(request.kernel_id());
  }

  void Upload(Subject& subject) {
    std::vector<v1::UploadRequest> requests = MakeUpload(choices_, subject.kernel);
    if (choices_.OneIn(6)) requests[0].mutable_header()->set_dataset_id(subject.dataset.id());
    if (choices_.OneIn(8)) requests.back().mutable_commit()->set_dataset_id(subject.dataset.id());
    MaybeDamage(requests);
    for (const auto& request : requests) Note(request.header().hold());
    const auto response = Streaming<v1::UploadResponse>(requests);
    if (response) Keep(subject, response->dataset());
  }

  void Derive(Subject& subject, const v1::DatasetInfo& source) {
    const auto request = MaybeDamaged(MakeDerive(choices_, subject.kernel, source));
    Note(request.hold());
    Note(request.source().hold());
    if (const auto response = Unary<v1::DeriveResponse>(request)) {
      RequireOwn(request.source().id());
      Keep(subject, response->dataset());
    }
  }

  void Evaluate(std::vector<v1::EvaluateRequest> requests) {
    MaybeDamage(requests);
    for (const auto& request : requests) Note(request.header().dataset().hold());
    if (!Streaming<v1::EvaluateResponse>(requests)) return;
    const v1::EvaluateHeader& header = requests.front().header();
    RequireOwn(header.kernel_id());
    if (header.has_dataset()) RequireOwn(header.dataset().id());
  }

  void Sum(const v1::CompileResponse& kernel, const v1::DatasetInfo& dataset) {
    std::vector<v1::SumRequest> requests(choices_.OneIn(4) ? 2 : 1);
    for (v1::SumRequest& request : requests) {
      do {
        *request.add_terms() = MakeTerm(choices_, kernel, dataset);
      } while (choices_.OneIn(4));
    }
    MaybeDamage(requests);
    for (const auto& request : requests) {
      for (const v1::Term& term : request.terms()) Note(term.dataset().hold());
    }
    const auto response = Streaming<v1::SumResponse>(requests);
    if (!response || requests.empty()) return;
    Require(response->terms_size() == requests.back().terms_size(), "each term is answered");
    for (const v1::Term& term : requests.back().terms()) {
      if (!term.kernel_id().empty()) RequireOwn(term.kernel_id());
      RequireOwn(term.dataset().id());
    }
  }

  void EvaluateLikelihood(const v1::CompileResponse& kernel, const v1::DatasetInfo& dataset) {
    auto request = MaybeDamaged(MakeEvaluateLikelihood(choices_, kernel, dataset));
    for (const v1::LikelihoodQuery& query : request.queries()) Note(query.likelihood());
    for (int round = 0; round < kMostResponses; ++round) {
      const auto response = Streaming<v1::EvaluateLikelihoodResponse>(std::vector{request});
      if (!response) return;
      if (response->wanted().empty()) {
        Require(response->answers_size() == request.queries_size(), "each query is answered");
        break;
      }
      const v1::RelayedSums sums = MaybeDamaged(MakeRelayedSums(choices_, response->wanted()));
      request.mutable_relayed_sums()->MergeFrom(sums.results());
    }
    for (const v1::LikelihoodQuery& query : request.queries()) {
      RequireOwn(query.likelihood(), request.relayed());
    }
  }

  void Fit(const v1::CompileResponse& kernel, const v1::DatasetInfo& dataset) {
    const v1::FitRequest first = MaybeDamaged(MakeFit(choices_, kernel, dataset));
    const v1::FitHeader& header = first.header();
    for (const v1::Likelihood& likelihood : header.likelihoods()) Note(likelihood);
    std::set<uint32_t> ended;
    const auto react = [&](const v1::FitResponse& response, std::vector<v1::FitRequest>& requests) {
      for (const v1::FitOutcome& outcome : response.outcomes()) {
        Require(ended.insert(outcome.task()).second, "a task ends once");
        const auto finite = [](double number) { return std::isfinite(number); };
        Require(outcome.status() != v1::FIT_STATUS_MINIMUM ||
                    (finite(outcome.objective()) && std::ranges::all_of(outcome.values(), finite)),
                "a minimum is finite");
      }
      if (response.wanted().empty()) return;
      *requests.emplace_back().mutable_sums() =
          MaybeDamaged(MakeRelayedSums(choices_, response.wanted()));
    };
    if (!Streaming<v1::FitResponse>(std::vector{first}, react)) return;
    Require(std::ssize(ended) == header.tasks_size(), "each task has an outcome");
    for (const auto& likelihood : header.likelihoods()) RequireOwn(likelihood, header.relayed());
  }

  template <typename Request>
  Request MaybeDamaged(Request request) {
    if (choices_.OneIn(4)) Damage(choices_, request);
    if (choices_.OneIn(8)) CountEntries(request);
    return request;
  }

  // The count comes before parsing, so it also meets bytes that no parser would take.
  void CountEntries(const google::protobuf::Message& request) {
    std::string wire = request.SerializeAsString();
    for (int k = choices_.Below(4); k > 0 && !wire.empty(); --k) {
      wire[choices_.Below(wire.size())] = static_cast<char>(choices_.Below(256));
    }
    google::protobuf::io::ArrayInputStream bytes(wire.data(), static_cast<int>(wire.size()));
    Require(service::CountListEntries(bytes, *request.GetDescriptor(), wire.size()).ok(),
            "a request has no more entries than bytes");
  }

  template <typename Request>
  void MaybeDamage(std::vector<Request>& stream) {
    Request& victim = stream[choices_.Below(stream.size())];
    victim = MaybeDamaged(victim);
    if (choices_.OneIn(32)) std::swap(victim, stream[choices_.Below(stream.size())]);
    if (choices_.OneIn(32)) stream.pop_back();
  }

  void Renew(const v1::DatasetInfo& dataset) {
    const v1::RenewRequest request = MaybeDamaged(MakeRenew(choices_, dataset));
    for (const v1::DatasetReference& reference : request.datasets()) Note(reference.hold());
    Unary<v1::RenewResponse>(request);
  }

  template <typename Response, typename Request>
  std::optional<Response> Unary(const Request& request) {
    Response response;
    const bool served = Serve([&](const service::Call& call) {
      GW_RETURN_IF_ERROR(service::RefuseUnknownFields(request));
      return service::Handle(call, request, response);
    });
    if (!served) return std::nullopt;
    RequireReadable(response);
    return response;
  }

  // Returns the last response.
  template <typename Response, typename Request>
  std::optional<Response> Streaming(
      const std::vector<Request>& requests,
      typename ScriptedStream<Request, Response>::React react = nullptr) {
    ScriptedStream<Request, Response> stream(requests, std::move(react));
    const auto handle = [&](const service::Call& call) { return service::Handle(call, stream); };
    return Serve(handle) ? std::optional(stream.last()) : std::nullopt;
  }

  bool Serve(absl::FunctionRef<absl::Status(const service::Call&)> handle) {
    int polls_left = choices_.OneIn(16) ? choices_.Below(6) : kMostPolls;
    const backends::Cancellation cancellation([&] { return polls_left-- <= 0; });
    const std::string reason = "it was asked for";
    const absl::Status status = handle({runtime_, reason, {tenant_, cancellation}});
    if (status.ok()) return true;
    Require(!absl::IsInternal(status) && !absl::IsUnknown(status) && !status.message().empty(),
            "a refusal blames the request, and says why", status.ToString());
    RequireReadable(service::DetailOf(status));
    return false;
  }

  void Note(const v1::Hold& hold) { holders_.insert(hold.holder()); }

  void Note(const v1::Likelihood& likelihood) {
    for (const v1::LikelihoodDataset& dataset : likelihood.datasets()) {
      for (const v1::DatasetShard& shard : dataset.shards()) Note(shard.dataset().hold());
    }
  }

  void Keep(Subject& subject, const v1::DatasetInfo& dataset) {
    given_.emplace(tenant_, dataset.id());
    datasets_.push_back(dataset);
    subject.dataset = dataset;
  }

  void RequireOwn(const std::string& id) const {
    Require(given_.contains({tenant_, id}), "a tenant can use only what it sent itself", id);
  }

  void RequireOwn(const v1::Likelihood& likelihood, bool relayed) const {
    for (const v1::LikelihoodPart& part : likelihood.parts()) RequireOwn(part.kernel().kernel_id());
    if (relayed) return;
    for (const v1::LikelihoodDataset& dataset : likelihood.datasets()) {
      for (const v1::DatasetShard& shard : dataset.shards()) RequireOwn(shard.dataset().id());
    }
  }

  Choices& choices_;
  runtime::Runtime runtime_;
  std::string tenant_;
  // Of both tenants, so that each tries the other's ids.
  std::vector<Subject> kernels_;
  std::vector<v1::DatasetInfo> datasets_;
  std::set<std::pair<std::string, std::string>> given_;  // A tenant, and an id of its own.
  std::set<std::string> holders_;
};

}  // namespace
}  // namespace gradwire::fuzz

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const auto backend = gradwire::backends::MakeReferenceBackend();
  gradwire::fuzz::Choices choices(data, size);
  gradwire::fuzz::Session session(choices, *backend);
  for (int calls = 0; calls < gradwire::fuzz::kMostCalls && choices.more(); ++calls) session.Step();
  session.Finish();
  return 0;
}
