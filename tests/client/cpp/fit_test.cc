// Fits on real servers. Expected values come from estimators that have a closed form.

#include <algorithm>
#include <cmath>
#include <numbers>
#include <sstream>
#include <utility>

#include "gradwire/profile.h"
#include "tests/client/cpp/with_replicas.h"

namespace gradwire::replicas {
namespace {

using namespace std::chrono_literals;
using testing::Contains;
using testing::DoubleNear;
using testing::Each;
using testing::ElementsAre;
using testing::Gt;
using testing::HasSubstr;
using testing::IsNan;
using testing::Pair;
using testing::Pointwise;

// A fit ends within this many errors of its minimum: see docs/reference/fits.md.
constexpr double kReach = 0.014;

const Expr& Mean() {
  static const Expr mean = Parameter("mean", 0.8, {.start_range = {{0.5, 1.5}}});
  return mean;
}

Likelihood Gaussian(const Client& client, const Reals& xs, const UploadOptions& options = {}) {
  const Expr sigma = Parameter("sigma", 0.5, {.lower = 0.01, .upper = 9});
  const Expr density = Exp(-0.5 * IntegerPower((Column("x") - Mean()) / sigma, 2)) / sigma;
  const Dataset data = client.Upload({{"x", xs}}, options).value();
  return Likelihood::Create(client, ScalarModel(density).value(), data).value();
}

Likelihood Constant(const Client& client, const Expr& level, const Reals& xs,
                    const UploadOptions& options = {}) {
  const Dataset data = client.Upload({{"x", xs}}, options).value();
  return Likelihood::LeastSquares(client, ScalarModel(Column("x") - level).value(), data).value();
}

// All that a set's fits found, to compare bit for bit.
Reals Numbers(const absl::StatusOr<FitSet>& set) {
  EXPECT_EQ(set.status(), absl::OkStatus());
  Reals numbers;
  for (const auto* results : {&set.value().results, &set->bootstrap_samples}) {
    for (const FitResult& result : *results) {
      EXPECT_TRUE(result.valid()) << testing::PrintToString(result.notes);
      numbers.push_back(result.objective);
      numbers.insert(numbers.end(), result.values.begin(), result.values.end());
      numbers.insert(numbers.end(), result.covariance.begin(), result.covariance.end());
    }
  }
  return numbers;
}

using Fits = WithServer;

// The mean is 3 and the variance 2.
TEST_F(Fits, AGaussianHasTheSamplesMomentsAndTheirErrors) {
  const FitResult result = Fit(Gaussian(client_, {1, 2, 3, 4, 5})).value();
  EXPECT_TRUE(result.valid());
  EXPECT_EQ(result.error_method, ErrorMethod::kHessian);
  const Estimate mean = result.Find("mean").value(), sigma = result.Find("sigma").value();
  EXPECT_NEAR(mean.value, 3, kReach * mean.error);
  EXPECT_NEAR(sigma.value, std::sqrt(2), kReach * sigma.error);
  EXPECT_THAT(result.covariance, Pointwise(DoubleNear(0.01), {2.0 / 5, 0.0, 0.0, 2.0 / 10}));
  EXPECT_NEAR(result.objective, 2.5 + 2.5 * std::log(2), kReach * kReach);
  EXPECT_THAT(result.Find("width"), FailsWith(kInvalid, "no free parameter named \"width\""));
}

// The weighted mean is 2, and its variance sum(w^2 (x - 2)^2) / sum(w)^2 = 8 / 16.
TEST_F(Fits, WeightsGiveTheSandwichAndRescaleAProfile) {
  const Model model = ScalarModel(Exp(-0.5 * IntegerPower(x_ - b_, 2))).value();
  const Dataset data = client_.Upload({{"x", Reals{1, 2, 4}}}, {.weights = Reals{2, 1, 1}}).value();
  const Likelihood nll = Likelihood::Create(client_, model, data).value();
  EXPECT_THAT(Fit(nll), FailsWith(kInvalid, "weights are all whole numbers"));
  const FitResult result = Fit(nll, {.errors = ErrorMethod::kSandwich}).value();
  EXPECT_EQ(result.error_method, ErrorMethod::kSandwich);
  EXPECT_NEAR(result.covariance.at(0), 0.5, 1e-6);
  const Scan scan = Profile(result, "b").value();
  EXPECT_NEAR(scan.scale, 0.5, 1e-6);
  EXPECT_THAT(scan.Interval(2).value(),
              Pair(DoubleNear(2 - std::sqrt(2), 1e-5), DoubleNear(2 + std::sqrt(2), 1e-5)));
}

TEST_F(Fits, CountsHaveTheErrorsOfTheirEvents) {
  const Model model = ScalarModel(Exp(-0.5 * IntegerPower(x_ - b_, 2))).value();
  const Dataset data = client_.Upload({{"x", Reals{1, 2, 4}}}, {.counts = Reals{2, 1, 1}}).value();
  EXPECT_NEAR(Fit(Likelihood::Create(client_, model, data).value()).value().errors.at(0), 0.5,
              1e-6);
  EXPECT_THAT(client_.Upload({{"x", Reals{1, 2}}}, {.counts = Reals{1, -1}}),
              FailsWith(kInvalid, "that of row 1 is"));
}

// The fit matches two means of x, which have the same variance here. That of the simulation is of
// as many events as the data, so it doubles the variance.
TEST_F(Fits, ErrorsIncludeTheNoiseOfARandomSimulation) {
  const Model model = ScalarModel(Exp(b_ * x_)).value();
  const auto fit = [&](bool exact) {
    const Dataset data = client_.Upload({{"x", Reals{1, -1}}}).value();
    const Dataset mc = client_.Upload({{"x", Reals{-1, 1}}}, {.exact = exact}).value();
    return Fit(Likelihood::Create(client_, model, data, {.mc = mc}).value()).value();
  };
  const FitResult random = fit(false), exact = fit(true);
  EXPECT_EQ(random.simulation, Simulation::kRandom);
  EXPECT_NEAR(random.errors.at(0), 1, 1e-3);
  EXPECT_EQ(exact.simulation, Simulation::kExact);
  EXPECT_EQ(exact.errors, random.data_errors);
}

TEST_F(Fits, DistinctMinimaAreListedAndAScanFindsTheLowerOne) {
  const Expr wells = Constraint(a_ * a_, 4, 0.1) + Constraint(a_, -2, 2);
  const Likelihood nll = Likelihood::FromExpression(client_, wells).value();
  const FitSet set = FitMany(nll, {.start_points = {{1}, {-1}, {3}}}).value();
  ASSERT_EQ(set.solutions().size(), 2);
  EXPECT_NEAR(set.solutions()[0]->values.at(0), -2, 1e-3);
  const Scan scan = Profile(*set.solutions()[1], "a", {.values = {-2.02, 2}}).value();
  EXPECT_NEAR(scan.lower_minimum.value().values.at(0), -2, 1e-3);
  EXPECT_THAT(scan.Interval().value(), Pair(DoubleNear(-2.025, 1e-3), DoubleNear(-1.975, 1e-3)));
}

TEST_F(Fits, ADifferenceOfPhasesIsConstrainedTheShortWayRound) {
  const ParameterOptions turn{.lower = 0, .upper = 360, .periodic = true};
  const Expr first = Parameter("first", 350, turn), second = Parameter("second", 10, turn);
  const Likelihood nll =
      Likelihood::FromExpression(client_, Constraint(second - first, 18, 1)).value();
  EXPECT_NEAR(nll.Evaluate(nll.parameters().start_values()).value().value, 2, 1e-9);
}

TEST_F(Fits, AFlatDirectionHasNoErrorsAndSpoilsNoOther) {
  const Expr c = Parameter("c");
  const Likelihood nll = Constant(client_, a_ + b_, {1, 2}).Plus(Constraint(c, 1, 0.25)).value();
  const FitSet set = FitMany(nll, {.bootstrap = 8, .seed = 1}).value();
  const FitResult& result = set.results.at(0);
  EXPECT_EQ(result.status, FitStatus::kSingular);
  EXPECT_THAT(result.undetermined, ElementsAre("a", "b"));
  EXPECT_THAT(result.errors, ElementsAre(IsNan(), IsNan(), DoubleNear(0.25, 1e-9)));
  EXPECT_THAT(set.bootstrap_errors, ElementsAre(IsNan(), IsNan(), Gt(0)));
}

TEST_F(Fits, AStartAndFixedValuesAreUsed) {
  const Expr depth = Parameter("depth", 1, {.fixed = true});
  const auto nll = Likelihood::FromExpression(client_, IntegerPower(a_ * a_ - depth, 2)).value();
  const FitResult result = Fit(nll, {.start = Point{-5}, .fixed = {{"depth", 9}}}).value();
  EXPECT_NEAR(result.values.at(0), -3, kReach * result.errors.at(0));
  EXPECT_THAT(result.fixed, ElementsAre(Pair("depth", 9)));
  const FitSet set = FitMany(nll, {.start_points = {{-2}, {2}}}).value();
  EXPECT_LT(set.results.at(0).values.at(0), 0);
  EXPECT_GT(set.results.at(1).values.at(0), 0);
}

// The likelihood of a count of 4 is n - 4 ln n, which is 0.5 above its minimum at these two.
TEST_F(Fits, AProfileGivesAnAsymmetricIntervalAndStopsAtABound) {
  const auto interval = [&](double lower) {
    const Expr n = Parameter("n", 5, {.lower = lower});
    const auto nll = Likelihood::FromExpression(client_, n - 4 * Log(n) + Constraint(a_, 1, 1));
    return Profile(Fit(nll.value()).value(), "n", {.count = 201}).value().Interval().value();
  };
  EXPECT_THAT(interval(0.5), Pair(DoubleNear(2.31845, 1e-3), DoubleNear(6.34633, 1e-3)));
  EXPECT_THAT(interval(3), Pair(3, DoubleNear(6.34633, 1e-3)));
}

TEST_F(Fits, AFixedParametersIntervalIsAboutTheScansOwnMinimum) {
  const Expr c = Parameter("c", 0, {.fixed = true});
  const Likelihood nll = Constant(client_, a_ - c, {0}).Plus(Constraint(c, 1.3, 2)).value();
  const FitResult result = Fit(nll).value();
  const Scan scan = Profile(result, "c", {.values = {5, -3, 1, 3, -1}}).value();
  EXPECT_THAT(scan.Interval().value(), Pair(DoubleNear(-0.7, 1e-3), DoubleNear(3.3, 1e-3)));
  EXPECT_THAT(scan.points.at(0), ElementsAre(DoubleNear(-3, kReach)));
  EXPECT_THAT(scan.Interval(9).value(), Pair(DoubleNear(-16.7, 0.01), DoubleNear(19.3, 0.01)));
  EXPECT_THAT(Profile(result, "c"), FailsWith(kInvalid, "so list the values"));
}

// The error of a mean of 400 events that are 1 apart is 0.025. That of 200 samples' spread is 5%.
TEST_F(Fits, ABootstrapGivesTheErrorOfAMeanAndItsSeedRepeatsIt) {
  Reals xs(400);
  std::fill_n(xs.begin(), 200, 1);
  const Likelihood nll = Constant(client_, a_, xs);
  const auto set = FitMany(nll, {.starts = 3, .bootstrap = 200, .seed = 5});
  EXPECT_NEAR(set.value().bootstrap_errors.at(0), 0.025, 3 * 0.05 * 0.025);
  const auto unseeded = FitMany(nll, {.bootstrap = 4});
  EXPECT_EQ(Numbers(FitMany(nll, {.bootstrap = 4, .seed = unseeded.value().seed})),
            Numbers(unseeded));
  EXPECT_NE(Numbers(FitMany(nll, {.bootstrap = 4, .seed = unseeded->seed + 1})), Numbers(unseeded));
}

TEST_F(Fits, ABootstrapFollowsAPhaseAcrossItsBounds) {
  constexpr double kPi = std::numbers::pi;
  const Expr phase = Parameter("phase", 3, {.lower = -kPi, .upper = kPi, .periodic = true});
  const auto nll = Likelihood::FromExpression(client_, Constraint(phase, 3.14, 0.1)).value();
  const FitSet set = FitMany(nll, {.bootstrap = 200, .seed = 1}).value();
  EXPECT_NEAR(set.bootstrap_errors.at(0), 0.1, 3 * 0.05 * 0.1);
}

TEST_F(Fits, ASpikeNamesItsEvent) {
  const Model model = ScalarModel(Exp(-a_ * a_) * IntegerPower(x_ - a_, 2)).value();
  const Dataset data =
      client_.Upload({{"x", Reals{-7, 9, 2.1, 20}}}, {.weights = Reals{1, -0.1, -4, 1}}).value();
  const FitResult result = Fit(Likelihood::Create(client_, model, data).value()).value();
  EXPECT_EQ(result.status, FitStatus::kSpike);
  EXPECT_THAT(result.notes, Contains(HasSubstr(": row 2 of dataset " + data.id().substr(0, 12) +
                                               ", with weight -4 and")));
}

TEST_F(Fits, ALikelihoodThatIsRefusedSpoilsNoOther) {
  const Likelihood sound = Constant(client_, a_, {1, 3});
  const Likelihood no_column = Constant(client_, a_ * Column("y"), {1});
  const Likelihood no_room = Constant(client_, Parameter("c", 1, {.lower = 1, .upper = 1}), {1});
  const auto sets = FitMany({sound, no_column, sound, no_room, sound}, {.starts = 2}).value();
  for (const size_t k : {0, 2, 4}) EXPECT_TRUE(sets.at(k).results.at(1).valid());
  for (const auto& [k, words] : {std::pair(1, "\"y\""), std::pair(3, "lower bound")}) {
    EXPECT_EQ(sets[k].best(), nullptr);
    EXPECT_EQ(sets[k].results.at(1).status, FitStatus::kFailed);
    EXPECT_THAT(sets[k].results[1].notes, ElementsAre(HasSubstr(words)));
  }
  EXPECT_THAT(Fit(no_column), FailsWith(kInvalid, "\"y\""));
}

TEST_F(Fits, WhatCannotBeFittedIsRefusedWithTheCause) {
  const Likelihood nll = Gaussian(client_, {1, 2});
  const auto refused = [](const char* words) { return FailsWith(kInvalid, words); };
  EXPECT_THAT(Fit(nll, {Point{1}}), refused("a start has 1 values"));
  EXPECT_THAT(Fit(nll, {Point{1, 10}}), refused("\"sigma\" starts at 10, outside [0.01, 9]"));
  EXPECT_THAT(Fit(nll, {Point{NAN, 1}}), refused("\"mean\" starts at nan"));
  EXPECT_THAT(Fit(nll, {.fixed = {{"mean", 1}}}), refused("no fixed parameter named"));
  EXPECT_THAT(Fit(Constant(client_, 1, {1})), refused("no free parameters"));
  EXPECT_THAT(Fit(Gaussian(client_, {1, NAN})), refused("row 1 of dataset"));
  EXPECT_THAT(FitMany(nll, {.starts = 0}), refused("at least 1"));
  EXPECT_THAT(FitMany(nll, {.starts = 2, .start_points = {{1, 1}}}), refused("not both"));
  EXPECT_THAT(FitMany(nll, {.bootstrap = 1, .resample = Resample::kMc}), refused("no simulation"));
  const Likelihood foreign = Gaussian(Client::Connect(server_.address()).value(), {1, 2});
  EXPECT_THAT(FitMany({nll, foreign}), refused("of one client"));

  const FitSet set = FitMany(nll, {.bootstrap = 1}).value();
  const FitResult& result = set.results.at(0);
  EXPECT_THAT(Profile(result, "c"), refused("no parameter named \"c\""));
  EXPECT_THAT(Profile(result, "mean", {.count = 2}), refused("at least 3 values"));
  EXPECT_THAT(Profile(result, "sigma", {.values = {1, 10}}), refused("but one is 10"));
  EXPECT_THAT(Profile(set.bootstrap_samples.at(0), "mean"), refused("needs a fit with errors"));
}

TEST_F(Fits, ADeadlineOrTheProgressCallbackStopsThem) {
  const Likelihood nll = Gaussian(client_, Scattered(1'000'000));
  constexpr uint32_t kTooMany = 30'000;
  {
    const Deadline deadline(300ms);
    EXPECT_THAT(FitMany(nll, {.starts = kTooMany}),
                FailsWith(absl::StatusCode::kDeadlineExceeded, ""));
  }
  uint64_t steps = 0;
  const auto until_a_step = [&](const FitProgress& now) { return (steps = now.steps) == 0; };
  EXPECT_THAT(FitMany(nll, {.starts = kTooMany, .on_progress = until_a_step}),
              FailsWith(absl::StatusCode::kCancelled, "on_progress"));
  EXPECT_GT(steps, 0);
  EXPECT_TRUE(Fit(nll).value().valid());
}

// A call is cut at the limit, so each restart falls between fits that have ended and ones that have
// not. There are more restarts than one call's retries allow.
TEST(FitLimits, CallsAreCutToFitAndRestartsChangeNoBit) {
  ServerProcess server({"--max_fits=3"});
  const Likelihood nll = Gaussian(Client::Connect(server.address()).value(), Scattered(1000));
  FitManyOptions options{.starts = 13, .bootstrap = 14, .seed = 1};
  const Reals expected = Numbers(FitMany(nll, options));
  uint64_t finished = 0, restarts = 0;
  options.on_progress = [&](const FitProgress& now) {
    if (std::exchange(finished, now.finished) < now.finished) {
      server.Restart();
      ++restarts;
    }
    return true;
  };
  EXPECT_EQ(Numbers(FitMany(nll, options)), expected);
  EXPECT_EQ(finished, 27);
  EXPECT_GE(restarts, 9);
}

class FitsOnReplicas : public Replicas {
 protected:
  // Two samples with weights, some of them negative, and an integral.
  Likelihood MakeLikelihood(const Client& client, uint32_t shards) const {
    Reals weights = Scattered(2000, 1);
    for (double& weight : weights) weight -= 0.6;
    Reals others = Scattered(700, 3);
    for (double& x : others) x += 1e-4;  // So that the two samples share no event.
    const Dataset mc = client.Upload({{"x", Scattered(500, 2)}}, {.shards = shards}).value();
    return Gaussian(client, Scattered(2000), {.weights = weights, .shards = shards})
        .Plus(Gaussian(client, others, {.shards = shards}))
        .value()
        .Plus(Constraint(Integral(Mean() * x_, mc), 500, 20))
        .value();
  }

