// Many threads of several tenants on one cramped runtime, chiefly for ThreadSanitizer.

#include <numeric>
#include <random>
#include <thread>

#include "server/backends/cpu/cpu_backend.h"
#include "server/runtime/upload.h"
#include "server/runtime/work.h"
#include "tests/conformance/engine.h"
#include "tests/server/temporary_folder.h"

namespace gradwire::testing {
namespace {

constexpr int kThreads = 12, kTenants = 3, kRounds = 40;
constexpr size_t kDatasets = 4;
constexpr uint64_t kDatasetBytes = 3 << 20, kStoredBytes = 2 << 20;

struct Task {
  size_t model, dataset;
  bool bootstrap;
};

// What clients send, and the calls that they make.
class Clients {
 public:
  Clients() {
    for (size_t k = 0; k < kDatasets; ++k) {
      Numbers xs(20'000 + 9'001 * k);
      for (size_t row = 0; row < xs.size(); ++row) xs[row] = 1 + std::sin(row + k);
      samples_.push_back(Sample().Reals("x", xs));
    }
  }

  size_t model_count() const { return models_.size(); }

  // From the upload to the release.
  absl::StatusOr<Numbers> Fit(runtime::Runtime& server, const runtime::Caller& outer, Task task,
                              const std::string& holder) const {
    const runtime::Work work(server.backend, outer);
    const runtime::Caller& caller = work.caller();
    const Sample& sample = samples_[task.dataset];
    GW_ASSIGN_OR_RETURN(runtime::Upload upload,
                        runtime::Upload::Start(server, caller, {sample.schemas, false, {holder}}));
    GW_RETURN_IF_ERROR(upload.Append({sample.rows, {sample.columns[0]}}));
    GW_ASSIGN_OR_RETURN(const auto dataset, std::move(upload).Commit(sample.rows, ""));
    absl::StatusOr<Numbers> result = Steps(server, caller, task, dataset);
    server.datasets.Release(caller, dataset->id, holder);
    return result;
  }

 private:
  absl::StatusOr<Numbers> Steps(runtime::Runtime& server, const runtime::Caller& caller, Task task,
                                const std::shared_ptr<const runtime::Dataset>& dataset) const {
    GW_ASSIGN_OR_RETURN(const auto kernel,
                        server.kernels.Add(caller, models_[task.model].kernel()));
    Numbers points(8);
    std::iota(points.begin(), points.end(), 1);
    runtime::SumTask term{
        kernel, dataset, {points.size(), points}, {Reduction::kSum, Yield::kGradient}};
    if (task.bootstrap) term.bootstrap = {5};
    GW_ASSIGN_OR_RETURN(const auto sums, runtime::Sum(server, caller, term));
    Numbers all;
    for (const auto& sum : sums) all.insert(all.end(), sum.parts.begin(), sum.parts.end());
    return all;
  }

  const Expr a_ = Parameter("a"), x_ = Column("x");
  // One with stored columns, and one that is factorised.
  const std::vector<Model> models_ = {Scalar(Sin(a_ * Exp(x_)) * Cos(a_ + Tanh(x_))),
                                      Scalar(a_* a_* Exp(x_))};
  std::vector<Sample> samples_;
};

TEST(Stress, EveryAnswerHasTheBitsOfAnUndisturbedOneAndNothingIsLeft) {
  const Clients clients;
  Engine quiet(Unwrap(backends::MakeCpuBackend({.threads = 1})));
  std::vector<std::pair<Task, Numbers>> expected;
  for (size_t k = 0; k < clients.model_count() * kDatasets * 2; ++k) {
    const Task task{k / (2 * kDatasets), k / 2 % kDatasets, k % 2 == 1};
    expected.emplace_back(task, Unwrap(clients.Fit(quiet.runtime(), {}, task, "quiet")));
  }

  const TemporaryFolder folder;
  Engine busy(Unwrap(backends::MakeCpuBackend({.threads = 3})),
              {.cache = {.memory_bytes = 400 << 10, .folder = folder.path()},
               .dataset_bytes = kDatasetBytes,
               .stored_column_bytes = kStoredBytes});
  runtime::Runtime& server = busy.runtime();
  std::atomic<int> answered = 0;
  const auto client = [&](int number) {
    std::mt19937 random(number);
    for (int round = 0; round < kRounds; ++round) {
      const auto& [task, answer] = expected[random() % expected.size()];
      int patience = random() % 4 == 0 ? static_cast<int>(random() % 4) : INT32_MAX;
      runtime::Usage usage;
      const runtime::Caller caller{std::to_string(number % kTenants),
                                   backends::Cancellation([&] { return --patience < 0; }), &usage};
      const auto result = clients.Fit(server, caller, task, std::to_string(number));
      if (result.ok()) {
        ++answered;
        EXPECT_EQ(*result, answer);
        EXPECT_GT(usage.events, 0);
      } else if (WaitingMayHelp(result.status())) {
        std::this_thread::sleep_for(std::chrono::milliseconds(5));
      } else {
        EXPECT_TRUE(absl::IsCancelled(result.status()) && patience < 0) << result.status();
      }
      const runtime::Totals totals = server.totals();
      EXPECT_LE(totals.dataset_bytes, kDatasetBytes);
      EXPECT_LE(totals.stored_column_bytes, kStoredBytes);
      EXPECT_LE(server.kernels.counts(caller.tenant).memory_bytes, totals.cache_memory_capacity);
    }
  };
  {
    std::vector<std::jthread> threads;
    threads.reserve(kThreads);
    for (int number = 0; number < kThreads; ++number) threads.emplace_back(client, number);
  }
  EXPECT_GE(answered, kRounds);
  EXPECT_EQ(server.totals().datasets, 0);
  EXPECT_EQ(server.totals().dataset_bytes, 0);
  EXPECT_EQ(server.totals().stored_column_bytes, 0);
  EXPECT_EQ(server.call_memory.used(), 0);
}

}  // namespace
}  // namespace gradwire::testing
