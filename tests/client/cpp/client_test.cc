// The client against a real server. Expected values are worked out by hand.

#include <cmath>
#include <thread>

#include "gradwire/ir/builder.h"
#include "gradwire/ir/diagnostic.h"
#include "gradwire/likelihood.h"
#include "tests/client/cpp/with_server.h"

namespace gradwire {
namespace {

using namespace std::complex_literals;
using ir::Kind;
using testing::DoubleNear;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using Reals = std::vector<double>;
using Complexes = std::vector<std::complex<double>>;
constexpr auto kInvalid = absl::StatusCode::kInvalidArgument;

using Evaluate = WithServer;
using Datasets = WithServer;
using Sums = WithServer;
using Likelihoods = WithServer;
using BadInput = WithServer;
using Server = WithServer;

template <typename T>
std::vector<T> Output(const Evaluation& result, const std::string& name) {
  const std::span<const T> values = result.outputs.at(name).View<T>().value();
  return {values.begin(), values.end()};
}

TEST_F(Evaluate, GivesValuesAndGradientsEventAfterEvent) {
  const Kernel kernel = Compile(a_ * x_ * x_ + b_ * x_);
  const Point point = kernel.PointWith({{"b", 5}}).value();
  const auto result = kernel.Evaluate({{"x", Reals{1, 2, 3}}}, point, {kGradient}).value();
  EXPECT_THAT(result.values, ElementsAre(7, 18, 33));
  EXPECT_THAT(result.gradients, ElementsAre(1, 1, 4, 2, 9, 3));
  EXPECT_THAT(result.values_imag, IsEmpty());
  EXPECT_THAT(kernel.Evaluate({{"x", Reals{1}}}, point).value().gradients, IsEmpty());
}

TEST_F(Evaluate, AComplexRootHasComplexGradients) {
  const Kernel kernel = Compile(a_ * x_ * (1.0 + 2i) + b_ * 1i);
  const auto result = kernel.Evaluate({{"x", Reals{1, 10}}}, {2, 3}, {kGradient}).value();
  EXPECT_THAT(result.values, ElementsAre(2, 20));
  EXPECT_THAT(result.values_imag, ElementsAre(7, 43));
  EXPECT_THAT(result.gradients, ElementsAre(1, 0, 10, 0));
  EXPECT_THAT(result.gradients_imag, ElementsAre(2, 1, 20, 1));
  const PointSum sum = kernel.Sum(Upload({1, 10}), {2, 3}, {.derivatives = kGradient}).value();
  EXPECT_EQ(std::complex(sum.value, sum.value_imag), 22.0 + 50i);
  EXPECT_THAT(sum.gradient_imag, ElementsAre(22, 2));
}

TEST_F(Evaluate, AGradientKernelsDerivativesAreRunAsGiven) {
  const Model model =
      GradientModel(Complex(a_, a_ * x_), {7 * x_}, ir::Component::kImaginary).value();
  const auto result =
      client_.Compile(model).value().Evaluate({{"x", Reals{1, 2}}}, {3}, {kGradient}).value();
  EXPECT_THAT(result.values_imag, ElementsAre(3, 6));
  EXPECT_THAT(result.gradients, ElementsAre(7, 14));
  EXPECT_THAT(result.gradients_imag, IsEmpty());
}

TEST_F(Evaluate, EveryKindAndEncodingTravelsBothWays) {
  const float narrow[] = {0.1f, -2};
  const Columns columns = {
      {"f32", Array::Borrow(std::span(narrow))},
      {"c64", std::vector<std::complex<float>>{1.0f + 2if, 3if}},
      {"i32", std::vector<int32_t>{INT32_MIN, 7}},
      {"i64", std::vector<int64_t>{INT64_MAX, -1}},
      {"u64", std::vector<uint64_t>{UINT64_MAX, 2}},
      {"bool", std::vector<bool>{true, false}},
      {"vector", Array(Complexes{1, 2i, 3, 4i}, Kind::Vector(2))},
      {"matrix", Array(Complexes{1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12i}, Kind::Matrix(2, 3))}};
  std::vector<std::pair<std::string, Expr>> outputs;
  for (const auto& [name, array] : columns) outputs.emplace_back(name, Column(name, array.kind()));
  outputs.emplace_back("cell", Element(Column("matrix", Kind::Matrix(2, 3)), 1, 0));
  const Kernel kernel = CompileCache(outputs);
  const Dataset dataset = client_.Upload(columns).value();

  for (const auto& result :
       {kernel.Evaluate(columns, {}).value(), kernel.Evaluate(dataset, {}).value()}) {
    EXPECT_EQ(Output<double>(result, "f32"), (Reals{0.1f, -2}));
    EXPECT_EQ(Output<std::complex<double>>(result, "c64"), (Complexes{1.0 + 2i, 3i}));
    EXPECT_THAT(Output<int64_t>(result, "i32"), ElementsAre(INT32_MIN, 7));
    EXPECT_THAT(Output<int64_t>(result, "i64"), ElementsAre(INT64_MAX, -1));
    EXPECT_THAT(Output<int64_t>(result, "u64"), ElementsAre(-1, 2));
    EXPECT_EQ(Output<bool>(result, "bool"), (std::vector{true, false}));
    EXPECT_EQ(Output<std::complex<double>>(result, "vector"), (Complexes{1, 2i, 3, 4i}));
    EXPECT_EQ(Output<std::complex<double>>(result, "matrix").back(), 12i);
    EXPECT_EQ(Output<std::complex<double>>(result, "cell"), (Complexes{4, 10}));
    EXPECT_FALSE(result.outputs.at("c64").View<double>().ok());
    EXPECT_FALSE(result.outputs.at("i64").View<double>().ok());
  }
}

TEST_F(Evaluate, ManyBatchesAtTwoPointsKeepTheirOrderAndTheirInvalidRows) {
  Reals xs = Counting(600'000);
  xs[300'000] = xs[599'999] = INFINITY;
  const Kernel kernel = Compile(a_ * x_);
  for (const auto& results : {kernel.EvaluateMany({{"x", xs}}, {{1}, {2}}, {kGradient}).value(),
                              kernel.EvaluateMany(Upload(xs), {{1}, {2}}, {kGradient}).value()}) {
    ASSERT_EQ(results.size(), 2);
    EXPECT_TRUE(results[0].values == xs);
    EXPECT_TRUE(
        std::ranges::equal(results[1].values, xs, [](double y, double x) { return y == 2 * x; }));
    EXPECT_TRUE(results[1].gradients == xs);
    EXPECT_EQ(results[1].invalid.count, 2);
    EXPECT_EQ(results[1].invalid.first_row, 300'000);
  }
}

TEST_F(Evaluate, MorePointsThanOneMessageHoldsKeepTheirOrder) {
  std::vector<Point> points;
  for (const double a : Counting(9'000)) points.push_back({a});
  const Kernel kernel = Compile(a_ * x_);
  const Dataset dataset = Upload({1, 3});
  const auto of_columns = kernel.EvaluateMany({{"x", Reals{1, 3}}}, points).value();
  const auto of_dataset = kernel.EvaluateMany(dataset, points).value();
  const auto sums = client_.Sum({{kernel, dataset, points}, {kernel, dataset, {{-1}}}}).value();
  for (size_t k = 0; k < points.size(); ++k) {
    ASSERT_THAT(of_columns.at(k).values, ElementsAre(k, 3 * k));
    ASSERT_THAT(of_dataset.at(k).values, ElementsAre(k, 3 * k));
    ASSERT_EQ(sums.at(0).at(k).value, 4 * k);
  }
  EXPECT_EQ(sums.at(1).at(0).value, -4);
}

TEST_F(Evaluate, AStreamNumbersItsRowsAcrossEmptyFailedAndReencodedBatches) {
  EvaluateStream stream = Compile(1 / x_).Stream({{}}).value();
  EXPECT_THAT(stream.Next({{"x", Reals{1, 2}}}).value()[0].values, ElementsAre(1, 0.5));
  EXPECT_THAT(stream.Next({{"x", Reals{}}}).value()[0].values, IsEmpty());
  EXPECT_THAT(stream.Next({{"x", Complexes{1}}}), FailsWith(kInvalid, "\"x\""));
  const Evaluation last = stream.Next({{"x", std::vector<float>{4, 0}}}).value()[0];
  EXPECT_EQ(last.first_row, 2);
  EXPECT_EQ(last.values[0], 0.25);
  EXPECT_EQ(last.invalid.first_row, 3);
  EXPECT_TRUE(stream.Finish().ok());
}

TEST_F(Evaluate, AKernelThatReadsNoColumnAnswersForEachEvent) {
  EXPECT_THAT(Compile(a_).Evaluate({{"x", Reals{1, 2}}}, {5}).value().values, ElementsAre(5, 5));
}

TEST_F(Sums, TakeWeightsLogarithmsAndFixedValuesTermByTerm) {
  const Kernel kernel = Compile(a_ * x_ + Parameter("c", 1, {.fixed = true}));
  const Dataset weighted =
      client_.Upload({{"x", Reals{1, 2, -9}}}, {.weights = Reals{2, -0.5, 0}}).value();
  EXPECT_EQ(weighted.weight_sum(), 1.5);
  const auto sums = client_
                        .Sum({{kernel, weighted, {{1}, {3}}, {.derivatives = kGradient}},
                              {kernel, weighted, {{1}}, {.summand = Summand::kLog}},
                              {kernel, Upload({5, -7, -8}), {{1}}, {.summand = Summand::kLog}},
                              {kernel, Upload({5}), {{1}}, {.fixed = {{"c", 10}}}}})
                        .value();
  EXPECT_EQ(sums[0][0].value, 2.5);
  EXPECT_EQ(sums[0][1].value, 4.5);
  EXPECT_THAT(sums[0][1].gradient, ElementsAre(1));
  EXPECT_NEAR(sums[1][0].value, 2 * std::log(2) - 0.5 * std::log(3), 1e-14);
  EXPECT_EQ(sums[1][0].invalid.count, 0);
  EXPECT_EQ(sums[2][0].invalid.count, 2);
  EXPECT_EQ(sums[2][0].invalid.first_row, 1);
  EXPECT_EQ(sums[3][0].value, 15);
}

TEST_F(Sums, ThreadsCanShareAKernelAndADataset) {
  const Kernel kernel = Compile(a_ * x_);
  const Dataset dataset = Upload(Counting(100));
  std::vector<std::jthread> threads(4);
  for (int k = 0; k < 4; ++k) {
    threads[k] = std::jthread([&, k] {
      for (int a = k; a < 200; a += 4)
        EXPECT_EQ(kernel.Sum(dataset, {1.0 * a}).value().value, 4950 * a);
    });
  }
}

TEST_F(Datasets, HaveTheIdsOfTheProtocolsTestVectors) {
  const Dataset plain = Upload({1, 2});
  EXPECT_EQ(plain.id(), "3f7f12537046947b282676338bcfb1fdb1ca16d88fcfd553ddcb89cd0a4a1889");
  const Dataset derived = plain.Derive(CompileCache({{"y", a_ * x_}}), {.point = Point{3}}).value();
  EXPECT_EQ(derived.id(), "72190fe716a06f7df71c794db34d5958aa7970e98a851c379235199d87ab5b11");
  EXPECT_EQ(derived.columns().at(1).name, "y");
  EXPECT_EQ(Compile(Column("y") * x_).Sum(derived, {}).value().value, 15);
}

TEST_F(Datasets, SelectionsAndNewWeightsHaveTheIdsOfTheTestVectors) {
  const Dataset plain = Upload({1, 2});
  EXPECT_EQ(plain.Reweight(CompileCache({{"y", a_ * x_}}), {.point = Point{3}}).value().id(),
            "1ab52acac21c0c3cdbeedccce63e4207c44eea3c818c22625e52228a4f1e1308");
  EXPECT_EQ(plain.Where(CompileCache({{"y", a_ < x_}}), {.point = Point{1}}).value().id(),
            "9651d412da1534b747b12de5b679211446dfd538ff804f49c7c4dad527dabb9f");
  EXPECT_THAT(plain.Where(CompileCache({{"y", x_}})), FailsWith(kInvalid, "one bool output"));
}

TEST_F(Datasets, EventsKeepTheirRowsAndTheServerSuppliesThem) {
  const Dataset kept = Upload({-1, 5, -1, 2}).Where(CompileCache({{"y", x_ > 0}})).value();
  const Kernel pole = Compile(1 / (x_ - a_));
  EXPECT_EQ(pole.Sum(kept, {2}).value().invalid.first_row, 3);
  EXPECT_EQ(pole.Evaluate(kept, {2}).value().invalid.first_row, 3);
  const Kernel supplied = Compile(10 * ToReal(Column("@row", Kind::Int())) + Column("@weight"));
  EXPECT_THAT(supplied.Evaluate(kept, {}).value().values, ElementsAre(11, 31));
  EXPECT_THAT(supplied.Evaluate({{"x", Reals{7, 7}}}, {}).value().values, ElementsAre(1, 11));
}

TEST_F(Datasets, TwoHoldersShareOneCopyWhichGoesWithTheLast) {
  std::optional<Dataset> first = Upload({1, 2}), second = Upload({1, 2});
  EXPECT_EQ(DatasetCount(), 1);
  std::optional<Dataset> copy = second;
  first.reset();
  second.reset();
  EXPECT_EQ(DatasetCount(), 1);
  copy.reset();
  EXPECT_EQ(DatasetCount(), 0);
}

TEST_F(Datasets, CanBeEmpty) {
  const Kernel kernel = Compile(a_ * x_);
  const Dataset empty = Upload({});
  EXPECT_THAT(kernel.Evaluate(empty, {1}).value().values, IsEmpty());
  EXPECT_THAT(kernel.Sum(empty, {1}, {.derivatives = kGradient}).value().gradient, ElementsAre(0));
}

TEST(DatasetMemory, ARefusalSaysWhetherWaitingMayHelp) {
  const ServerProcess server({"--dataset_memory_mib=4"});
  const Client client = Client::Connect(server.address(), {.overload_wait = {}}).value();
  const Dataset held = client.Upload({{"x", Counting(300'000)}}).value();
  const auto second = client.Upload({{"y", Counting(300'000)}}, {.name = "second"});
  EXPECT_THAT(second, FailsWith(absl::StatusCode::kResourceExhausted, "dataset \"second\""));
  EXPECT_TRUE(WaitingMayHelp(second.status()));
  const absl::Status too_large = client.Upload({{"y", Counting(900'000)}}).status();
  EXPECT_TRUE(absl::IsResourceExhausted(too_large));
  EXPECT_FALSE(WaitingMayHelp(too_large));
}

// At a = 2 the intensity 1 + a x is 3 and 5 on the data, and S = 4 + 3 a is 10.
TEST_F(Likelihoods, FollowTheirThreeFormulas) {
  const Model model = ScalarModel(1 + a_ * x_).value();
  const Dataset data = client_.Upload({{"x", Reals{1, 2}}}, {.weights = Reals{2, 0.5}}).value();
  const Dataset mc = client_.Upload({{"x", Reals{0, 1}}}, {.weights = Reals{1, 3}}).value();
  const double plain = -2 * std::log(3) - 0.5 * std::log(5), slope = -2.0 / 3 - 0.5 * 2 / 5;
  const std::tuple<LikelihoodOptions, double, double> cases[] = {
      {{}, plain, slope},
      {{.mc = mc}, plain + 2.5 * std::log(10), slope + 2.5 * 3 / 10},
      {{.mc = mc, .extended = true}, plain + 10, slope + 3}};
  for (const auto& [options, value, derivative] : cases) {
    const Likelihood nll = Likelihood::Create(client_, model, data, options).value();
    const uint64_t compiles = client_.Status().value().cache.compiles;
    EXPECT_NEAR(nll.Evaluate({2}).value().value, value, 1e-13);
    const LikelihoodValue both = nll.EvaluateMany({{1}, {2}}, {kGradient}).value().at(1);
    EXPECT_NEAR(both.value, value, 1e-13);
    EXPECT_THAT(both.gradient, ElementsAre(DoubleNear(derivative, 1e-13)));
    EXPECT_EQ(client_.Status().value().cache.compiles, compiles);
  }
}

TEST_F(Likelihoods, AreInfiniteAtAnInvalidPointAndOnlyThere) {
  const Model model = ScalarModel(x_ + a_).value();
  const auto at = [&](const Reals& data, const Reals& mc, double a) {
    const auto nll = Likelihood::Create(client_, model, Upload(data), {Upload(mc), true}).value();
    return nll.Evaluate({a}, {kGradient}).value();
  };
  const LikelihoodValue negative_event = at({5, 1}, {9}, -2);
  EXPECT_EQ(negative_event.value, INFINITY);
  EXPECT_EQ(negative_event.invalid_data.first_row, 1);
  EXPECT_TRUE(std::isnan(negative_event.gradient.at(0)));
  EXPECT_EQ(at({5}, {2}, -2).value, INFINITY);            // S is 0.
  EXPECT_EQ(at({5}, {1e308, 1e308}, 0).value, INFINITY);  // S overflows.
  EXPECT_EQ(at({5}, {1, NAN}, 0).invalid_mc.count, 1);
  EXPECT_EQ(at({1}, {-1, 4}, 0).value, 3);
}

TEST_F(Likelihoods, AreStillInfiniteWithNoSearchForInvalidEvents) {
  // At a = 0, a row of x = 0 has a value but no slope, and one below that has neither.
  const Model model = ScalarModel(1 + Sqrt(x_ + a_)).value();
  const std::pair<Reals, Reals> cases[] = {
      {{1, -1}, {1}}, {{1, 0}, {1}}, {{1}, {1, -1}}, {{1}, {1, 0}}};
  for (const auto& [data, mc] : cases) {
    const LikelihoodOptions options{.mc = Upload(mc), .skip_invalid_search = true};
    const auto nll = Likelihood::Create(client_, model, Upload(data), options).value();
    const auto results = nll.EvaluateMany({{0}, {2}}, {kGradient}).value();
    EXPECT_EQ(results[0].value, INFINITY);
    EXPECT_EQ(results[0].invalid_data.count + results[0].invalid_mc.count, 0);
    EXPECT_TRUE(std::isfinite(results[1].value));
  }
}

TEST_F(BadInput, ALikelihoodNeedsARealIntensityAndSimulationToBeExtended) {
  const Dataset data = Upload({1});
  EXPECT_THAT(Likelihood::Create(client_, ScalarModel(x_ * 1i).value(), data),
              FailsWith(kInvalid, "must be real"));
  EXPECT_THAT(Likelihood::Create(client_, CacheModel({{"y", x_}}).value(), data),
              FailsWith(kInvalid, "not a cache model"));
  EXPECT_THAT(Likelihood::Create(client_, ScalarModel(x_).value(), data, {.extended = true}),
              FailsWith(kInvalid, "needs simulated events"));
}

TEST_F(BadInput, FaultyColumnsAreNamedAndTheServerGoesOn) {
  const Kernel kernel = Compile(x_ + Column("y"));
  const Reals one = {1}, two = {1, 2};
  EXPECT_THAT(kernel.Evaluate({{"x", one}}, {}),
              FailsWith(kInvalid, "column \"y\", which is missing from [\"x\"]"));
  EXPECT_THAT(kernel.Evaluate({{"x", one}, {"y", two}}, {}),
              FailsWith(kInvalid, "column \"y\" has 2 events but column \"x\" has 1"));
  EXPECT_THAT(kernel.Evaluate({{"x", Reals{}}, {"y", Complexes{}}}, {}),
              FailsWith(kInvalid, "\"y\""));
  EXPECT_THAT(kernel.Sum(Upload({1}), {}), FailsWith(kInvalid, "\"y\""));
  EXPECT_THAT(client_.Upload({{"v", Array(Complexes(3), Kind::Vector(2))}}),
              FailsWith(kInvalid, "no whole number"));
  EXPECT_THAT(client_.Upload({{"x", one}}, {.weights = two}),
              FailsWith(kInvalid, "2 weights but 1 events"));
  EXPECT_THAT(client_.Upload({{"x", one}}, {.weights = std::vector<int64_t>{1}}),
              FailsWith(kInvalid, "array of double"));
  EXPECT_THAT(client_.Upload({{"x", one}}, {.weights = Reals{NAN}}), FailsWith(kInvalid, "weight"));
  EXPECT_THAT(client_.Upload({}), FailsWith(kInvalid, "no columns"));
  EXPECT_THAT(Upload({1}).Derive(Compile(x_)), FailsWith(kInvalid, "cache kernel"));
  EXPECT_THAT(kernel.Evaluate({{"x", one}, {"y", one}}, {}).value().values, ElementsAre(2));
}

TEST_F(BadInput, NamesMustBeUtf8) {
  EXPECT_THAT(client_.Upload({{"\xb5", Reals{1}}}), FailsWith(kInvalid, "\"\\xb5\" is not UTF-8"));
  EXPECT_THAT(client_.Compile(ScalarModel(Parameter("\xce")).value()),
              FailsWith(kInvalid, "not UTF-8"));
  EXPECT_THAT(Compile(Column("μ⁺𝜋")).Evaluate({{"μ⁺𝜋", Reals{4}}}, {}).value().values,
              ElementsAre(4));
}

TEST_F(BadInput, PointsMustFitTheKernelEvenIfTheirValuesAddUp) {
  const Kernel kernel = Compile(a_ * x_ + b_);
  const Dataset data = Upload({1});
  EXPECT_THAT(kernel.EvaluateMany(data, {{1}, {2, 3, 4}}),
              FailsWith(kInvalid, "point 0 has 1 values but the kernel has 2 free parameters"));
  EXPECT_THAT(kernel.EvaluateMany(data, {}), FailsWith(kInvalid, "at least one point"));
  EXPECT_THAT(kernel.PointWith({{"c", 1}}), FailsWith(kInvalid, "no free parameter named \"c\""));
  EXPECT_THAT(kernel.Sum(data, {1, 2}, {.fixed = {{"a", 1}}}),
              FailsWith(kInvalid, "no fixed parameter named \"a\""));
}

TEST_F(BadInput, TheHandlesOfTwoClientsDoNotMix) {
  const Dataset foreign =
      Client::Connect(server_.address()).value().Upload({{"x", Reals{1}}}).value();
  EXPECT_THAT(Compile(x_).Sum(foreign, {}), FailsWith(kInvalid, "another client"));
  EXPECT_THAT(Compile(x_).Evaluate(foreign, {}), FailsWith(kInvalid, "another client"));
}

TEST_F(BadInput, TheServersDiagnosticReachesTheCaller) {
  ir::Builder builder({.vector_length = 5'000});
  const ir::Index slot = builder.DeclareInput("v", Kind::Vector(5'000)).value();
  const ir::ValueId v = builder.Push({ir::Op::kInput, {}, slot}).value();
  const auto kernel =
      client_.Compile(Model::FromKernel(builder.FinishCache({{"w", v}}).value(), {}).value());
  ASSERT_THAT(kernel, FailsWith(absl::StatusCode::kResourceExhausted, "5000 vector elements"));
  EXPECT_EQ(ir::DiagnosticOf(kernel.status()).value().code, ir::DiagnosticCode::kLimitExceeded);
}

TEST_F(Server, ExplainsAKernelAndDescribesItself) {
  EXPECT_FALSE(Compile(a_ * x_).was_cached());
  const Kernel again = Compile(a_ * x_);
  EXPECT_TRUE(again.was_cached());
  EXPECT_THAT(again.Explain({Summand::kLog, kGradient}).value().listing, HasSubstr("%2 = %0 * %1"));
  const ServerStatus status = client_.Status().value();
  EXPECT_THAT(status.backend, testing::AnyOf("cuda", "cpu", "reference"));
  EXPECT_THAT(status.features, testing::Contains("add_columns"));
  EXPECT_THAT(status.limits, testing::Not(IsEmpty()));
}

TEST_F(Server, ExplainsAKernelForAGpuThatItNeedNotHave) {
  const Kernel kernel = Compile(Sin(a_ * x_));
  EXPECT_THAT(kernel.Explain().value().gpu_functions, IsEmpty());
  const auto explanation = kernel.Explain({}, {.gpu_architecture = 90});
  if (absl::IsFailedPrecondition(explanation.status())) GTEST_SKIP() << explanation.status();
  // The loop, and the two that draw toys from a density.
  ASSERT_EQ(explanation.value().gpu_functions.size(), 3);
  for (const GpuFunction& function : explanation->gpu_functions) {
    EXPECT_THAT(explanation->source, HasSubstr(function.name + "("));
    EXPECT_GT(function.registers, 0);
    EXPECT_GE(function.resident_threads, 256);
    EXPECT_LE(function.registers * function.resident_threads, 65'536);
  }
}

// With d = M^2 - m^2 and g = M W, the shape is g^2 / (d^2 + g^2), which is 1 at its peak.
TEST_F(Server, TheExamplePrintsTheLineShape) {
  const ProgramResult result = RunProgram("stream_batch", {server_.address()});
  EXPECT_EQ(result.exit_code, 0);
  EXPECT_THAT(result.output, HasSubstr("100000 events"));
  EXPECT_THAT(result.output, HasSubstr("0.775     1.000000"));
  EXPECT_THAT(result.output, HasSubstr("0.650     0.295907    -3.088288     2.796594"));
}

}  // namespace
}  // namespace gradwire
