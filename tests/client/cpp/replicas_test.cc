// One fit on many replicas, each a real server.

#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cmath>
#include <thread>

#include "client/cpp/resources.h"
#include "client/cpp/sharding.h"
#include "gradwire/likelihood.h"
#include "tests/client/cpp/with_server.h"

namespace gradwire {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::UnorderedElementsAre;
using Reals = std::vector<double>;
using Counts = std::vector<int>;

constexpr size_t kRows = 100'003;  // Twelve shards, not all of one size.
constexpr double kRowSum = kRows * (kRows - 1.0) / 2;
constexpr auto kUnavailable = absl::StatusCode::kUnavailable;
constexpr auto kInvalid = absl::StatusCode::kInvalidArgument;

// Between 0.5 and 1.5, with all their digits, so that the order of a sum shows in its bits.
Reals Scattered(size_t count, double phase = 0) {
  Reals values = Counting(count);
  for (double& value : values) value = 1 + 0.5 * std::sin(value + phase);
  return values;
}

Reals NumbersOf(const PointSum& sum) {
  const Moments moments = sum.moments.value_or(Moments());
  Reals all = {sum.value, sum.value_imag, sum.weight_sum, moments.weight_squares};
  for (const Reals* part : {&sum.gradient, &sum.gradient_imag, &sum.hessian, &sum.hessian_imag,
                            &moments.gradient, &moments.outer}) {
    all.insert(all.end(), part->begin(), part->end());
  }
  return all;
}

void ExpectClose(const Reals& actual, const Reals& expected) {
  ASSERT_EQ(actual.size(), expected.size());
  for (size_t k = 0; k < actual.size(); ++k) {
    EXPECT_NEAR(actual[k], expected[k], 1e-12 * std::abs(expected[k])) << "number " << k;
  }
}

// For each seat, or -1 if it is down.
Counts ShardCounts(const Client& client) {
  Counts counts;
  const std::vector<ReplicaStatus> replicas = client.Replicas().value();
  for (const auto& [address, status] : replicas) {
    counts.push_back(status.ok() ? static_cast<int>(status->memory.dataset_count) : -1);
  }
  return counts;
}

bool Eventually(const std::function<bool()>& condition) {
  const auto end = std::chrono::steady_clock::now() + 30s;
  while (!condition()) {
    if (std::chrono::steady_clock::now() > end) return false;
    std::this_thread::sleep_for(20ms);
  }
  return true;
}

Kernel Compile(const Client& client, const Expr& root) {
  return client.Compile(ScalarModel(root).value()).value();
}

Kernel CompileCache(const Client& client, const Expr& output) {
  return client.Compile(CacheModel({{"y", output}}).value()).value();
}

class Trio {
 public:
  explicit Trio(const std::vector<std::string>& flags = {}) {
    for (auto& server : servers_) server = std::make_unique<ServerProcess>(flags);
    std::ranges::sort(servers_, {}, [](const auto& server) { return server->address(); });
  }

  // In the order of their seats.
  ServerProcess& operator[](size_t seat) const { return *servers_[seat]; }

  Client Connect(const ConnectOptions& options = {}) const {
    return Client::Connect({servers_[2]->address(), servers_[0]->address(), servers_[1]->address()},
                           options)
        .value();
  }

 private:
  std::array<std::unique_ptr<ServerProcess>, 3> servers_;
};

class Replicas : public testing::Test {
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

