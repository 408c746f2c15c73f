// What the compiler lifts, stores and leaves in the event loop.

#include <algorithm>

#include "server/backends/cpu/emit_llvm.h"
#include "server/backends/cuda/emit_cuda.h"
#include "server/compiler/pipeline.h"
#include "tests/conformance/engine.h"

namespace gradwire::testing {
namespace {

using compiler::Graph;
using compiler::Opcode;
using ::testing::HasSubstr;
using ::testing::Not;

constexpr backends::Use kSumWithGradient{Reduction::kSum, backends::Yield::kGradient,
                                         /*as_written=*/true};

compiler::Plan PlanOf(const Expr& root, backends::Use use = kSumWithGradient) {
  return compiler::Lower(Scalar(root).kernel(), use);
}

int64_t Count(const Graph& graph, Opcode opcode) {
  return std::ranges::count(graph.nodes, opcode, &compiler::Node::opcode);
}

class Plan : public ::testing::Test {
 protected:
  Expr System(int n, const Expr& scale) const {
    const Expr matrix = Column("m", ir::Kind::Matrix(n, n)) * scale;
    return NormSqr(Solve(matrix, Vector(std::vector<Expr>(n, a_)))[0]);
  }

  const Expr x_ = Column("x"), a_ = Parameter("a", 1);
};

TEST_F(Plan, EachValueRunsAtItsOwnRate) {
  const compiler::Plan plan = PlanOf(Sin(Exp(a_) * Log(x_)));
  EXPECT_EQ(Count(plan.per_dataset.body, Opcode::kLog), 1);
  EXPECT_EQ(Count(plan.per_event.uniforms, Opcode::kExp), 1);
  EXPECT_EQ(Count(plan.per_event.body, Opcode::kLog) + Count(plan.per_event.body, Opcode::kExp), 0);
  EXPECT_EQ(Count(plan.per_event.body, Opcode::kSin), 1);
}

TEST_F(Plan, FixedParameterIsStoredWithTheEvents) {
  const compiler::Plan plan = PlanOf(a_ * Exp(x_ * Parameter("m", 1, {.fixed = true})));
  EXPECT_EQ(Count(plan.per_dataset.body, Opcode::kExp), 1);
  EXPECT_EQ(Count(plan.per_event.body, Opcode::kExp), 0);
}

TEST_F(Plan, CheapValueOfOneColumnIsRecomputed) {
  EXPECT_EQ(PlanOf(Exp(a_ * (x_ - 5))).stored_count(), 0);
}

TEST_F(Plan, ChainRuleToTheParametersRunsAfterTheLoop) {
  std::vector<Expr> terms;
  terms.reserve(50);
  for (int k = 0; k < 50; ++k) terms.push_back(Sin(Parameter("p" + std::to_string(k))));
  const compiler::Plan plan = PlanOf(Exp(Add(terms) * x_));
  // The value, one adjoint, and the count of events that had weight.
  EXPECT_EQ(plan.per_event.body.outputs.size(), 3);
  EXPECT_EQ(Count(plan.after_sum, Opcode::kCos), 50);
}

TEST_F(Plan, EqualValuesAreSharedAndConstantsFold) {
  const compiler::Plan plan =
      PlanOf(Exp(a_ * x_) + Exp(x_ * a_ * Cos(0.0)) + 0.0 * Log(a_ + x_), {});
  EXPECT_EQ(Count(plan.per_event.body, Opcode::kExp), 1);
  EXPECT_EQ(Count(plan.per_event.body, Opcode::kLog) + Count(plan.per_event.uniforms, Opcode::kCos),
            0);
}

TEST_F(Plan, DivisionByALiftedValueLeavesTheLoopUnlessItFeedsAJump) {
  EXPECT_EQ(Count(PlanOf(Exp(x_ / a_)).per_event.body, Opcode::kDiv), 0);
  EXPECT_EQ(Count(PlanOf(Floor(x_ / a_)).per_event.body, Opcode::kDiv), 1);
}

TEST_F(Plan, MatrixOfEventsIsFactorisedOnceADataset) {
  EXPECT_EQ(Count(PlanOf(System(4, 1.0)).per_event.body, Opcode::kDiv), 0);
  const compiler::Plan looped = PlanOf(System(10, 1.0));
  EXPECT_EQ(Count(looped.per_dataset.body, Opcode::kFactor), 1);
  EXPECT_EQ(Count(looped.per_event.body, Opcode::kFactor), 0);
}

TEST_F(Plan, AdjointSolveReusesTheFactors) {
  EXPECT_EQ(Count(PlanOf(System(4, a_)).per_event.body, Opcode::kDiv),
            Count(PlanOf(System(4, a_), {Reduction::kSum}).per_event.body, Opcode::kDiv));
  const Graph looped = PlanOf(System(20, a_)).per_event.body;
  EXPECT_EQ(Count(looped, Opcode::kFactor), 1);
  EXPECT_LT(looped.size(), 10'000);  // Unrolled, the factors alone would take 20,000.
}

TEST_F(Plan, DeepKernelDoesNotOverflowTheStack) {
  Expr chain = x_;
  for (int k = 0; k < 100'000; ++k) chain = Sin(chain * a_);
  EXPECT_EQ(Count(PlanOf(chain).per_event.body, Opcode::kCos), 100'000);
}

TEST_F(Plan, NoNameReachesGeneratedText) {
  const compiler::Plan plan = PlanOf(Parameter("hostile\"; one") * Exp(Column("hostile */ two")));
  EXPECT_THAT(backends::cpu::EmitLlvm(plan, kSumWithGradient, {4, 4}).text,
              Not(HasSubstr("hostile")));
  EXPECT_THAT(backends::cuda::EmitCuda(plan, kSumWithGradient).text, Not(HasSubstr("hostile")));
}

TEST(Arguments, MustMatchTheSignature) {
  using backends::Role;
  constexpr backends::Formal kFormals[] = {{"events", Role::kDimension}, {"out", Role::kOutput}};
  const backends::Actual events{"events", Role::kDimension, 7};
  EXPECT_THAT(Unwrap(PackArguments(kFormals, {events, {"out", Role::kOutput, 8}})),
              ::testing::ElementsAre(7, 8));
  EXPECT_FALSE(PackArguments(kFormals, {events}).ok());
  EXPECT_FALSE(PackArguments(kFormals, {events, {"out", Role::kInput, 8}}).ok());
  EXPECT_FALSE(PackArguments(kFormals, {events, {"scratch", Role::kOutput, 8}}).ok());
}

}  // namespace
}  // namespace gradwire::testing
