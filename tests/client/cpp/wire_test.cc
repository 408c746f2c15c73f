// The client against a scripted server, for what a real one cannot be made to do on cue.

#include <grpcpp/grpcpp.h>

#include <atomic>
#include <climits>
#include <functional>
#include <thread>
#include <utility>

#include "gradwire/fit.h"
#include "gradwire/ir/ids.h"
#include "gradwire/ir/proto.h"
#include "gradwire/v1/error.pb.h"
#include "gradwire/v1/service.grpc.pb.h"
#include "tests/client/cpp/with_server.h"

namespace gradwire {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
constexpr auto kInternal = absl::StatusCode::kInternal;

template <typename Response, typename Request>
using Stream = grpc::ServerReaderWriter<Response, Request>;

// Answers as if every kernel were its one column, every sum and likelihood 1, and every start a
// minimum. The scripts can spoil that.
class Wire : public testing::Test, private v1::EvaluationService::Service {
 protected:
  Wire() {
    grpc::ServerBuilder builder;
    builder.AddListeningPort(folder_.socket_address(), grpc::InsecureServerCredentials());
    server_ = builder.RegisterService(this).BuildAndStart();
    client_ = Client::Connect(folder_.socket_address()).value();
    kernel_ = client_->Compile(ScalarModel(Column("x")).value()).value();
  }
  ~Wire() override { server_->Shutdown(); }

  std::string address() const { return folder_.socket_address(); }

  // Makes the server the only one in a list.
  void ConnectAsReplica(const ConnectOptions& options) {
    client_ = Client::Connect({folder_.socket_address()}, options).value();
    kernel_ = client_->Compile(kernel_->model()).value();
  }

  Dataset Events(size_t count) { return client_->Upload({{"x", Counting(count)}}).value(); }

  Likelihood OfOneParameter() {
    const Model model = ScalarModel(Parameter("a") * Column("x")).value();
    return Likelihood::Create(*client_, model, Events(2)).value();
  }

  // The client makes one call at a time, so these need no lock.
  std::function<grpc::Status(v1::EvaluateResponse&)> on_batch_;
  std::function<grpc::Status(grpc::ServerContext&, v1::SumResponse&)> on_sum_;
  std::function<void(v1::EvaluateLikelihoodResponse&)> on_likelihood_;
  int outcomes_per_call_ = INT_MAX;  // After so many, a Fit call fails as if the server drained.
  // The client may hang up on a call that is still being answered, so this one is atomic.
  std::atomic<void (*)(v1::FitResponse&)> spoil_outcome_ = +[](v1::FitResponse&) {};
  int uploads_to_break_ = 0;
  int compiles_ = 0, sums_ = 0, likelihoods_ = 0, upload_messages_ = 0;
  std::vector<std::string> features_;
  std::vector<std::vector<double>> starts_received_;  // For each Fit call.
  std::vector<uint64_t> rows_received_;               // The first row of each batch.
  std::optional<Client> client_;
  std::optional<Kernel> kernel_;

 private:
  grpc::Status Status(grpc::ServerContext*, const v1::StatusRequest*,
                      v1::StatusResponse* response) override {
    for (const std::string& feature : features_) response->add_features(feature);
    return {};
  }

  grpc::Status Compile(grpc::ServerContext*, const v1::CompileRequest* request,
                       v1::CompileResponse* response) override {
    ++compiles_;
    response->set_kernel_id(ir::KernelId(ir::FromProto(request->kernel()).value()));
    return {};
  }

  grpc::Status Evaluate(grpc::ServerContext*,
                        Stream<v1::EvaluateResponse, v1::EvaluateRequest>* stream) override {
    v1::EvaluateRequest request;
    stream->Read(&request);
    for (uint64_t row = request.header().first_row(); stream->Read(&request);
         row += request.batch().row_count()) {
      rows_received_.push_back(row);
      v1::EvaluateResponse response;
      response.set_first_row(row);
      response.set_row_count(request.batch().row_count());
      response.add_outputs(request.batch().columns(0));
      if (grpc::Status status = on_batch_(response); !status.ok()) return status;
      stream->Write(response);
      if (response.row_count() < request.batch().row_count()) break;
    }
    return {};
  }