  const Trio servers_;
  const Deadline deadline_{2min};
  const Expr x_ = Column("x"), row_ = Column("@row", ir::Kind::Int());
  const Expr a_ = Parameter("a", 2), b_ = Parameter("b", 3), peak_ = Exp(a_ * x_ / b_) + b_;
};

TEST(Sharding, TheCountAndTheBoundariesFollowTheRows) {
  const std::pair<uint64_t, uint64_t> table[] = {
      {0, 1},      {16'383, 1},  {16'384, 2},    {49'151, 2},          {49'152, 6},
      {98'303, 6}, {98'304, 12}, {12 << 21, 12}, {(12 << 21) + 1, 24}, {(24 << 21) + 1, 48}};
  for (const auto& [rows, shards] : table) EXPECT_EQ(internal::DefaultShardCount(rows), shards);
  EXPECT_EQ(internal::Boundary(11, 4, 3), 8);
  EXPECT_EQ(internal::Boundary(uint64_t{1} << 63, 4096, 4095), uint64_t{4095} << 51);
}

TEST(Sharding, TheShardsOfASeatThatIsDownSpreadOverTheOthers) {
  EXPECT_EQ(internal::FirstSlot("3f7f12537046"), 0x3f7f1253);
  EXPECT_THAT(internal::SeatsFor(5, {true, true, true, true}), ElementsAre(1, 2, 3, 0));
  EXPECT_THAT(internal::SeatsFor(1, {true, false, true, true}), ElementsAre(0, 2, 3));
  EXPECT_THAT(internal::SeatsFor(9, {true, false, true, true}), ElementsAre(3, 0, 2));
  EXPECT_THAT(internal::SeatsFor(5, {false, false, true, true}), ElementsAre(3, 2));
}

// The ids are the protocol's test vectors.
TEST_F(Replicas, IdsAndSeatsAreThoseOfTheSpecification) {
  const Client client = servers_.Connect();
  const Dataset five = client.Upload({{"x", Reals{1, 2, 3, 4, 5}}}, {.shards = 2}).value();
  // Its first shard is 1, 2, and 0x3f7f1253 is 0 modulo 3.
  EXPECT_THAT(ShardCounts(client), ElementsAre(1, 1, 0));
  const Dataset two = client.Upload({{"x", Reals{1, 2}}}, {.shards = 2}).value();
  EXPECT_EQ(two.id().substr(0, 12), "3f7f12537046");
  const Dataset derived = two.Derive(CompileCache(client, a_ * x_), {.point = Point{3}}).value();
  EXPECT_EQ(derived.id().substr(0, 12), "72190fe716a0");
}

TEST_F(Replicas, SumsAgreeWithOneServerAndKeepTheirBitsOnAnyNumber) {
  const auto numbers = [&](const Client& client, uint32_t shards, size_t expected_shards) {
    const Dataset dataset =
        client.Upload({{"x", Scattered(kRows)}}, {.weights = Scattered(kRows, 1), .shards = shards})
            .value();
    EXPECT_EQ(dataset.shard_count(), expected_shards);
    EXPECT_EQ(dataset.row_count(), kRows);
    const SumOptions all = {Summand::kLog, Derivatives::kHessian, {}, true, 7};
    const auto sums = client
                          .Sum({{Compile(client, peak_), dataset, {{2, 3}, {1, 5}}, all},
                                {Compile(client, Complex(a_ * a_ * x_, peak_)),
                                 dataset,
                                 {{2, 3}},
                                 {.derivatives = Derivatives::kHessian}}})
                          .value();
    Reals result = {dataset.weight_sum()};
    for (const PointSum& sum : {sums[0][0], sums[0][1], sums[1][0]}) {
      for (const double number : NumbersOf(sum)) result.push_back(number);
    }
    return result;
  };
  const Client single = Client::Connect(servers_[0].address()).value();
  const Reals three = numbers(servers_.Connect(), 0, 12);
  ExpectClose(three, numbers(single, 0, 1));
  EXPECT_EQ(numbers(single, 12, 12), three);
  EXPECT_EQ(numbers(Client::Connect({servers_[0].address()}).value(), 0, 12), three);
  EXPECT_EQ(numbers(Client::Connect({servers_[1].address(), servers_[2].address()}).value(), 0, 12),
            three);
}

TEST_F(Replicas, ShardsAreAddedFromTheFirstToTheLast) {
  const Client client = servers_.Connect();
  const Kernel kernel = Compile(client, x_);
  const auto sum = [&](const Reals& xs) {
    return kernel.Sum(client.Upload({{"x", xs}}, {.shards = 6}).value(), {}).value().value;
  };
  EXPECT_EQ(sum({1e20, 1, 2, -1e20, 4, 8}), 12);
  EXPECT_EQ(sum({5, 6}), 11);  // Some shards are empty.
}

TEST_F(Replicas, DerivedDatasetsKeepTheRowsOfTheWhole) {
  const Client client = servers_.Connect();
  const Dataset all = client.Upload({{"x", Counting(kRows)}}).value();
  const Dataset numbered = all.Derive(CompileCache(client, ToReal(row_))).value();
  EXPECT_EQ(Compile(client, Abs(Column("y") - x_)).Sum(numbered, {}).value().value, 0);
  EXPECT_THAT(ShardCounts(client), ElementsAre(8, 8, 8));

  // Most shards of this selection are empty.
  const Dataset chosen = all.Where(CompileCache(client, row_ < 2 || row_ > 90'000))
                             .value()
                             .Reweight(CompileCache(client, ToReal(row_)))
                             .value();
  Reals rows = Counting(kRows);
  rows.erase(rows.begin() + 2, rows.begin() + 90'001);
  EXPECT_EQ(chosen.row_count(), rows.size());
  EXPECT_EQ(chosen.weight_sum(), std::accumulate(rows.begin(), rows.end(), 0.0));
  const Kernel row = Compile(client, ToReal(row_));
  EXPECT_TRUE(row.Evaluate(chosen, {}).value().values == rows);
  EXPECT_EQ(row.Sum(chosen, {}).value().value,
            std::inner_product(rows.begin(), rows.end(), rows.begin(), 0.0));

  const Kernel root = Compile(client, Sqrt(91'000.5 - x_));
  for (const InvalidEvents& invalid :
       {root.Sum(chosen, {}).value().invalid, root.Evaluate(chosen, {}).value().invalid,
        root.Evaluate({{"x", Counting(kRows)}}, {}).value().invalid}) {
    EXPECT_EQ(invalid.count, kRows - 91'001);
    EXPECT_EQ(invalid.first_row, 91'001);
  }
}

// The counts are the protocol's test vector for seed 0.
TEST_F(Replicas, BootstrapWeightsAreThoseOfTheWhole) {
  const Client client = servers_.Connect();
  const Dataset dataset = client.Upload({{"x", Counting(12)}}, {.shards = 5}).value();
  const PointSum sum = Compile(client, x_).Sum(dataset, {}, {.bootstrap_seed = 0}).value();
  EXPECT_EQ(sum.weight_sum, 1 + 1 + 3 + 4 + 1);
  EXPECT_EQ(sum.value, 3 + 4 + 3 * 6 + 4 * 7 + 10);
}

TEST_F(Replicas, AnErrorNamesTheFirstRowOfTheWholeAndLeavesNothingBehind) {
  const Client client = servers_.Connect();
  Reals weights(kRows, 1);
  weights[70'000] = weights[80'000] = weights[90'000] = NAN;
  EXPECT_THAT(client.Upload({}, {.weights = weights}), FailsWith(kInvalid, "row 70000 "));
  const Dataset dataset = client.Upload({{"x", Counting(kRows)}}).value();
  EXPECT_THAT(dataset.Reweight(CompileCache(client, Sqrt(60'000.5 - x_))),
              FailsWith(kInvalid, "row 60001 of dataset " + dataset.id().substr(0, 12)));
  EXPECT_THAT(ShardCounts(client), ElementsAre(4, 4, 4));
  EXPECT_THAT(client.Upload({{"x", Counting(1)}}, {.shards = 65'537}),
              FailsWith(kInvalid, "65536"));
}

TEST_F(Replicas, BatchesAreSpreadAndKeepTheirOrder) {
  const Client client = servers_.Connect();
  const auto compiles = [&] {
    Counts counts;
    const std::vector<ReplicaStatus> replicas = client.Replicas().value();
    for (const auto& replica : replicas) counts.push_back(replica.status.value().cache.compiles);
    return counts;
  };
  // A replica compiles a gradient only once it is given events.
  const EvaluateOptions gradient = {Derivatives::kGradient};
  const Kernel small = Compile(client, a_ * x_);
  ASSERT_TRUE(small.Evaluate({{"x", Counting(8191)}}, {1}, gradient).ok());
  EXPECT_THAT(compiles(), UnorderedElementsAre(1, 1, 2));
  for (int k = 0; k < 2; ++k) ASSERT_TRUE(small.Evaluate({{"x", Counting(1)}}, {1}, gradient).ok());
  EXPECT_THAT(compiles(), ElementsAre(2, 2, 2));

  EvaluateStream stream =
      Compile(client, a_ * x_ + ToReal(row_)).Stream({{0}, {1}}, gradient).value();
  size_t first = 0;
  for (const size_t rows : {8192, 5, 0, 500'000, 20'000}) {
    if (rows == 5) {
      EXPECT_THAT(compiles(), ElementsAre(4, 4, 4));
    }
    if (rows == 500'000) servers_[1].Kill();
    const std::vector<Evaluation> results = stream.Next({{"x", Counting(rows)}}).value();
    for (size_t point = 0; point < 2; ++point) {
      Reals expected = Counting(rows);
      for (double& value : expected) value += point * value + first;
      EXPECT_EQ(results[point].first_row, first);
      EXPECT_TRUE(results[point].values == expected) << rows;
      EXPECT_TRUE(results[point].gradients == Counting(rows)) << rows;
    }
    first += rows;
  }
  EXPECT_TRUE(stream.Finish().ok());
}

TEST_F(Replicas, KillingOneMidFitChangesNoBit) {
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

TEST_F(Replicas, AFrozenOneIsLeftOutUntilItThaws) {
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

TEST_F(Replicas, AReleaseWaitsOnceForAFrozenOneAndReachesItLater) {
  const Client client = servers_.Connect({.replica_timeout = 500ms});
  std::optional<Dataset> dataset = client.Upload({{"x", Counting(120)}}, {.shards = 120}).value();
  servers_[0].Freeze();
  const auto start = std::chrono::steady_clock::now();
  dataset.reset();
  EXPECT_LT(std::chrono::steady_clock::now() - start, 10s);  // A wait for each shard is 20 s.
  servers_[0].Signal(SIGCONT);
  EXPECT_TRUE(Eventually([&] { return ShardCounts(client) == Counts{0, 0, 0}; }));
}

TEST_F(Replicas, RestartingAllInTurnChangesNoBit) {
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

TEST_F(Replicas, ACallWaitsForOneOfThemForABoundedTime) {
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

TEST_F(Replicas, ADeadlineReachesEveryReplicasCall) {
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

TEST_F(Replicas, AShardThatHasChangedIsNeverMoved) {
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

TEST_F(Replicas, AForkedChildLeavesTheWatchAndTheShardsAlone) {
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

TEST_F(Replicas, TheExampleTakesAList) {
  const ProgramResult one = RunProgram("stream_batch", {servers_[0].address()});
  const ProgramResult two =
      RunProgram("stream_batch", {servers_[0].address() + "," + servers_[1].address()});
  EXPECT_EQ(two.exit_code, 0);
  EXPECT_EQ(two.output, one.output);
}

TEST(ReplicaMemory, ADatasetLargerThanAnyOneIsSummedWholeOrNotAtAll) {
  const Trio servers({"--dataset_memory_mib=4"});
  const Client client = servers.Connect({.restart_wait = 200ms, .overload_wait = 50ms});
  const Kernel kernel = Compile(client, Column("x"));
  constexpr auto kExhausted = absl::StatusCode::kResourceExhausted;
  EXPECT_THAT(client.Upload({{"x", Counting(2'000'000)}}),
              FailsWith(kExhausted, "no replica has room"));
  EXPECT_THAT(ShardCounts(client), ElementsAre(0, 0, 0));

  const Dataset dataset = client.Upload({{"x", Counting(1'200'000)}}).value();  // 9.2 MiB.
  constexpr double kSum = 600'000.0 * 1'199'999;
  EXPECT_EQ(kernel.Sum(dataset, {}).value().value, kSum);
  servers[0].Kill();
  const auto refused = kernel.Sum(dataset, {});
  EXPECT_THAT(refused, FailsWith(kUnavailable, "no replica has room"));
  EXPECT_THAT(refused.status().ToString(), HasSubstr(servers[0].address() + " is down"));
  // No replica's return could make room for this.
  EXPECT_THAT(client.Upload({{"x", Counting(600'000)}}, {.shards = 1}), FailsWith(kExhausted, ""));
  servers[0].Start();
  ASSERT_TRUE(Eventually([&] { return ShardCounts(client)[0] == 0; }));
  EXPECT_EQ(kernel.Sum(dataset, {}).value().value, kSum);
}

TEST(UnequalReplicas, ShardsGoWhereThereIsRoomAndRequestsFitTheLeastLimits) {
  const ServerProcess large,
      small({"--dataset_memory_mib=1", "--max_terms=1", "--max_points=2", "--backend=reference"});
  const Client client = Client::Connect({large.address(), small.address()}).value();
  const ServerStatus status = client.Status().value();
  EXPECT_EQ(status.limits.at("points"), 2);
  EXPECT_THAT(status.features, testing::Contains("gradient"));
  EXPECT_THAT(status.features, testing::Not(testing::Contains("hessian")));

  const Dataset dataset = client.Upload({{"x", Counting(600'000)}}).value();  // 0.38 MiB a shard.
  EXPECT_THAT(ShardCounts(client), UnorderedElementsAre(2, 10));
  const Kernel kernel = Compile(client, Parameter("a") * Column("x"));
  const auto sums = client.Sum({{kernel, dataset, {{0}, {1}, {2}}}}).value();
  EXPECT_EQ(sums.at(0).at(2).value, 600'000.0 * 599'999);
}

TEST(ReplicaNames, OnlyHostNamesAreLookedUpAndIpv4IsPreferred) {
  for (const char* plain : {"localhost:1", "127.0.0.1:1", "[::1]:1", "unix:/s", "unix:1", "a"}) {
    EXPECT_FALSE(internal::IsName(plain)) << plain;
  }
  const auto look_up = [](const std::vector<std::string>& numbers) {
    return internal::LookUp("replicas.invalid:7", [&](const std::string&) { return numbers; });
  };
  EXPECT_THAT(look_up({"127.0.0.3", "::1", "127.0.0.2", "127.0.0.3"}),
              ElementsAre("127.0.0.2:7", "127.0.0.3:7"));
  EXPECT_THAT(look_up({"::1"}), ElementsAre("[::1]:7"));
  EXPECT_THAT(internal::AskSystem("127.0.0.2"),
              ElementsAre("127.0.0.2"));  // A number needs no DNS.
  EXPECT_THAT(Client::Connect(std::vector<std::string>()), FailsWith(kInvalid, "empty"));
}

TEST(ReplicaNames, NewAddressesTakeTheSeatsOfThoseThatLeft) {
  ServerProcess first({"--listen=127.0.0.2:0"});
  const std::string port = first.address().substr(first.address().rfind(':'));
  const ServerProcess second({"--listen=127.0.0.3" + port}), third({"--listen=127.0.0.4" + port}),
      fourth({"--listen=127.0.0.5" + port});
  std::atomic<bool> changed = false;
  const auto resolver = [&](const std::string& host) -> std::vector<std::string> {
    if (host != "replicas.invalid") return {};
    if (changed) return {"127.0.0.5", "127.0.0.4", "127.0.0.3"};
    return {"127.0.0.3", "127.0.0.2"};
  };
  using internal::Cluster;
  EXPECT_THAT(Cluster::Open({"none.invalid:1"}, true, {.connect_wait = 50ms}, resolver),
              FailsWith(kUnavailable, "no address is known for none.invalid:1"));
  const Client client = internal::Access::ClientOf(
      Cluster::Open({"replicas.invalid" + port}, false, {}, resolver).value());
  const Kernel kernel = Compile(client, Column("x"));
  const Dataset dataset = client.Upload({{"x", Scattered(kRows)}}).value();
  const double expected = kernel.Sum(dataset, {}).value().value;
  EXPECT_THAT(ShardCounts(client), ElementsAre(6, 6));

  first.Kill();
  EXPECT_EQ(kernel.Sum(dataset, {}).value().value, expected);
  changed = true;
  EXPECT_TRUE(Eventually([&] {
    EXPECT_EQ(kernel.Sum(dataset, {}).value().value, expected);
    return ShardCounts(client) == Counts{4, 4, 4};
  }));
  EXPECT_EQ(client.Replicas().value().at(0).address, third.address());
  EXPECT_EQ(client.Replicas().value().at(2).address, fourth.address());
}

}  // namespace
}  // namespace gradwire
