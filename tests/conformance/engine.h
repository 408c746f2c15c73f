// A runtime on one backend, driven as the service drives it, with no gRPC.

#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <bit>
#include <complex>
#include <memory>
#include <string>
#include <vector>

#include "gradwire/expression.h"
#include "server/runtime/runtime.h"
#include "server/runtime/summation.h"

namespace gradwire::testing {

using backends::Reduction;
using backends::Yield;
using Numbers = std::vector<double>;
using Complexes = std::vector<std::complex<double>>;

// Stops the test, by an exception, if there is no value.
template <typename T>
T Unwrap(absl::StatusOr<T> result) {
  if (!result.ok()) throw std::runtime_error(result.status().ToString());
  return *std::move(result);
}

struct Sample {
  Sample& Add(const std::string& name, ir::Kind kind, const Numbers& parts);
  Sample& Reals(const std::string& name, const Numbers& values);
  Sample& Pairs(const std::string& name, const Complexes& values);
  Sample& Ints(const std::string& name, const std::vector<int64_t>& values);
  Sample& Bools(const std::string& name, const std::vector<uint8_t>& values);
  Sample& Weights(const Numbers& values);

  uint64_t rows = 0;
  std::vector<ir::ColumnSchema> schemas;
  std::vector<std::string> columns;
  std::string weights;
};

struct SumCall {
  Reduction reduction = Reduction::kSum;
  Yield yield = Yield::kGradient;
  std::vector<Numbers> points;  // Empty for the start values.
  Numbers fixed;                // Likewise.
  bool as_written = false;
  bool moments = false;
  std::optional<runtime::MatrixRows> matrix_rows;
};

class Engine {
 public:
  explicit Engine(std::unique_ptr<backends::Backend> backend,
                  const runtime::Runtime::Options& = {});

  // "reference", "cpu", "cpu_2_lanes", "cpu_8_lanes", "cuda" or "cuda_emulated".
  static absl::StatusOr<std::unique_ptr<backends::Backend>> MakeBackend(const std::string& name);
  // One engine for each name, shared by all tests so that they share its cache.
  static absl::StatusOr<Engine*> Shared(const std::string& name);
  static Engine& Reference() { return *Unwrap(Shared("reference")); }

  std::shared_ptr<const runtime::Dataset> Upload(const Sample& sample);
  runtime::KnownKernel Add(const Model& model);

  // Each event's result, laid out as compiler/use.h says. `free` is the start values if empty.
  std::vector<Numbers> Evaluate(const Model& model, const Sample& sample, bool gradient = true,
                                const Numbers& free = {});
  absl::StatusOr<std::vector<runtime::PointSum>> Sums(const Model& model, const Sample& sample,
                                                      const SumCall& call);
  runtime::PointSum Sum(const Model& model, const Sample& sample, const SumCall& call = {}) {
    return Unwrap(Sums(model, sample, call)).at(0);
  }

  runtime::Runtime& runtime() { return runtime_; }

 private:
  std::unique_ptr<backends::Backend> backend_;
  runtime::Runtime runtime_;
  runtime::Caller caller_;
};

inline Model Scalar(const Expr& root) { return Unwrap(ScalarModel(root)); }
// The outputs are named by their places.
Model Outputs(const std::vector<Expr>& values);

// Each number within `tolerance` of the largest in `expected`, all of which must be finite.
::testing::AssertionResult Close(const Numbers& actual, const Numbers& expected, double tolerance);

// Runs each test on the backend that its parameter names. Where that is not to be had the test is
// skipped, unless GRADWIRE_REQUIRE_BACKEND names it.
class OnBackend : public ::testing::TestWithParam<std::string> {
 protected:
  void SetUp() override;
  Engine& engine() { return *engine_; }

  // Values and gradients, event by event and summed, against the reference interpreter.
  void ExpectAgreement(const Model& model, const Sample& sample, double tolerance);

  // A wrong rewrite that gave NaN would pass unseen, by way of the run as written, so this says
  // whether that was needed. It asks the cache for a program of its own.
  bool FellBack(const Model& model, const Sample& sample, const SumCall& call, Numbers& parts);

  // GRADWIRE_RANDOM_KERNELS if it is set, and otherwise fewer on all backends but the plain CPU.
  uint64_t RandomKernelCount(uint64_t on_cpu, uint64_t elsewhere) const;

 private:
  Engine* engine_ = nullptr;
};

std::vector<std::string> CompiledBackends();
std::vector<std::string> AllBackends();

}  // namespace gradwire::testing

#define GW_TEST_ON(backends, suite)                                  \
  INSTANTIATE_TEST_SUITE_P(, suite, ::testing::ValuesIn(backends()), \
                           [](const auto& info) { return info.param; })
