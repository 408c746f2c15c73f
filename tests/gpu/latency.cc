// Times the runtime's part of a step, with no gRPC: the benchmark's peak on 100,000 events. It
// prints as the benchmark does.
//
//     latency BACKEND

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <numbers>
#include <random>

#include "server/backends/choice.h"
#include "server/runtime/compile_process.h"
#include "server/runtime/work.h"
#include "tests/conformance/engine.h"

namespace gradwire::testing {
namespace {

constexpr double kLow = 5.0;
constexpr double kHigh = 5.6;
constexpr double kMostGpuMicroseconds = 60;

Model Peak() {
  const Expr m = Column("m");
  const Expr mean = Parameter("mean", 5.28);
  const auto gauss = [&](const Expr& sigma) {
    const Expr width = sigma * std::numbers::sqrt2;
    const Expr area = 0.5 * (Erf((kHigh - mean) / width) - Erf((kLow - mean) / width));
    const Expr z = (m - mean) / width;
    return Exp(-(z * z)) * std::numbers::inv_sqrtpi / (width * area);
  };
  const Expr core = Parameter("core", 0.7);
  const Expr slope = Parameter("slope", 2);
  const Expr fraction = Parameter("fraction", 0.3);
  const Expr signal =
      core * gauss(Parameter("sigma1", 0.02)) + (1.0 - core) * gauss(Parameter("sigma2", 0.05));
  const Expr background = slope * Exp(-slope * (m - kLow)) / (1.0 - Exp(-slope * (kHigh - kLow)));
  return Scalar(fraction * signal + (1.0 - fraction) * background);
}

int Run(const std::string& backend) {
  std::mt19937_64 random(1);
  Numbers masses(100'000);
  Numbers weights(masses.size());
  for (double& mass : masses) mass = kLow + (kHigh - kLow) * 0x1p-64 * random();
  for (double& weight : weights) weight = random() % 10 == 0 ? -0.25 : 1;
  const Sample sample = Sample().Reals("m", masses).Weights(weights);
  const Model model = Peak();

  Engine engine(Unwrap(backends::ChooseBackend(backend, 0)).backend);
  Numbers free = model.start_values();
  const runtime::SumTask term{engine.Add(model),
                              engine.Upload(sample),
                              {1, free},
                              {Reduction::kSumOfLogs, backends::Yield::kGradient}};
  const runtime::Caller caller;
  Numbers microseconds(2000);
  Numbers last;
  for (double& taken : microseconds) {
    free[0] += 1e-7;
    const auto start = std::chrono::steady_clock::now();
    {
      const runtime::Work work(engine.runtime().backend, caller);
      last = Unwrap(runtime::Sum(engine.runtime(), work.caller(), term))[0].parts;
    }
    taken = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() * 1e6;
  }
  const SumCall call{.reduction = Reduction::kSumOfLogs, .points = {free}};
  if (const auto close = Close(last, Engine::Reference().Sum(model, sample, call).parts, 1e-10);
      !close) {
    std::printf("WRONG ANSWER: %s\n", close.message());
    return 2;
  }

  std::ranges::sort(microseconds);
  const double median = microseconds[microseconds.size() / 2];
  const bool judged = backend == "cuda";
  const bool missed = judged && median > kMostGpuMicroseconds;
  std::printf("  %-13s%-30s%9.2f us ", "peak", "a small step in the server", median);
  if (judged) std::printf(" <= %g %s", kMostGpuMicroseconds, missed ? "MISSED" : "met");
  std::printf("\n\nMissed: %s\n", missed ? "the step" : "none");
  return missed ? 1 : 0;
}

}  // namespace
}  // namespace gradwire::testing

int main(int argc, char** argv) {
  if (const auto code = gradwire::runtime::RunAsCompileChild(argc, argv)) return *code;
  try {
    return gradwire::testing::Run(argc > 1 ? argv[1] : "cuda");
  } catch (const std::runtime_error& error) {
    std::printf("%s\n", error.what());
    return 2;
  }
}
