// Sums that take turns with others, on every backend.

#include <thread>

#include "server/runtime/work.h"
#include "tests/conformance/engine.h"

namespace gradwire::testing {
namespace {

class Sharing : public OnBackend {
 protected:
  // Tenants may share these here, since only looking them up is by tenant.
  runtime::SumTask TermAt(const Numbers& points) {
    Numbers xs(3000);
    for (size_t row = 0; row < xs.size(); ++row) xs[row] = std::sin(row);
    return {engine().Add(Scalar(Sin(Parameter("a") * Exp(Column("x"))))),
            engine().Upload(Sample().Reals("x", xs)),
            {points.size(), points},
            {Reduction::kSum, Yield::kGradient}};
  }

  absl::StatusOr<std::vector<runtime::PointSum>> Sum(const runtime::Caller& caller,
                                                     const runtime::SumTask& term) {
    const runtime::Work work(engine().runtime().backend, caller);
    return runtime::Sum(engine().runtime(), work.caller(), term);
  }
};

TEST_P(Sharing, SmallSumsEndWithTheSameBitsBesideALargeOneThatIsThenCancelled) {
  // What a GPU is given to do in a tenth of a second would take the emulator minutes.
  const Numbers few = {1, 2, 3}, many(GetParam() == "cuda_emulated" ? 500 : 100'000, 0.5);
  const runtime::SumTask small = TermAt(few), large = TermAt(many);
  runtime::Usage usage;
  const auto alone = Unwrap(Sum({.usage = &usage}, small));
  EXPECT_EQ(usage.events, 3 * 3000);
  EXPECT_GT(usage.computing.count(), 0);

  std::atomic<bool> running = false;
  const std::jthread other([&](const std::stop_token& stop) {
    const backends::Cancellation gone([&] { return running = true, stop.stop_requested(); });
    absl::Status status;
    while (status.ok()) status = Sum({"", gone}, large).status();
    EXPECT_TRUE(absl::IsCancelled(status));
  });
  while (!running) std::this_thread::yield();
  for (const char* tenant : {"", "another"}) {
    const auto beside = Unwrap(Sum({tenant}, small));
    for (size_t k = 0; k < few.size(); ++k) EXPECT_EQ(beside[k].parts, alone[k].parts);
  }
}

GW_TEST_ON(AllBackends, Sharing);

}  // namespace
}  // namespace gradwire::testing