  grpc::Status Upload(grpc::ServerContext*,
                      Stream<v1::UploadResponse, v1::UploadRequest>* stream) override {
    v1::UploadRequest request;
    v1::UploadResponse response;
    stream->Read(&request);
    ++upload_messages_;
    const v1::UploadHeader header = request.header();
    if (!header.has_events()) stream->Write(response);
    uint64_t rows = header.events().row_count();
    for (; stream->Read(&request); ++upload_messages_) {
      if (!request.has_batch()) break;
      rows += request.batch().row_count();
      if (uploads_to_break_-- > 0) return {grpc::UNAVAILABLE, "restarting"};
    }
    row_counts_[header.dataset_id()] = rows;
    response.mutable_dataset()->set_id(header.dataset_id());
    response.mutable_dataset()->set_row_count(rows);
    stream->Write(response);
    return {};
  }

  grpc::Status Sum(grpc::ServerContext* context, const v1::SumRequest* request,
                   v1::SumResponse* response) override {
    ++sums_;
    for (const v1::Term& term : request->terms()) {
      v1::TermResult& result = *response->add_terms();
      result.set_row_count(row_counts_[term.dataset().id()]);
      result.add_points()->set_value(1);
    }
    return on_sum_ ? on_sum_(*context, *response) : grpc::Status();
  }

  grpc::Status EvaluateLikelihood(grpc::ServerContext*, const v1::EvaluateLikelihoodRequest*,
                                  v1::EvaluateLikelihoodResponse* response) override {
    ++likelihoods_;
    response->add_answers()->add_values(1);
    if (on_likelihood_) on_likelihood_(*response);
    return {};
  }

  // It answers the last task first.
  grpc::Status Fit(grpc::ServerContext*, Stream<v1::FitResponse, v1::FitRequest>* stream) override {
    v1::FitRequest request;
    stream->Read(&request);
    std::vector<double> starts;
    for (const v1::FitTask& task : request.header().tasks()) starts.push_back(task.start(0));
    starts_received_.push_back(starts);
    for (size_t task = starts.size(); task-- > 0;) {
      v1::FitResponse response;
      v1::FitOutcome& outcome = *response.add_outcomes();
      outcome.set_task(task);
      outcome.set_status(v1::FIT_STATUS_MINIMUM);
      outcome.add_values(starts[task]);
      if (std::cmp_greater(starts.size() - task, outcomes_per_call_))
        return {grpc::UNAVAILABLE, ""};
      spoil_outcome_.load()(response);
      stream->Write(response);
    }
    return {};
  }

