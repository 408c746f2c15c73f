// How long datasets stay on a server, and uploads that can never fit.

#include <sys/mman.h>

#include <thread>

#include "gradwire/deadline.h"
#include "gradwire/profile.h"
#include "tests/client/cpp/with_server.h"

namespace gradwire {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;

uint64_t DatasetCount(const Client& client) { return client.Status().value().memory.dataset_count; }

// Zeros that take no memory, and would take many minutes to hash.
Array EndlessColumn() {
  constexpr size_t kBytes = size_t{1} << 40;
  void* zeros =
      mmap(nullptr, kBytes, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  EXPECT_NE(zeros, MAP_FAILED);
  return {std::shared_ptr<void>(zeros, [](void* start) { munmap(start, kBytes); }),
          {static_cast<const std::byte*>(zeros), kBytes},
          ir::Kind::Real(),
          ir::Encoding::kFloat64};
}

TEST(Holds, AnIdleClientKeepsItsDataUnlessItGaveAnIdleTime) {
  const ServerProcess server({"--idle_seconds=2"});
  const Client client = Client::Connect(server.address()).value();
  std::vector<double> xs = {1, 2};
  const Dataset kept = client.Upload({{"x", Array::Borrow(std::span(xs))}}).value();
  const Dataset brief = client.Upload({{"x", Counting(3)}}, {.idle_time = 1s}).value();
  xs[0] = 0;  // So it cannot be sent again.
  std::this_thread::sleep_for(2500ms);
  EXPECT_EQ(DatasetCount(client), 1);
  const Kernel kernel = client.Compile(ScalarModel(Column("x")).value()).value();
  EXPECT_THAT(kernel.Evaluate(kept, {}).value().values, ElementsAre(1, 2));
}

TEST(Holds, ALoopOfToysCanKeepMoreResultsThanThereIsRoomForDatasets) {
  const ServerProcess server({"--dataset_memory_mib=1"});
  const Client client = Client::Connect(server.address(), {.overload_wait = 0s}).value();
  const Model model = ScalarModel(Column("x") - Parameter("mean", 0.5)).value();
  constexpr size_t kEvents = 90'000;  // 0.7 MiB, and the mean has an error of 1 / 300.
  std::vector<FitResult> results;
  for (const double toy : {1, 2, 3}) {
    const Dataset data = client.Upload({{"x", std::vector(kEvents, toy)}}).value();
    results.push_back(Fit(Likelihood::LeastSquares(client, model, data).value()).value());
  }
  EXPECT_EQ(DatasetCount(client), 0);
  for (const int toy : {1, 2, 3}) {
    const FitResult& result = results[toy - 1];
    EXPECT_EQ(result.likelihood.Evaluate({0}).value().value, kEvents * toy * toy / 2);
    const auto [low, high] = Profile(result, "mean", {.count = 3}).value().Interval().value();
    EXPECT_NEAR(low, toy - 1.0 / 300, 1e-4);
    EXPECT_NEAR(high, toy + 1.0 / 300, 1e-4);
  }
  EXPECT_EQ(DatasetCount(client), 0);
  const Likelihood held = results[0].likelihood.Held();
  EXPECT_EQ(held.Evaluate({0}).value().value, kEvents / 2);
  EXPECT_EQ(DatasetCount(client), 1);
}

TEST(Holds, AResultHoldsNoDatasetOfAnIntegral) {
  const ServerProcess server;
  const Client client = Client::Connect(server.address()).value();
  const FitResult result = [&] {
    const auto upload = [&](size_t count) {
      return client.Upload({{"x", Counting(count)}}).value();
    };
    const Expr x = Column("x"), a = Parameter("a", 1);
    const Model residual = ScalarModel(x - Integral(a * x, upload(3))).value();
    const Likelihood sample = Likelihood::LeastSquares(client, residual, upload(2)).value();
    return Fit(sample.Plus(Integral(a * a * x, upload(4))).value()).value();
  }();
  EXPECT_EQ(DatasetCount(client), 0);
  // ((0 - 3)^2 + (1 - 3)^2) / 2 + 6.
  EXPECT_EQ(result.likelihood.Evaluate({1}).value().value, 12.5);
}

TEST(Holds, AnUploadThatCanNeverFitIsRefusedBeforeItIsHashed) {
  const ServerProcess server({"--dataset_memory_mib=1"});
  EXPECT_THAT(Client::Connect(server.address()).value().Upload({{"x", EndlessColumn()}}),
              FailsWith(absl::StatusCode::kResourceExhausted,
                        "needs 1048576.0 MiB, but the limit is 1.0 MiB"));
}

TEST(Holds, HashingStopsAtTheDeadline) {
  const ServerProcess server({"--dataset_memory_mib=2000000"});
  const Client client = Client::Connect(server.address()).value();
  const Deadline deadline(50ms);
  EXPECT_THAT(client.Upload({{"x", EndlessColumn()}}),
              FailsWith(absl::StatusCode::kDeadlineExceeded, ""));
}

}  // namespace
}  // namespace gradwire
