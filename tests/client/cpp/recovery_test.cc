// A server that is killed costs time, and never a wrong number.

#include <thread>

#include "gradwire/likelihood.h"
#include "tests/client/cpp/with_server.h"

namespace gradwire {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::HasSubstr;
using Restart = WithServer;

TEST_F(Restart, ALikelihoodKeepsItsBits) {
  const Model model = ScalarModel(Exp(-a_ * x_ / 1e5) + b_).value();
  const Likelihood nll =
      Likelihood::Create(client_, model, Upload(Counting(200'000)), {.mc = Upload(Counting(999))})
          .value();
  const LikelihoodValue before = nll.Evaluate({2, 3}, {kGradient}).value();
  const std::string instance = client_.Status().value().server_instance;
  server_.Restart();
  const LikelihoodValue after = nll.Evaluate({2, 3}, {kGradient}).value();
  EXPECT_EQ(after.value, before.value);
  EXPECT_EQ(after.gradient, before.gradient);
  EXPECT_NE(client_.Status().value().server_instance, instance);
}

TEST_F(Restart, ACallWaitsForAServerThatIsStillDown) {
  const Kernel kernel = Compile(a_ * x_);
  const Dataset dataset = Upload({1, 2});
  server_.Kill();
  const std::jthread starter([&] {
    std::this_thread::sleep_for(300ms);
    server_.Start();
  });
  EXPECT_THAT(kernel.Evaluate(dataset, {3}).value().values, ElementsAre(3, 6));
}

TEST_F(Restart, ACallGivesUpOnAServerThatStaysDown) {
  const Client client = Client::Connect(server_.address(), {.restart_wait = 100ms}).value();
  server_.Kill();
  const auto unavailable = FailsWith(absl::StatusCode::kUnavailable, server_.address());
  EXPECT_THAT(client.Status(), unavailable);
  EXPECT_THAT(Client::Connect(server_.address(), {.connect_wait = 100ms}), unavailable);
}

TEST_F(Restart, AStreamGoesOnFromItsNextRow) {
  EvaluateStream stream = Compile(a_ * x_).Stream({{2}}).value();
  EXPECT_THAT(stream.Next({{"x", Counting(3)}}).value()[0].values, ElementsAre(0, 2, 4));
  server_.Restart();
  const Evaluation next = stream.Next({{"x", Counting(2)}}).value()[0];
  EXPECT_EQ(next.first_row, 3);
  EXPECT_THAT(next.values, ElementsAre(0, 2));
  server_.Kill();
  EXPECT_TRUE(stream.Finish().ok());
}

TEST_F(Restart, ADerivedDatasetIsRebuiltFromSourcesThatWereLetGo) {
  const Expr y = Column("y"), scale = Parameter("scale", 1, {.fixed = true});
  const Dataset twice = [&] {
    const Dataset once =
        Upload({1, 2}).Derive(CompileCache({{"y", a_ * x_}}), {.point = Point{3}}).value();
    return once.Derive(CompileCache({{"z", scale * y}}), {.fixed = {{"scale", 10}}}).value();
  }();
  const Kernel kernel = Compile(Column("z") + y + x_);
  EXPECT_EQ(DatasetCount(), 1);
  server_.Restart();
  EXPECT_EQ(kernel.Sum(twice, {}).value().value, 102);
  EXPECT_EQ(DatasetCount(), 1);
}

// Under seed 0, the protocol's test vector gives rows 3 to 7 the counts 1, 1, 0, 3 and 4.
TEST_F(Restart, AReweightedSelectionAndItsBootstrapAreRebuilt) {
  const Dataset weighted = Upload(Counting(8))
                               .Where(CompileCache({{"y", x_ > a_}}))
                               .value()
                               .Reweight(CompileCache({{"y", b_ * x_}}), {.point = Point{2}})
                               .value();
  const Kernel kernel = Compile(x_);
  for (int life = 0; life < 2; ++life) {
    if (life > 0) server_.Restart();
    const PointSum sum = kernel.Sum(weighted, {}, {.bootstrap_seed = 0}).value();
    EXPECT_EQ(sum.weight_sum, 2 * (3 + 4 + 3 * 6 + 4 * 7));
    EXPECT_EQ(sum.value, 2 * (9 + 16 + 3 * 36 + 4 * 49));
    EXPECT_EQ(kernel.Sum(weighted, {}).value().weight_sum, 50);
    EXPECT_EQ(DatasetCount(), 1);
  }
}

TEST_F(Restart, MoreIsSentAgainThanOneRefusalCanName) {
  const Kernel kernel = Compile(x_);
  std::vector<Term> terms;
  for (const double x : Counting(120)) terms.push_back({kernel, Upload({x}), {{}}});
  server_.Restart();
  const auto sums = client_.Sum(terms).value();
  for (size_t k = 0; k < terms.size(); ++k) EXPECT_EQ(sums.at(k).at(0).value, k);
}

TEST_F(Restart, BorrowedEventsThatChangedAreRefusedByNameAndOwnedOnesCannotChange) {
  std::vector<double> xs = {1, 2};
  const Kernel kernel = Compile(Column("y"));
  const Dataset borrowed =
      client_.Upload({{"y", Array::Borrow(std::span(xs))}}, {.name = "signal"}).value();
  const Dataset derived = borrowed.Derive(CompileCache({{"z", 1}})).value();
  const Dataset owned = client_.Upload({{"y", xs}}, {.weights = xs}).value();
  xs[1] = 5;
  EXPECT_EQ(kernel.Sum(borrowed, {}).value().value, 3);

  server_.Restart();
  for (const Dataset& dataset : {borrowed, derived}) {
    const auto sum = kernel.Sum(dataset, {});
    EXPECT_THAT(sum, FailsWith(absl::StatusCode::kDataLoss, "dataset \"signal\""));
    EXPECT_THAT(sum.status().ToString(), HasSubstr("its events have changed"));
  }
  EXPECT_EQ(DatasetCount(), 0);
  EXPECT_EQ(kernel.Sum(owned, {}).value().value, 5);
  xs[1] = 2;
  EXPECT_EQ(kernel.Sum(borrowed, {}).value().value, 3);
}

TEST_F(Restart, ASecondHolderClaimsWhatTheFirstSentAgain) {
  const Kernel kernel = Compile(x_);
  std::optional<Dataset> first = Upload({1, 2});
  const Dataset second = Upload({1, 2});
  server_.Restart();
  EXPECT_EQ(kernel.Sum(*first, {}).value().value, 3);
  EXPECT_EQ(kernel.Sum(second, {}).value().value, 3);
  first.reset();
  EXPECT_EQ(DatasetCount(), 1);
}

}  // namespace
}  // namespace gradwire
