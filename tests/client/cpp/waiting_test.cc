// Overload, lowered limits, deadlines, a draining server and forks.

#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <thread>

#include "tests/client/cpp/with_server.h"

namespace gradwire {
namespace {

using namespace std::chrono_literals;
constexpr auto kExhausted = absl::StatusCode::kResourceExhausted;
constexpr auto kLate = absl::StatusCode::kDeadlineExceeded;
using Waiting = WithServer;

TEST(Overload, EveryCallWaitsItsTurnForABoundedTime) {
  const ServerProcess server({"--max_calls=1"});
  const Model model = ScalarModel(Column("x")).value();
  const Columns columns = {{"x", Counting(3)}};
  const Client client = Client::Connect(server.address()).value();
  const Client hasty = Client::Connect(server.address(), {.overload_wait = 50ms}).value();
  const Kernel kernel = client.Compile(model).value();
  const Dataset dataset = client.Upload(columns).value();
  const std::function<absl::Status()> calls[] = {
      [&] { return client.Compile(model, {.uses = {{Summand::kLog}}}).status(); },
      [&] { return client.Upload(columns).status(); },
      [&] { return kernel.Sum(dataset, {}).status(); },
      [&] { return kernel.Evaluate(dataset, {}).status(); },
      [&] { return kernel.Evaluate(columns, {}).status(); }};
  for (const auto& call : calls) {
    EvaluateStream blocker = kernel.Stream({{}}).value();
    ASSERT_TRUE(blocker.Next(columns).ok());
    const std::jthread caller([&] { EXPECT_EQ(call(), absl::OkStatus()); });
    const auto refused = hasty.Compile(model);
    EXPECT_THAT(refused, FailsWith(kExhausted, "still refused after 0.05 s"));
    EXPECT_TRUE(WaitingMayHelp(refused.status()));
    EXPECT_TRUE(blocker.Finish().ok());
  }
}

TEST(Overload, WhatCannotSucceedIsNotTriedAgain) {
  const ServerProcess server({"--dataset_memory_mib=1"});
  const Client client = Client::Connect(server.address(), {.overload_wait = 1h}).value();
  const Deadline deadline(1min);
  // Just under 1 MiB, so that the client sends it, and just over once the server has padded it.
  const Array column = Counting(43'690);
  EXPECT_THAT(client.Upload({{"x", column}, {"y", column}, {"z", column}}),
              FailsWith(kExhausted, "(request "));
}

TEST(LoweredLimits, RequestsAreCutToFit) {
  const ServerProcess server({"--max_points=3", "--max_terms=2", "--max_result_mib=1"});
  const Client client = Client::Connect(server.address()).value();
  const Dataset dataset = client.Upload({{"x", Counting(3)}}).value();
  const Kernel line = client.Compile(ScalarModel(Parameter("a") * Column("x")).value()).value();
  const std::vector<Point> points = {{0}, {1}, {2}, {3}, {4}, {5}, {6}};
  const Term one = {line, dataset, {{1}}};
  const auto sums = client.Sum({{line, dataset, points}, one, one, one, one}).value();
  EXPECT_EQ(sums.at(0).at(6).value, 18);
  EXPECT_EQ(sums.at(4).at(0).value, 3);
  EXPECT_EQ(line.EvaluateMany(dataset, points).value().at(6).values.at(2), 12);

  std::vector<Expr> slopes;
  for (const double k : Counting(400)) slopes.push_back(Parameter("p" + std::to_string(k)));
  const Kernel wide = client.Compile(ScalarModel(Add(slopes) * Column("x")).value()).value();
  const PointSum sum = wide.Sum(dataset, Point(400), {.moments = true}).value();
  EXPECT_TRUE(sum.moments.value_or(Moments()).outer == std::vector<double>(160'000, 5));
}

TEST_F(Waiting, ADeadlineEndsEveryCallAndLeavesTheClientUsable) {
  const Kernel kernel = Compile(a_ * x_);
  const Dataset dataset = Upload({1, 2});
  const Columns columns = {{"x", Counting(3)}};
  const auto late = [](const auto& call) {
    const Deadline deadline(50ms), longer(1h);
    EXPECT_THAT(call(), FailsWith(kLate, ""));
  };
  EvaluateStream stream = kernel.Stream({{2}}).value();
  ASSERT_TRUE(stream.Next(columns).ok());  // Its call is opened before there is any deadline.
  server_.Freeze();
  late([&] { return client_.Status(); });
  late([&] { return kernel.Sum(dataset, {2}); });
  late([&] { return kernel.Evaluate(dataset, {2}); });
  late([&] { return stream.Next(columns); });
  late([&] { return Client::Connect(server_.address()); });
  server_.Signal(SIGCONT);
  EXPECT_EQ(kernel.Sum(dataset, {2}).value().value, 6);
  EXPECT_EQ(stream.Next(columns).value()[0].first_row, 3);
  server_.Kill();
  late([&] { return client_.Status(); });
}

TEST_F(Waiting, ADrainingServerCostsOnlyTime) {
  const Kernel kernel = Compile(a_ * x_);
  const Dataset dataset = Upload({1, 2});
  const std::string first = client_.Status().value().server_instance;
  const std::jthread replacer([&] {
    server_.Kill(SIGTERM);
    server_.Start();
  });
  do {
    ASSERT_EQ(kernel.Sum(dataset, {2}).value().value, 6);
  } while (client_.Status().value().server_instance == first);
}

TEST_F(Waiting, AForkedChildIsToldWhyNotAndLeavesItsParentAlone) {
  std::optional<Client> client = Client::Connect(server_.address()).value();
  std::optional<Kernel> kernel = client->Compile(ScalarModel(x_).value()).value();
  const Columns columns = {{"x", Counting(3)}};
  std::optional<Dataset> dataset = client->Upload(columns).value();
  std::optional<EvaluateStream> stream = kernel->Stream({{}}).value();
  ASSERT_TRUE(stream->Next(columns).ok());
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    int told = 0;
    for (const absl::Status& status :
         {kernel->Sum(*dataset, {}).status(), stream->Next(columns).status(),
          Client::Connect(server_.address()).status()}) {
      told += absl::IsFailedPrecondition(status) ? 1 : 0;
    }
    stream.reset();
    dataset.reset();
    kernel.reset();
    client.reset();
    _exit(told);
  }
  int outcome = 0;
  waitpid(child, &outcome, 0);
  EXPECT_EQ(outcome, W_EXITCODE(3, 0));
  EXPECT_EQ(DatasetCount(), 1);
  EXPECT_EQ(stream->Next(columns).value()[0].first_row, 3);
}

}  // namespace
}  // namespace gradwire