  Reals OnOneServer(uint32_t shards) const {
    const Client client = Client::Connect(servers_[0].address()).value();
    return Numbers(FitMany(MakeLikelihood(client, shards), options_));
  }

  FitManyOptions options_{.starts = 9, .bootstrap = 9, .resample = Resample::kBoth, .seed = 2};
};

TEST_F(FitsOnReplicas, WholeDatasetsAreCopiedToEachForAsLongAsTheFitsRun) {
  const Reals expected = OnOneServer(1);
  const Client client = servers_.Connect();
  const Likelihood nll = MakeLikelihood(client, 1);
  const Counts before = ShardCounts(client);
  Counts at_the_end;
  options_.on_progress = [&](const FitProgress&) {
    at_the_end = ShardCounts(client);
    return true;
  };
  EXPECT_EQ(Numbers(FitMany(nll, options_)), expected);
  EXPECT_THAT(at_the_end, Each(3));
  EXPECT_EQ(ShardCounts(client), before);
}

TEST_F(FitsOnReplicas, ShardsAreRelayedAndStayWhereTheyAre) {
  const Reals expected = OnOneServer(3);
  const Client client = servers_.Connect();
  options_.on_progress = [&](const FitProgress&) {
    EXPECT_THAT(ShardCounts(client), Each(3));
    return true;
  };
  EXPECT_EQ(Numbers(FitMany(MakeLikelihood(client, 3), options_)), expected);
}

// One of the three is the leader of the relayed fits.
TEST_F(FitsOnReplicas, KillingAnyOfThemMidFitChangesNoBit) {
  for (const uint32_t shards : {1, 3}) {
    options_.on_progress = nullptr;
    const Reals expected = OnOneServer(shards);
    for (size_t seat = 0; seat < 3; ++seat) {
      const Likelihood nll = MakeLikelihood(servers_.Connect(), shards);
      bool killed = false;
      options_.on_progress = [&](const FitProgress& now) {
        if (now.steps > 0 && !std::exchange(killed, true)) servers_[seat].Kill();
        return true;
      };
      EXPECT_EQ(Numbers(FitMany(nll, options_)), expected) << shards << " shards, seat " << seat;
      ASSERT_TRUE(killed);
      servers_[seat].Start();
    }
  }
}

TEST_F(FitsOnReplicas, ARelayedRefusalSpoilsOnlyItsOwnFitsAndRowsAreOfTheWhole) {
  const Client client = servers_.Connect();
  const UploadOptions cut{.shards = 3};
  const Reals bad = {1, 2, 3, 4, NAN, 6};
  const auto sets = FitMany({Constant(client, a_ * Column("y"), {1, 2, 3}, cut),
                             Constant(client, a_, {1, 2, 6}, cut), Gaussian(client, bad, cut)})
                        .value();
  EXPECT_THAT(sets[0].results.at(0).failure.ToString(), HasSubstr("\"y\""));
  EXPECT_NEAR(sets[1].results.at(0).values.at(0), 3, kReach / std::sqrt(3));
  const std::string id = client.Upload({{"x", bad}}, cut).value().id().substr(0, 12);
  EXPECT_THAT(sets[2].results.at(0).notes, Contains(HasSubstr("row 4 of dataset " + id)));
}

// Each dataset takes more than half of a replica's memory, so no replica can have both.
TEST(FullReplicas, FitsAreRelayedIfNoCopyFindsRoom) {
  const Trio servers({"--dataset_memory_mib=1"});
  const ServerProcess roomy;
  const auto numbers = [](const Client& client) {
    const Likelihood first = Gaussian(client, Scattered(80'000), {.shards = 1});
    const Likelihood second = Gaussian(client, Scattered(80'000, 0.5), {.shards = 1});
    return Numbers(FitMany(first.Plus(second).value(), {.starts = 3, .seed = 1}));
  };
  const Deadline deadline(2min);
  EXPECT_EQ(numbers(servers.Connect()), numbers(Client::Connect(roomy.address()).value()));
}

TEST_F(Fits, TheExampleFindsTheValuesThatItGenerated) {
  const ProgramResult result = RunProgram("fit_peak", {server_.address()});
  EXPECT_EQ(result.exit_code, 0);
  for (const std::string name : {"mean", "sigma", "fraction", "slope"}) {
    std::istringstream row(result.output.substr(result.output.find("\n" + name) + 1 + name.size()));
    double truth = 0, fitted = 0, error = 0;
    row >> truth >> fitted >> error;
    EXPECT_NEAR(fitted, truth, 3 * error) << name;
    EXPECT_LT(error, 0.02 * std::abs(truth)) << name;
  }
}

}  // namespace
}  // namespace gradwire::replicas