  const TemporaryFolder folder_;
  std::unique_ptr<grpc::Server> server_;
  std::map<std::string, uint64_t> row_counts_;
};

TEST_F(Wire, ABrokenStreamResumesAtTheFirstUnansweredBatch) {
  on_batch_ = [&](v1::EvaluateResponse&) {
    return rows_received_.size() == 2 ? grpc::Status(grpc::UNAVAILABLE, "") : grpc::Status();
  };
  const std::vector<double> xs = Counting(300'000);
  EXPECT_TRUE(kernel_->Evaluate({{"x", xs}}, {}).value().values == xs);
  constexpr uint64_t kMebibyte = (1 << 20) / sizeof(double);
  EXPECT_THAT(rows_received_, ElementsAre(0, kMebibyte, kMebibyte, 2 * kMebibyte));
}

TEST_F(Wire, ABrokenUploadStartsAgain) {
  uploads_to_break_ = 2;
  EXPECT_EQ(Events(1'000'000).row_count(), 1'000'000);
}

TEST_F(Wire, RowsAnsweredMustBeTheRowsSent) {
  using Response = v1::EvaluateResponse;
  const std::pair<void (*)(Response&), const char*> faults[] = {
      {[](Response& r) {
         r.set_row_count(1);
         r.mutable_outputs(0)->resize(8);
       },
       "it ends before"},
      {[](Response& r) {
         r.set_row_count(3);
         r.mutable_outputs(0)->resize(24);
       },
       "not due"},
      {[](Response& r) { r.set_first_row(1); }, "not due"},
      {[](Response& r) { r.set_point(1); }, "not due"},
      {[](Response& r) { r.mutable_outputs(0)->resize(8); }, "do not match"},
      {[](Response& r) { r.clear_outputs(); }, "number of outputs"}};
  for (const auto& [fault, words] : faults) {
    on_batch_ = [spoil = fault](Response& response) {
      spoil(response);
      return grpc::Status();
    };
    EXPECT_THAT(kernel_->Evaluate({{"x", Counting(2)}}, {}), FailsWith(kInternal, words));
  }
}

TEST_F(Wire, APartialSumIsNeverTakenForAWholeOne) {
  using Response = v1::SumResponse;
  const std::pair<void (*)(Response&), const char*> faults[] = {
      {[](Response& r) { r.mutable_terms(0)->set_row_count(4); }, "covers 4 events"},
      {[](Response& r) { r.mutable_terms(0)->set_first_row(1); }, "from row 1"},
      {[](Response& r) { r.mutable_terms(0)->clear_points(); }, "0 points"},
      {[](Response& r) { r.mutable_terms(0)->mutable_points(0)->add_gradient(1); }, "wrong length"},
      {[](Response& r) { r.clear_terms(); }, "number of terms"}};
  for (const auto& [fault, words] : faults) {
    on_sum_ = [spoil = fault](grpc::ServerContext&, Response& response) {
      spoil(response);
      return grpc::Status();
    };
    EXPECT_THAT(kernel_->Sum(Events(5), {}), FailsWith(kInternal, words));
  }
}

TEST_F(Wire, MatricesAreCheckedForSizeAndMadeSymmetric) {
  const Kernel kernel =
      client_->Compile(ScalarModel(Parameter("a", 1) * Parameter("b", 1)).value()).value();
  const auto sum_spoiled_by = [&](void (*spoil)(v1::PointSum&)) {
    on_sum_ = [spoil](grpc::ServerContext&, v1::SumResponse& response) {
      v1::PointSum& sum = *response.mutable_terms(0)->mutable_points(0);
      for (auto* gradient : {sum.mutable_gradient(), sum.mutable_moments()->mutable_gradient()}) {
        while (gradient->size() < 2) gradient->Add(0);
      }
      for (const double element : {1, 2, 4, 8}) {
        sum.add_hessian(element);
        sum.mutable_moments()->add_outer(10 * element);
      }
      spoil(sum);
      return grpc::Status();
    };
    return kernel.Sum(Events(1), {1, 1}, {.derivatives = Derivatives::kHessian, .moments = true});
  };
  const PointSum whole = sum_spoiled_by([](v1::PointSum&) {}).value();
  EXPECT_THAT(whole.hessian, ElementsAre(1, 3, 3, 8));
  EXPECT_THAT(whole.moments.value_or(Moments()).outer, ElementsAre(10, 30, 30, 80));

  const std::pair<void (*)(v1::PointSum&), const char*> faults[] = {
      {[](v1::PointSum& s) { s.mutable_hessian()->RemoveLast(); }, "Hessian has the wrong length"},
      {[](v1::PointSum& s) { s.add_hessian_imag(1); }, "Hessian has the wrong length"},
      {[](v1::PointSum& s) { s.mutable_moments()->add_outer(1); }, "moment has the wrong length"},
      {[](v1::PointSum& s) { s.mutable_moments()->clear_gradient(); }, "moment has the wrong"},
      {[](v1::PointSum& s) { s.clear_moments(); }, "moments are not as asked"}};
  for (const auto& [fault, words] : faults) {
    EXPECT_THAT(sum_spoiled_by(fault), FailsWith(kInternal, words));
  }
}

TEST_F(Wire, AKernelThatIsAlwaysLostIsSentABoundedNumberOfTimes) {
  on_sum_ = [&](grpc::ServerContext& context, v1::SumResponse&) {
    v1::ErrorDetail detail;
    detail.add_missing_kernel_ids(kernel_->id());
    context.AddTrailingMetadata("gradwire-error-bin", detail.SerializeAsString());
    return grpc::Status(grpc::NOT_FOUND, "no such kernel");
  };
  EXPECT_THAT(kernel_->Sum(Events(1), {}), FailsWith(absl::StatusCode::kNotFound, "sent 5 times"));
  EXPECT_EQ(compiles_, 1 + 5);
}

TEST_F(Wire, ALikelihoodTakesOneRequestAStep) {
  const auto nll = Likelihood::Create(*client_, kernel_->model(), Events(2), {Events(3)}).value();
  EXPECT_EQ(nll.Evaluate({}, {Derivatives::kGradient}).value().value, 1);
  EXPECT_EQ(likelihoods_, 1);
  EXPECT_EQ(sums_, 0);
}

TEST_F(Wire, AModelIsSentOnceForEachUseAndAllConstraintsGoAsOne) {
  EXPECT_TRUE(client_->Compile(kernel_->model()).value().was_cached());
  EXPECT_EQ(compiles_, 1);
  EXPECT_TRUE(client_->Compile(kernel_->model(), {{{Summand::kLog}}}).ok());
  EXPECT_EQ(compiles_, 2);
  OfOneParameter();
  Likelihood nll = OfOneParameter();
  EXPECT_EQ(compiles_, 3);
  for (const double mean : Counting(200)) nll = *nll.Plus(Constraint(Parameter("a"), mean, 1));
  EXPECT_TRUE(nll.Evaluate({0}).ok());
  EXPECT_EQ(compiles_, 4);
}

TEST_F(Wire, ASmallUploadIsOneMessageIfTheServerTakesThat) {
  Events(1000);
  EXPECT_GT(std::exchange(upload_messages_, 0), 1);
  features_ = {"small_upload"};
  client_ = Client::Connect(address()).value();
  EXPECT_EQ(Events(1000).row_count(), 1000);
  EXPECT_EQ(std::exchange(upload_messages_, 0), 1);
  Events(100'000);
  EXPECT_GT(upload_messages_, 1);
}

TEST_F(Wire, AServerThatCannotFitIsCalledTooOld) {
  features_ = {"hessian"};
  client_ = Client::Connect(address()).value();
  EXPECT_THAT(Likelihood::Create(*client_, kernel_->model(), Events(1)),
              FailsWith(absl::StatusCode::kFailedPrecondition, "too old"));
}

TEST_F(Wire, ALikelihoodsAnswerMustFitItsQuestion) {
  using Response = v1::EvaluateLikelihoodResponse;
  const std::pair<void (*)(Response&), const char*> faults[] = {
      {[](Response& r) { r.clear_answers(); }, "0 likelihoods"},
      {[](Response& r) { r.mutable_answers(0)->add_values(1); }, "wrong length"},
      {[](Response& r) { r.mutable_answers(0)->add_gradients(1); }, "wrong length"},
      {[](Response& r) { r.mutable_answers(0)->add_faults()->set_point(1); }, "not sent"},
      {[](Response& r) { r.add_wanted(); }, "wants sums"}};
  for (const auto& [fault, words] : faults) {
    on_likelihood_ = fault;
    EXPECT_THAT(OfOneParameter().Evaluate({0}), FailsWith(kInternal, words));
  }
}

TEST_F(Wire, OnlyTheFitsThatHaveNoOutcomeAreSentAgain) {
  outcomes_per_call_ = 2;
  const FitSet set = FitMany(OfOneParameter(), {.start_points = {{0}, {1}, {2}, {3}, {4}}}).value();
  EXPECT_THAT(starts_received_,
              ElementsAre(ElementsAre(0, 1, 2, 3, 4), ElementsAre(0, 1, 2), ElementsAre(0)));
  for (size_t k = 0; k < 5; ++k) EXPECT_THAT(set.results.at(k).values, ElementsAre(k));
}

TEST_F(Wire, AFitsOutcomeMustFitItsTask) {
  using Response = v1::FitResponse;
  const std::pair<void (*)(Response&), const char*> faults[] = {
      {[](Response& r) { r.clear_outcomes(); }, "it ends before"},
      {[](Response& r) { r.mutable_outcomes(0)->set_task(0); }, "fit 0 out of turn"},
      {[](Response& r) { r.mutable_outcomes(0)->set_task(2); }, "fit 2 out of turn"},
      {[](Response& r) { r.mutable_outcomes(0)->clear_status(); }, "unknown status"},
      {[](Response& r) { r.mutable_outcomes(0)->add_values(1); }, "values do not match"},
      {[](Response& r) { r.mutable_outcomes(0)->add_undetermined(1); }, "values do not match"},
      {[](Response& r) { r.mutable_outcomes(0)->mutable_errors(); }, "errors do not match"},
      {[](Response& r) { r.add_wanted(); }, "wants sums"}};
  const Likelihood nll = OfOneParameter();
  for (const auto& [fault, words] : faults) {
    spoil_outcome_ = fault;
    EXPECT_THAT(FitMany(nll, {.start_points = {{0}, {1}}}), FailsWith(kInternal, words));
  }
}

TEST_F(Wire, ALongSumIsNoFreeze) {
  ConnectAsReplica({.replica_timeout = 1s});
  on_sum_ = [](grpc::ServerContext&, v1::SumResponse&) {
    std::this_thread::sleep_for(2s);
    return grpc::Status();
  };
  EXPECT_EQ(kernel_->Sum(Events(1), {}).value().value, 1);
  EXPECT_EQ(sums_, 1);
}

TEST_F(Wire, ASumThatAlwaysLosesItsReplicaIsTriedABoundedNumberOfTimes) {
  ConnectAsReplica({.restart_wait = 1h, .replica_timeout = 100ms});
  on_sum_ = [](grpc::ServerContext&, v1::SumResponse&) {
    return grpc::Status(grpc::UNAVAILABLE, "crashed");
  };
  const Deadline deadline(1min);
  EXPECT_THAT(kernel_->Sum(Events(1), {}),
              FailsWith(absl::StatusCode::kUnavailable, "came or went 17 times"));
}

// Passes each Status and Compile to one of two real servers.
class Balancer : public testing::Test, private v1::EvaluationService::Service {
 protected:
  Balancer() {
    for (const ServerProcess& server : servers_) {
      stubs_.push_back(v1::EvaluationService::NewStub(
          grpc::CreateChannel(server.address(), grpc::InsecureChannelCredentials())));
    }
    grpc::ServerBuilder builder;
    builder.AddListeningPort(address(), grpc::InsecureServerCredentials());
    front_ = builder.RegisterService(this).BuildAndStart();
  }
  ~Balancer() override { front_->Shutdown(); }

  std::string address() const { return folder_.socket_address(); }

  // Each is new, so that the client must send it.
  Model NewModel() { return ScalarModel(Column("x") + ++models_).value(); }

  int models_ = 0;
  std::atomic<int> calls_ = 0;
  std::atomic<int (*)(int call)> choose_ = +[](int) { return 0; };

 private:
  grpc::Status Status(grpc::ServerContext*, const v1::StatusRequest* request,
                      v1::StatusResponse* response) override {
    grpc::ClientContext context;
    return stubs_[choose_.load()(calls_++)]->Status(&context, *request, response);
  }

  grpc::Status Compile(grpc::ServerContext*, const v1::CompileRequest* request,
                       v1::CompileResponse* response) override {
    grpc::ClientContext context;
    return stubs_[choose_.load()(calls_++)]->Compile(&context, *request, response);
  }

  const TemporaryFolder folder_;
  const ServerProcess servers_[2] = {ServerProcess(), ServerProcess()};
  std::vector<std::unique_ptr<v1::EvaluationService::Stub>> stubs_;
  std::unique_ptr<grpc::Server> front_;
};

TEST_F(Balancer, OneThatScattersCallsIsNamed) {
  const auto named = FailsWith(absl::StatusCode::kFailedPrecondition, "load balancer");
  for (const Client& client :
       {Client::Connect(address()).value(), Client::Connect({address()}).value()}) {
    choose_ = [](int call) { return call % 2; };
    calls_ = 1;
    EXPECT_THAT(client.Compile(NewModel()), named);
    choose_ = [](int call) { return call / 5 % 2; };
    EXPECT_THAT(client.Status(), named);
    choose_ = [](int) { return 0; };
    EXPECT_TRUE(client.Compile(NewModel()).ok());
  }
}

TEST_F(Balancer, OneThatKeepsToAServerCostsOnlyACheckWhenItSwitches) {
  const Client client = Client::Connect(address()).value();
  EXPECT_TRUE(client.Compile(NewModel()).ok());
  EXPECT_EQ(calls_, 2);
  choose_ = [](int) { return 1; };
  EXPECT_TRUE(client.Compile(NewModel()).ok());
  EXPECT_TRUE(client.Compile(NewModel()).ok());
  EXPECT_EQ(calls_, 2 + 8 + 2);
}

}  // namespace
}  // namespace gradwire
