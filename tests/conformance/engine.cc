#include "tests/conformance/engine.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <map>

#include "absl/strings/match.h"
#include "gradwire/ir/listing.h"
#include "server/backends/choice.h"
#include "server/backends/cpu/cpu_backend.h"
#include "server/runtime/upload.h"

namespace gradwire::testing {
namespace {

template <typename T>
std::string BytesOf(const std::vector<T>& values) {
  if (values.empty()) return "";
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)};
}

Sample& AddBytes(Sample& sample, const std::string& name, ir::Kind kind, std::string bytes) {
  sample.schemas.push_back({name, kind, ir::WidestEncoding(kind)});
  sample.rows = bytes.size() / sample.schemas.back().bytes_per_event();
  sample.columns.push_back(std::move(bytes));
  return sample;
}

void Require(const absl::Status& status) {
  if (!status.ok()) throw std::runtime_error(status.ToString());
}

}  // namespace

Sample& Sample::Add(const std::string& name, ir::Kind kind, const Numbers& parts) {
  return AddBytes(*this, name, kind, BytesOf(parts));
}
Sample& Sample::Reals(const std::string& name, const Numbers& values) {
  return Add(name, ir::Kind::Real(), values);
}
Sample& Sample::Pairs(const std::string& name, const Complexes& values) {
  return AddBytes(*this, name, ir::Kind::Complex(), BytesOf(values));
}
Sample& Sample::Ints(const std::string& name, const std::vector<int64_t>& values) {
  return AddBytes(*this, name, ir::Kind::Int(), BytesOf(values));
}
Sample& Sample::Bools(const std::string& name, const std::vector<uint8_t>& values) {
  return AddBytes(*this, name, ir::Kind::Bool(), BytesOf(values));
}
Sample& Sample::Weights(const Numbers& values) {
  weights = BytesOf(values);
  return *this;
}

Engine::Engine(std::unique_ptr<backends::Backend> backend, const runtime::Runtime::Options& options)
    : backend_(std::move(backend)), runtime_(*backend_, options) {}

absl::StatusOr<std::unique_ptr<backends::Backend>> Engine::MakeBackend(const std::string& name) {
  if (name == "cpu_2_lanes") return backends::MakeCpuBackend({.threads = 3, .lanes = 2});
  if (name == "cpu_8_lanes") return backends::MakeCpuBackend({.threads = 1, .lanes = 8});
  const bool emulated = name == "cuda_emulated";
  GW_ASSIGN_OR_RETURN(auto choice, backends::ChooseBackend(emulated ? "cuda" : name, 0));
  if (absl::StrContains(choice.backend->device().name, "emulated") != emulated) {
    return absl::FailedPreconditionError("the device is " + choice.backend->device().name);
  }
  return std::move(choice.backend);
}

absl::StatusOr<Engine*> Engine::Shared(const std::string& name) {
  // Never destroyed: at exit, the driver may already have gone.
  static auto& engines = *new std::map<std::string, std::unique_ptr<Engine>>;
  if (!engines.contains(name)) {
    GW_ASSIGN_OR_RETURN(auto backend, MakeBackend(name));
    engines[name] = std::make_unique<Engine>(std::move(backend));
  }
  return engines[name].get();
}

std::shared_ptr<const runtime::Dataset> Engine::Upload(const Sample& sample) {
  runtime::Upload upload = Unwrap(runtime::Upload::Start(
      runtime_, caller_, {sample.schemas, !sample.weights.empty(), {"test"}}));
  Require(
      upload.Append({sample.rows, {sample.columns.begin(), sample.columns.end()}, sample.weights}));
  return Unwrap(std::move(upload).Commit(sample.rows, ""));
}

runtime::KnownKernel Engine::Add(const Model& model) {
  return Unwrap(runtime_.kernels.Add(caller_, model.kernel()));
}

std::vector<Numbers> Engine::Evaluate(const Model& model, const Sample& sample, bool gradient,
                                      const Numbers& free) {
  auto evaluation = Unwrap(runtime::Evaluation::Prepare(
      runtime_, caller_, Add(model), gradient ? Yield::kGradient : Yield::kValue));
  const backends::Events events = Unwrap(runtime::Bind(model.kernel(), *Upload(sample), 0));
  const backends::Points point{1, free.empty() ? model.start_values() : free, model.fixed_values()};
  std::vector<Numbers> results(sample.rows);
  Require(evaluation.ForEachRun(events, point, [&](const runtime::Run& run) {
    for (const double* part : run.parts) {
      for (int64_t k = 0; k < run.rows.count; ++k) results[run.rows.first + k].push_back(part[k]);
    }
    return absl::OkStatus();
  }));
  return results;
}

