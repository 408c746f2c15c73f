// Replicas that die, freeze, return, fill up or are busy.

#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <optional>

#include "gradwire/likelihood.h"
#include "tests/client/cpp/with_replicas.h"

namespace gradwire::replicas {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::HasSubstr;

class ReplicaFailures : public Replicas {
 protected:
  // Its data are derived from an upload that is let go, so moving them takes a whole recipe.
  Likelihood MakeLikelihood(const Client& client) const {
    const Dataset data = client.Upload({{"x", Scattered(kRows)}}, {.weights = Scattered(kRows, 1)})
                             .value()
                             .Where(CompileCache(client, x_ > 0.6))
                             .value();
    const Dataset mc = client.Upload({{"x", Scattered(kRows, 2)}}).value();
    return Likelihood::Create(client, ScalarModel(peak_).value(), data,
                              {.mc = mc, .extended = true})
        .value();
  }

  static Reals Step(const Likelihood& nll) {
    LikelihoodValue result = nll.Evaluate({2, 3}, {Derivatives::kGradient}).value();
    result.gradient.push_back(result.value);
    return result.gradient;
  }
};

TEST_F(ReplicaFailures, KillingOneMidFitChangesNoBit) {
  const Client client = servers_.Connect();
  const Likelihood nll = MakeLikelihood(client);
  const Reals expected = Step(nll);
  ExpectClose(expected, Step(MakeLikelihood(Client::Connect(servers_[0].address()).value())));
  std::atomic<int> steps = 0;
  {
    const auto fit = [&](const std::stop_token& stop) {
      for (; !stop.stop_requested(); ++steps) EXPECT_EQ(Step(nll), expected);
    };
    const std::jthread one(fit), other(fit);
    ASSERT_TRUE(Eventually([&] { return steps > 10; }));
    servers_[1].Kill();
    ASSERT_TRUE(Eventually([&, before = steps.load()] { return steps > before + 10; }));
  }
  EXPECT_THAT(ShardCounts(client), ElementsAre(12, -1, 12));
}

TEST_F(ReplicaFailures, AFrozenOneIsLeftOutUntilItThaws) {
  const Client client = servers_.Connect({.replica_timeout = 500ms});
  const Likelihood nll = MakeLikelihood(client);
  const Reals expected = Step(nll);
  servers_[2].Freeze();
  EXPECT_EQ(Step(nll), expected);
  EXPECT_THAT(client.Replicas().value()[2].status,
              FailsWith(kUnavailable, "not answered for 0.5 s"));
  servers_[2].Signal(SIGCONT);
  EXPECT_TRUE(Eventually([&] {
    EXPECT_EQ(Step(nll), expected);
    return ShardCounts(client) == Counts{8, 8, 8};
  }));
}

TEST_F(ReplicaFailures, AReleaseWaitsOnceForAFrozenOneAndReachesItLater) {
  const Client client = servers_.Connect({.replica_timeout = 500ms});
  std::optional<Dataset> dataset = client.Upload({{"x", Counting(120)}}, {.shards = 120}).value();
  servers_[0].Freeze();
  const auto start = std::chrono::steady_clock::now();
  dataset.reset();
  EXPECT_LT(std::chrono::steady_clock::now() - start, 10s);  // A wait for each shard is 20 s.
  std::this_thread::sleep_for(3500ms);  // The watch on an idle client's replicas has ended by now.
  servers_[0].Signal(SIGCONT);
  const Client onlooker = servers_.Connect();
  EXPECT_TRUE(Eventually([&] { return ShardCounts(onlooker) == Counts{0, 0, 0}; }));
}

TEST_F(ReplicaFailures, RestartingAllInTurnChangesNoBit) {
  const Client client = servers_.Connect();
  const Likelihood nll = MakeLikelihood(client);
  const Reals expected = Step(nll);
  for (size_t seat = 0; seat < 3; ++seat) {
    servers_[seat].Kill(SIGTERM);
    if (seat != 1) {  // The client does not see that one go.
      EXPECT_EQ(Step(nll), expected);
    }
    servers_[seat].Start();
    EXPECT_TRUE(Eventually([&] {
      EXPECT_EQ(Step(nll), expected);
      return ShardCounts(client) == Counts{8, 8, 8};
    }));
  }
}

TEST_F(ReplicaFailures, ACallWaitsForOneOfThemForABoundedTime) {
  const Client patient = servers_.Connect(), hasty = servers_.Connect({.restart_wait = 100ms});
  const Kernel kernel = Compile(patient, x_);
  const Dataset dataset = patient.Upload({{"x", Counting(kRows)}}).value();
  for (size_t seat = 0; seat < 3; ++seat) servers_[seat].Kill();
  EXPECT_THAT(hasty.Status(), FailsWith(kUnavailable, servers_[2].address() + " is down"));
  EXPECT_THAT(Client::Connect({servers_[0].address()}, {.connect_wait = 100ms}),
              FailsWith(kUnavailable, "no replica answers"));
  {
    const Deadline deadline(100ms);
    EXPECT_THAT(kernel.Sum(dataset, {}), FailsWith(absl::StatusCode::kDeadlineExceeded, ""));
  }
  {
    const std::jthread starter([&] {
      std::this_thread::sleep_for(200ms);
      servers_[1].Start();
    });
    EXPECT_EQ(kernel.Sum(dataset, {}).value().value, kRowSum);
  }
  EXPECT_THAT(ShardCounts(servers_.Connect()), ElementsAre(-1, 12, -1));
}

TEST_F(ReplicaFailures, AddressesJoinedByCommasAreRefused) {
  EXPECT_THAT(Client::Connect(servers_[0].address() + "," + servers_[1].address()),
              FailsWith(absl::StatusCode::kInvalidArgument, "as a list"));
}

TEST_F(ReplicaFailures, ADeadlineReachesEveryReplicasCall) {
  const Client client = servers_.Connect({.replica_timeout = 1h});
  const Kernel kernel = Compile(client, x_);
  const Dataset dataset = client.Upload({{"x", Counting(kRows)}}).value();
  for (size_t seat = 0; seat < 3; ++seat) {
    servers_[seat].Freeze();
    const Deadline deadline(50ms);
    EXPECT_THAT(kernel.Sum(dataset, {}), FailsWith(absl::StatusCode::kDeadlineExceeded, ""));
    servers_[seat].Signal(SIGCONT);
  }
}

TEST_F(ReplicaFailures, AShardThatHasChangedIsNeverMoved) {
  const Client client = servers_.Connect();
  const Kernel kernel = Compile(client, x_);
  Reals xs = Counting(kRows);
  const Dataset dataset = client.Upload({{"x", Array::Borrow(std::span(xs))}}).value();
  for (double& x : xs) ++x;
  servers_[0].Kill();
  EXPECT_THAT(kernel.Sum(dataset, {}), FailsWith(absl::StatusCode::kDataLoss, "have changed"));

  for (double& x : xs) --x;
  EXPECT_EQ(kernel.Sum(dataset, {}).value().value, kRowSum);
  for (double& x : xs) ++x;
  servers_[0].Start();
  ASSERT_TRUE(Eventually([&] { return ShardCounts(client)[0] == 0; }));
  EXPECT_EQ(kernel.Sum(dataset, {}).value().value, kRowSum);
  EXPECT_THAT(ShardCounts(client), ElementsAre(0, 6, 6));
}

TEST_F(ReplicaFailures, AForkedChildLeavesTheWatchAndTheShardsAlone) {
  std::optional<Client> client = servers_.Connect();
  std::optional<Dataset> dataset = client->Upload({{"x", Counting(kRows)}}).value();
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    const bool told = absl::IsFailedPrecondition(client->Replicas().status());
    dataset.reset();
    client.reset();
    _exit(told ? 0 : 1);
  }
  int outcome = -1;
  waitpid(child, &outcome, 0);
  EXPECT_EQ(outcome, 0);
  EXPECT_THAT(ShardCounts(*client), ElementsAre(4, 4, 4));
}

