// Where shards go, and what they add up to.

#include <atomic>

#include "client/cpp/resources.h"
#include "client/cpp/sharding.h"
#include "tests/client/cpp/with_replicas.h"

namespace gradwire::replicas {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::UnorderedElementsAre;

Reals NumbersOf(const PointSum& sum) {
  const Moments moments = sum.moments.value_or(Moments());
  Reals all = {sum.value, sum.value_imag, sum.weight_sum, moments.weight_squares};
  for (const Reals* part : {&sum.gradient, &sum.gradient_imag, &sum.hessian, &sum.hessian_imag,
                            &moments.gradient, &moments.outer}) {
    all.insert(all.end(), part->begin(), part->end());
  }
  return all;
}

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

TEST_F(Replicas, TheExampleTakesAList) {
  const ProgramResult one = RunProgram("stream_batch", {servers_[0].address()});
  const ProgramResult two =
      RunProgram("stream_batch", {servers_[0].address() + "," + servers_[1].address()});
  EXPECT_EQ(two.exit_code, 0);
  EXPECT_EQ(two.output, one.output);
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

TEST(ReplicaNames, ConnectingWarnsOfThoseThatAreDownOrUnknown) {
  const ServerProcess server;
  const auto warning = [&](const std::string& other) {
    const auto resolver = [](const std::string&) { return std::vector<std::string>(); };
    testing::internal::CaptureStderr();
    EXPECT_TRUE(internal::Cluster::Open({server.address(), other}, true, {}, resolver).ok());
    return testing::internal::GetCapturedStderr();
  };
  EXPECT_THAT(warning(server.address() + "-typo"), testing::HasSubstr(server.address() + "-typo"));
  EXPECT_THAT(warning("typo.invalid:1"), testing::HasSubstr("is known for typo.invalid:1"));
  EXPECT_EQ(warning(server.address()), "");
}

TEST(ReplicaNames, NoAddressGoesThroughAProxy) {
  const ServerProcess server({"--listen=127.0.0.1:0"}), no_proxy({"--listen=127.0.0.1:0"});
  const std::string address = "dns:///" + server.address();  // It could be any machine's.
  setenv("grpc_proxy", ("http://" + no_proxy.address()).c_str(), 1);
  setenv("no_grpc_proxy", "", 1);
  EXPECT_TRUE(Client::Connect(address).ok());
  EXPECT_TRUE(Client::Connect(std::vector{address}).ok());
  unsetenv("grpc_proxy");
  unsetenv("no_grpc_proxy");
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
}  // namespace gradwire::replicas
