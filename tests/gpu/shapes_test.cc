// Each way in which the CUDA backend lays a loop onto threads. These join the conformance suite, so
// that they run on a real GPU too.

#include "tests/gpu/models.h"

namespace gradwire::testing {
namespace {

using ::testing::ContainsRegex;
using ::testing::HasSubstr;
using ::testing::Not;

class Shapes : public OnBackend {
 protected:
  std::string SumText(const Model& model) {
    const backends::Use use{Reduction::kSum, Yield::kGradient};
    return Unwrap(engine().runtime().backend.Generate(engine().Add(model).kernel, use)).job->source;
  }

  // At two points, with a last warp that is not full.
  void ExpectSumsAgree(const Model& model, size_t rows) {
    const Sample sample = Weighted(rows);
    SumCall call{.points = {model.start_values(), model.start_values()}};
    for (double& value : call.points[1]) value *= 1.5;
    const auto actual = Unwrap(engine().Sums(model, sample, call));
    const auto expected = Unwrap(Engine::Reference().Sums(model, sample, call));
    for (size_t point = 0; point < 2; ++point) {
      for (size_t k = 0; k < expected[point].parts.size(); ++k) {
        ASSERT_TRUE(Close({actual[point].parts[k]}, {expected[point].parts[k]}, 1e-12)) << k;
      }
    }
  }
};
GW_TEST_ON(CudaBackends, Shapes);

TEST_P(Shapes, FewSumsHaveAnAccumulatorEach) {
  EXPECT_THAT(SumText(Fractions(5)), Not(HasSubstr("= Fold(v")));
  ExpectSumsAgree(Fractions(5), 1001);
}

TEST_P(Shapes, ManySumsShareAccumulatorsAndStayApart) {
  for (const int terms : {50, 150}) {
    EXPECT_THAT(SumText(Fractions(terms)), HasSubstr("= Fold(v"));
    ExpectSumsAgree(Fractions(terms), 301);
  }
}

TEST_P(Shapes, SumThatIsNotFiniteSpoilsNoneThatShareItsAccumulator) {
  Expr sum = Sqrt(Parameter("edge", 0) + Column("x"));
  for (int k = 0; k < 150; ++k) {
    sum = sum + Sin(Parameter("p" + std::to_string(k), 0.01 * k) * (Column("x") + 1.0));
  }
  const Model model = Scalar(sum * sum);
  ASSERT_THAT(SumText(model), HasSubstr("= Fold(v"));
  const Sample sample = Sample().Reals("x", {0.5, 0, 0.25});
  Numbers actual = engine().Sum(model, sample).parts;
  Numbers expected = Engine::Reference().Sum(model, sample).parts;
  EXPECT_FALSE(std::isfinite(actual[1]));
  actual[1] = expected[1] = 0;
  EXPECT_TRUE(Close(actual, expected, 1e-12));
}

TEST_P(Shapes, LongLoopIsCutIntoFunctions) {
  const Model model = Fractions(450);
  EXPECT_THAT(SumText(model), ContainsRegex("void gw_sum_2\\("));
  ExpectSumsAgree(model, 133);
}

// Each resonance keeps its lineshape for the reverse sweep. The adjoints are cheap to make again.
TEST_P(Shapes, LongLoopRecomputesWhatIsCheapInPlaceOfKeepingIt) {
  constexpr int kResonances = 100;
  const Expr x = Column("x");
  Expr amplitude = 0.0;
  for (int k = 0; k < kResonances; ++k) {
    const auto own = [&](const char* name) {
      return Parameter(name + std::to_string(k), 1 + 0.01 * k);
    };
    amplitude = amplitude +
                Complex(own("re"), own("im")) / Complex(own("mass") - x, own("width") * Sqrt(x));
  }
  const Model model = Scalar(Log(NormSqr(amplitude)));
  const std::string text = SumText(model), mark = "scratch += InTile(Thread(), ";
  ASSERT_THAT(text, HasSubstr(mark));
  EXPECT_LT(std::stoi(text.substr(text.rfind(mark) + mark.size())), 3 * kResonances);
  const Sample sample = Weighted(33);
  EXPECT_TRUE(Close(engine().Sum(model, sample).parts, Engine::Reference().Sum(model, sample).parts,
                    1e-12));
}

TEST_P(Shapes, OnlyALoopThatMustSpillAsksForEveryRegister) {
  Expr sum = 0.0;
  for (int k = 0; k < 60; ++k) {
    const auto own = [&](const char* name) { return Parameter(name + std::to_string(k), 0.1 * k); };
    sum = sum + Exp(-own("rate") * Column("x")) * Cos(own("frequency") * Column("x"));
  }
  const Model model = Scalar(Sqrt(sum + 61.0));
  EXPECT_THAT(SumText(model), HasSubstr("(kThreads, 1) gw_sum"));
  EXPECT_THAT(SumText(Fractions(5)), HasSubstr("(kThreads) gw_sum"));
  ExpectSumsAgree(model, 133);
}

// A multiprocessor holds at most 2,048 threads, so each goes round its loop more than once.
TEST_P(Shapes, UnlikeTermsShareAPassOverMoreEventsThanThreads) {
  const size_t rows = 2 * 2048 * engine().runtime().backend.device().compute_units + 33;
  const std::pair<Model, Sample> cases[] = {{Fractions(2), Weighted(rows)},
                                            {Fractions(40), Weighted(1001)},
                                            {Fractions(3), Weighted(rows / 3)}};
  std::vector<Numbers> points;
  points.reserve(std::size(cases));
  std::vector<runtime::SumTask> terms;
  std::vector<Numbers> alone;
  for (const auto& [model, sample] : cases) {
    terms.push_back({engine().Add(model),
                     engine().Upload(sample),
                     {1, points.emplace_back(model.start_values())},
                     {Reduction::kSum, Yield::kGradient}});
    alone.push_back(engine().Sum(model, sample).parts);
    EXPECT_TRUE(Close(alone.back(), Engine::Reference().Sum(model, sample).parts, 1e-12));
  }
  std::vector<Numbers> together;
  const auto take = [&](const runtime::SumTask& /*term*/, auto sums) {
    together.push_back(sums[0].parts);
    return absl::OkStatus();
  };
  EXPECT_EQ(runtime::SumEach(engine().runtime(), {}, terms, take), absl::OkStatus());
  EXPECT_EQ(together, alone);
}

TEST_P(Shapes, UniformsAndColumnsMayOutnumberSharedMemory) {
  Expr sum = 0.0;
  Sample sample;
  double expected = 0;
  for (int k = 0; k < 1030; ++k) {
    const std::string name = std::to_string(k);
    sum = sum + Parameter("p" + name, k) * Column("x" + name);
    sample.Reals("x" + name, {0, k % 7 + 1.0});
    expected += k * (k % 7 + 1);
  }
  EXPECT_EQ(engine().Evaluate(Scalar(sum), sample, false), std::vector<Numbers>({{0}, {expected}}));
}

TEST_P(Shapes, EvaluationSpansSeveralSlices) {
  const Model model = Fractions(5);
  const Sample sample = Sample().Reals("x", [] {
    Numbers xs(20'011);
    for (size_t row = 0; row < xs.size(); ++row) xs[row] = 1e-4 * row;
    return xs;
  }());
  const auto actual = engine().Evaluate(model, sample);
  const auto expected = Engine::Reference().Evaluate(model, sample);
  for (size_t row = 0; row < sample.rows; ++row) {
    ASSERT_TRUE(Close(actual[row], expected[row], 1e-13)) << row;
  }
}

TEST_P(Shapes, ProductsComeFromPairsOrTiles) {
  for (const auto& [terms, rows] : {std::pair(5, 4500), std::pair(70, 333)}) {
    const Sample sample = Weighted(rows);
    EXPECT_TRUE(Close(engine().Sum(Fractions(terms), sample, {.moments = true}).moments,
                      MomentsOf(Fractions(terms), sample), 1e-13));
  }
}

}  // namespace
}  // namespace gradwire::testing