TEST(ReplicaMemory, ADatasetLargerThanAnyOneIsSummedWholeOrNotAtAll) {
  const Trio servers({"--dataset_memory_mib=4"});
  const Client client = servers.Connect({.restart_wait = 200ms, .overload_wait = 50ms});
  const Kernel kernel = Compile(client, Column("x"));
  // Four shards of 2.9 MiB are less than the three have together, but each has room for only one.
  EXPECT_THAT(client.Upload({{"x", Counting(1'500'000)}}, {.shards = 4}),
              FailsWith(kExhausted, "no replica has room"));
  EXPECT_THAT(ShardCounts(client), ElementsAre(0, 0, 0));

  const Dataset dataset = client.Upload({{"x", Counting(1'200'000)}}).value();  // 9.2 MiB.
  constexpr double kSum = 600'000.0 * 1'199'999;
  EXPECT_EQ(kernel.Sum(dataset, {}).value().value, kSum);
  servers[0].Kill();
  const auto refused = kernel.Sum(dataset, {});
  EXPECT_THAT(refused, FailsWith(kUnavailable, "no replica has room"));
  EXPECT_THAT(refused.status().ToString(), HasSubstr(servers[0].address() + " is down"));
  EXPECT_THAT(client.Upload({{"x", Counting(300'000)}}, {.shards = 1}),
              FailsWith(kExhausted, "still refused after 0.05 s"));
  // No replica's return could make room for this.
  EXPECT_THAT(client.Upload({{"x", Counting(600'000)}}, {.shards = 1}), FailsWith(kExhausted, ""));
  servers[0].Start();
  ASSERT_TRUE(Eventually([&] { return ShardCounts(client)[0] == 0; }));
  EXPECT_EQ(kernel.Sum(dataset, {}).value().value, kSum);
}

TEST(ReplicaMemory, ShardsThatFindNoRoomMoveWithoutWaitingForARestart) {
  ServerProcess small({"--dataset_memory_mib=3"});
  const ServerProcess large;
  const Client client =
      Client::Connect({small.address(), large.address()}, {.restart_wait = 0ms}).value();
  const Kernel kernel = Compile(client, Column("x"));
  const Dataset dataset = client.Upload({{"x", Counting(600'000)}}).value();  // 0.38 MiB a shard.
  ASSERT_THAT(ShardCounts(client), ElementsAre(6, 6));
  small.Restart();
  const Dataset squatter =
      Client::Connect(small.address()).value().Upload({{"y", Counting(380'000)}}).value();
  // A client that saw it go would move the shards for that reason, and never find it full.
  ASSERT_TRUE(Eventually([&] { return std::ranges::count(ShardCounts(client), 1) == 1; }));
  EXPECT_EQ(kernel.Sum(dataset, {}).value().value, 300'000.0 * 599'999);
  EXPECT_THAT(ShardCounts(client), testing::UnorderedElementsAre(1, 12));
}

// It takes a server's only call, until it is finished.
EvaluateStream Block(const ServerProcess& server) {
  const Client client = Client::Connect(server.address()).value();
  EvaluateStream stream = Compile(client, Column("x")).Stream({{}}).value();
  EXPECT_TRUE(stream.Next({{"x", Counting(1)}}).ok());
  return stream;
}

TEST(BusyReplica, DoesNotHoldUpConnectingUnlessAllAreBusy) {
  const ServerProcess busy({"--max_calls=1"}), idle;
  const EvaluateStream blocker = Block(busy);
  EXPECT_TRUE(Client::Connect({busy.address(), idle.address()}, {.overload_wait = 0ms}).ok());
  EXPECT_THAT(Client::Connect({busy.address()}, {.overload_wait = 50ms}),
              FailsWith(kExhausted, "still refused after 0.05 s"));
}

TEST(BusyReplica, IsWaitedForAndGetsItsShards) {
  const ServerProcess busy({"--max_calls=1"}), idle;
  const Client client = Client::Connect({busy.address(), idle.address()}).value();
  const Client onlooker = Client::Connect(idle.address()).value();
  EvaluateStream blocker = Block(busy);
  std::optional<Dataset> dataset;
  {
    const std::jthread uploader([&] { dataset = client.Upload({{"x", Counting(kRows)}}).value(); });
    EXPECT_TRUE(Eventually([&] { return ShardCounts(onlooker)[0] >= 6; }));
    std::this_thread::sleep_for(100ms);
    EXPECT_TRUE(blocker.Finish().ok());
  }
  EXPECT_THAT(ShardCounts(onlooker), ElementsAre(6));
}

TEST(FrozenServer, IsWaitedForOnceAndGetsItsReleasesAfterTheNextCall) {
  const ServerProcess server;
  const Client client = Client::Connect(server.address()).value();
  std::optional<Dataset> dataset = client.Upload({{"x", Counting(600)}}, {.shards = 600}).value();
  server.Freeze();
  const auto start = std::chrono::steady_clock::now();
  {
    const Deadline deadline(1ms);
    dataset.reset();
  }
  EXPECT_LT(std::chrono::steady_clock::now() - start, 60s);  // A wait for each shard is 120 s.
  server.Signal(SIGCONT);
  EXPECT_TRUE(Eventually([&] { return ShardCounts(client) == Counts{0}; }));
}

}  // namespace
}  // namespace gradwire::replicas