absl::StatusOr<std::vector<runtime::PointSum>> Engine::Sums(const Model& model,
                                                            const Sample& sample,
                                                            const SumCall& call) {
  Numbers free = call.points.empty() ? model.start_values() : Numbers();
  for (const Numbers& point : call.points) free.insert(free.end(), point.begin(), point.end());
  const backends::Points points{std::max<size_t>(call.points.size(), 1), free,
                                call.fixed.empty() ? model.fixed_values() : call.fixed};
  const backends::Use use{call.reduction, call.yield, call.as_written};
  return runtime::Sum(runtime_, caller_,
                      {Add(model), Upload(sample), points, use, 0, call.moments, call.matrix_rows});
}

Model Outputs(const std::vector<Expr>& values) {
  std::vector<std::pair<std::string, Expr>> outputs;
  outputs.reserve(values.size());
  for (const Expr& value : values) outputs.emplace_back(std::to_string(outputs.size()), value);
  return Unwrap(CacheModel(outputs));
}

::testing::AssertionResult Close(const Numbers& actual, const Numbers& expected, double tolerance) {
  double scale = 0;
  for (const double number : expected) scale = std::max(scale, std::abs(number));
  bool close = actual.size() == expected.size() && std::isfinite(scale);
  for (size_t k = 0; close && k < actual.size(); ++k) {
    close = std::abs(actual[k] - expected[k]) <= tolerance * scale;
  }
  if (close) return ::testing::AssertionSuccess();
  const auto text = [](const Numbers& numbers) {
    std::ostringstream out;
    out.precision(17);
    for (size_t k = 0; k < std::min<size_t>(numbers.size(), 24); ++k) out << " " << numbers[k];
    return out.str();
  };
  return ::testing::AssertionFailure()
         << "\n  got     " << text(actual) << "\n  expected" << text(expected);
}

void OnBackend::SetUp() {
  const absl::StatusOr<Engine*> engine = Engine::Shared(GetParam());
  if (engine.ok()) {
    engine_ = *engine;
    return;
  }
  const char* required = std::getenv("GRADWIRE_REQUIRE_BACKEND");
  if (!GetParam().starts_with("cuda") || (required != nullptr && GetParam() == required)) {
    FAIL() << engine.status();
  }
  GTEST_SKIP() << engine.status().message();
}

void OnBackend::ExpectAgreement(const Model& model, const Sample& sample, double tolerance) {
  const std::vector<Numbers> expected = Engine::Reference().Evaluate(model, sample);
  const std::vector<Numbers> actual = engine().Evaluate(model, sample);
  for (size_t row = 0; row < sample.rows; ++row) {
    ASSERT_TRUE(Close(actual[row], expected[row], tolerance))
        << "at row " << row << " of\n"
        << ir::Listing(model.kernel()).substr(0, 4000);
  }
  EXPECT_TRUE(Close(engine().Sum(model, sample).parts, Engine::Reference().Sum(model, sample).parts,
                    tolerance))
      << "in the sum of\n"
      << ir::Listing(model.kernel()).substr(0, 4000);
}

bool OnBackend::FellBack(const Model& model, const Sample& sample, const SumCall& call,
                         Numbers& parts) {
  runtime::KernelCache& kernels = engine().runtime().kernels;
  const auto prepare = [&] {
    Unwrap(kernels.Prepare({}, engine().Add(model), {call.reduction, call.yield}));
  };
  const auto programs_of = [&](const auto& work) {
    const runtime::KernelCache::Counts before = kernels.counts();
    work();
    const runtime::KernelCache::Counts after = kernels.counts();
    return (after.compiles - before.compiles) + (after.memory_hits - before.memory_hits);
  };
  prepare();
  return programs_of([&] { parts = engine().Sum(model, sample, call).parts; }) >
         programs_of(prepare);
}

uint64_t OnBackend::RandomKernelCount(uint64_t on_cpu, uint64_t elsewhere) const {
  const char* asked = std::getenv("GRADWIRE_RANDOM_KERNELS");
  return asked != nullptr ? std::stoull(asked) : GetParam() == "cpu" ? on_cpu : elsewhere;
}

std::vector<std::string> CompiledBackends() {
  return {"cpu", "cpu_2_lanes", "cpu_8_lanes", "cuda", "cuda_emulated"};
}

std::vector<std::string> AllBackends() {
  std::vector<std::string> names = CompiledBackends();
  names.emplace_back("reference");
  return names;
}

}  // namespace gradwire::testing
