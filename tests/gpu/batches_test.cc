// Many small sums in one launch, and many samples drawn at once. These join the conformance suite,
// so that they run on a real GPU too.

#include <deque>

#include "server/backends/rejection.h"
#include "tests/gpu/models.h"

namespace gradwire::testing {
namespace {

using backends::Draws;

class Batches : public OnBackend {};
GW_TEST_ON(CudaBackends, Batches);

// Their events are new to the GPU, so the same pass fills their stored columns.
TEST_P(Batches, SumsOfUnlikeLengthsKeepTheBitsThatTheyHaveAlone) {
  const Model models[] = {Fractions(2), Fractions(5)};
  std::deque<Numbers> points;
  std::vector<runtime::SumTask> terms;
  for (const size_t rows : {1, 3000, 129, 0, 128, 700, 31, 700, 2, 257}) {
    const Model& model = models[terms.size() % 2];
    const runtime::KnownKernel kernel = engine().Add(model);
    const backends::Use use{Reduction::kSum, Yield::kGradient};
    Unwrap(engine().runtime().kernels.Prepare({}, kernel, use));
    Numbers& point = points.emplace_back(model.start_values());
    point[0] += 0.1 * terms.size();
    terms.push_back({kernel, engine().Upload(Weighted(rows)), {1, point}, use});
  }
  terms[6].bootstrap = {3};

  size_t taken = 0;
  const auto check = [&](runtime::SumTask term, std::span<const runtime::PointSum> sums) {
    term.once = true;  // So its events pass through, and owe nothing to what the pass stored.
    EXPECT_EQ(sums[0].parts, Unwrap(runtime::Sum(engine().runtime(), {}, term))[0].parts) << taken;
    term.kernel = Engine::Reference().Add(models[taken++ % 2]);
    const auto expected = Unwrap(runtime::Sum(Engine::Reference().runtime(), {}, term));
    EXPECT_TRUE(Close(sums[0].parts, expected[0].parts, 1e-12)) << taken;
    return absl::OkStatus();
  };
  EXPECT_EQ(runtime::SumEach(engine().runtime(), {}, terms, check), absl::OkStatus());
  EXPECT_EQ(taken, terms.size());
}

TEST_P(Batches, HessiansThatGoByRowsKeepTheBitsThatTheyHaveAlone) {
  const Model model = Scalar(Sqrt(Complex(Parameter("a") + Column("x"), Parameter("b"))));
  const runtime::KnownKernel kernel = engine().Add(model);
  const backends::Use use{Reduction::kSum, Yield::kHessianProduct};
  ASSERT_FALSE(
      Unwrap(engine().runtime().kernels.Prepare({}, kernel, use)).program->whole_hessian());
  const Numbers points = {1, 2, 3, 0.5};
  std::vector<runtime::SumTask> terms;
  for (const size_t rows : {40, 300, 7}) {
    terms.push_back({kernel, engine().Upload(Weighted(rows)), {2, points}, use});
  }
  terms[1].matrix_rows = {1, 1};
  const auto check = [&](const runtime::SumTask& term, std::span<const runtime::PointSum> sums) {
    const auto alone = Unwrap(runtime::Sum(engine().runtime(), {}, term));
    for (size_t k = 0; k < 2; ++k) {
      EXPECT_EQ(sums[k].parts, alone[k].parts);
      EXPECT_EQ(sums[k].hessian, alone[k].hessian);
    }
    return absl::OkStatus();
  };
  EXPECT_EQ(runtime::SumEach(engine().runtime(), {}, terms, check), absl::OkStatus());
}

// Blackman and Vigna's xoshiro256++, with its top 52 bits as the middle of their interval.
double NextUniform(std::array<uint64_t, 4>& s) {
  const uint64_t result = std::rotl(s[0] + s[3], 23) + s[0], t = s[1] << 17;
  s[2] ^= s[0];
  s[3] ^= s[1];
  s[1] ^= s[2];
  s[0] ^= s[3];
  s[2] ^= t;
  s[3] = std::rotl(s[3], 45);
  return std::ldexp(static_cast<double>(result >> 12) + 0.5, -52);
}

// Candidates have x even on (0, 1), and y on (0, 1) with the chance 1/4 and else on (1, 2).
class Drawing : public OnBackend {
 protected:
  static constexpr double kEven[] = {0, 1}, kUneven[] = {0, 0.25, 1};
  static constexpr uint32_t kGuide[] = {0, 0};

  // Of a density that reads y before x.
  Draws Draw(const Expr& density, double height) {
    Draws draws{
        .axes = {{{0}, {1}, {1}, kEven, kGuide}, {{0, 1}, {1, 2}, {4, 4.0 / 3}, kUneven, kGuide}},
        .height = height,
        .integral = 1};
    const Model model = Scalar(density);
    for (const ir::Input& input : model.kernel().inputs()) {
      draws.inputs.push_back(input.name == "y" ? 1 : 0);
    }
    std::mt19937_64 seeds(draws.axes.size());
    for (uint64_t k = 0; k < 130; ++k) {  // More than a block.
      draws.samples.push_back({k % 13, {seeds(), seeds(), seeds(), seeds()}});
    }
    const auto prepared = Unwrap(engine().runtime().kernels.Prepare({}, engine().Add(model), {}));
    EXPECT_EQ(prepared.program->Draw(draws, {model.start_values()}, {}), absl::OkStatus());
    return draws;
  }

  const Expr x_ = Column("x"), y_ = Column("y");
};
GW_TEST_ON(CudaBackends, Drawing);

TEST_P(Drawing, EachSampleHasTheEventsOfItsOwnStream) {
  for (Draws::Sample& sample : Draw(y_ * x_, 4).samples) {
    std::vector<Numbers> expected(2);
    while (expected[0].size() < sample.count) {
      const double threshold = 4 * NextUniform(sample.state), x = NextUniform(sample.state);
      const double u = NextUniform(sample.state), sparseness = u < 0.25 ? 4 : 4.0 / 3;
      const double y = u < 0.25 ? u * sparseness : 1 + (u - 0.25) * sparseness;
      if (sparseness * (y * x) <= threshold) continue;
      expected[0].push_back(x);
      expected[1].push_back(y);
    }
    EXPECT_EQ(sample.values, expected);
  }
}

TEST_P(Drawing, SampleThatMeetsAnythingUnusualIsLeftToTheHost) {
  // Above the envelope, negative, invalid, and too rarely accepted.
  for (const double shift : {9.0, -9.0, std::nan(""), 0.0}) {
    for (const Draws::Sample& sample :
         Draw(1e-9 * y_ * x_ + Parameter("shift", shift), 4).samples) {
      EXPECT_EQ(sample.values.has_value(), sample.count == 0) << shift;
    }
  }
}

}  // namespace
}  // namespace gradwire::testing
