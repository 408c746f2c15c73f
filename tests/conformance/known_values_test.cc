// Every backend, the interpreter included, against values worked out by hand or in long double.

#include <cmath>
#include <limits>
#include <random>

#include "tests/conformance/engine.h"

namespace gradwire::testing {
namespace {

using ir::Kind;
using ::testing::ElementsAre;
using ::testing::IsNan;
using Wide = std::complex<long double>;

constexpr int64_t kLeast = std::numeric_limits<int64_t>::min();
constexpr int64_t kMost = std::numeric_limits<int64_t>::max();
constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();
constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr std::complex<double> kI(0, 1);

class KnownValues : public OnBackend {
 protected:
  std::vector<Numbers> Run(const std::vector<Expr>& outputs, const Sample& sample) {
    return engine().Evaluate(Outputs(outputs), sample, false);
  }

  // Both signs, and magnitudes spread evenly in their logarithm.
  Numbers Draw(size_t count, double least, double most) {
    Numbers numbers(count);
    for (double& number : numbers) {
      number = (random_() % 2 == 0 ? 1 : -1) * least * std::pow(most / least, 0x1p-64 * random_());
    }
    return numbers;
  }

  const Expr x_ = Column("x"), y_ = Column("y"), one_ = Parameter("one", 1);
  // With a parameter in it, it goes through the vector maths of the event loop.
  const Expr z_ = Column("z", Kind::Complex()) * one_;
  const Expr w_ = Column("w", Kind::Complex());
  const Expr i_ = Column("i", Kind::Int()), j_ = Column("j", Kind::Int());
  std::mt19937_64 random_{7};
};
GW_TEST_ON(AllBackends, KnownValues);

std::vector<int64_t> AsInts(const Numbers& words) {
  std::vector<int64_t> ints;
  for (const double word : words) ints.push_back(std::bit_cast<int64_t>(word));
  return ints;
}

double Ulps(double actual, long double expected) {
  const auto rounded = static_cast<double>(expected);
  if (!std::isfinite(rounded)) {
    return actual == rounded || (std::isnan(actual) && std::isnan(rounded)) ? 0 : kInfinity;
  }
  return std::abs(actual - expected) /
         (std::nextafter(std::abs(rounded), kInfinity) - std::abs(rounded));
}

struct RealFunction {
  const char* name;
  Expr value;
  long double (*expected)(long double);
};

std::vector<RealFunction> RealFunctionsOf(const Expr& x) {
  return {{"sqrt", Sqrt(x), sqrtl},
          {"exp", Exp(x), expl},
          {"log", Log(x), logl},
          {"sin", Sin(x), sinl},
          {"cos", Cos(x), cosl},
          {"tan", Tan(x), tanl},
          {"sinh", Sinh(x), sinhl},
          {"cosh", Cosh(x), coshl},
          {"tanh", Tanh(x), tanhl},
          {"atan", Atan(x), atanl},
          {"asin", Asin(x), asinl},
          {"acos", Acos(x), acosl},
          {"log1p", Log1p(x), log1pl},
          {"expm1", Expm1(x), expm1l},
          {"erf", Erf(x), erfl},
          {"erfc", Erfc(x), erfcl},
          {"floor", Floor(x), floorl},
          {"lgamma", Lgamma(Abs(x)), [](long double x) { return lgammal(std::abs(x)); }},
          {"pow", Pow(Abs(x), -1.7), [](long double x) { return powl(std::abs(x), -1.7); }},
          {"atan2", Atan2(x, -0.3), [](long double x) { return atan2l(x, -0.3); }},
          {"power 5", IntegerPower(x, 5), [](long double x) { return powl(x, 5); }},
          {"power 40", IntegerPower(x, 40), [](long double x) { return powl(x, 40); }}};
}

void ExpectFourUlp(const RealFunction& function, const Numbers& xs,
                   const std::vector<Numbers>& results, size_t part) {
  for (size_t row = 0; row < xs.size(); ++row) {
    ASSERT_LE(Ulps(results[row][part], function.expected(xs[row])), 4)
        << function.name << "(" << xs[row] << ") = " << results[row][part];
  }
}

// The CPU has three ways to call a function, and a kernel's form and operands choose among them.
TEST_P(KnownValues, RealFunctionsAreWithinFourUlp) {
  Numbers xs = Draw(3000, 1e-3, 700);
  for (const double x : Draw(1000, 1e-150, 1e150)) xs.push_back(x);
  xs.insert(xs.end(),
            {0.0, -0.0, 5e-324, 1, -1, 2, 1e-310, 1e300, -1e300, kInfinity, -kInfinity, kNaN});
  const Sample sample = Sample().Reals("x", xs);

  for (const Expr& x : {x_, x_ * one_}) {
    const std::vector<RealFunction> functions = RealFunctionsOf(x);
    std::vector<Expr> outputs;
    outputs.reserve(functions.size());
    for (const RealFunction& function : functions) outputs.push_back(function.value);
    const std::vector<Numbers> results = Run(outputs, sample);
    for (size_t k = 0; k < functions.size(); ++k) ExpectFourUlp(functions[k], xs, results, k);
  }
  for (const RealFunction& function : RealFunctionsOf(x_)) {
    ExpectFourUlp(function, xs, engine().Evaluate(Scalar(function.value), sample, false), 0);
  }
}

TEST_P(KnownValues, ErfcxIsErfcTimesAGaussian) {
  const Numbers xs = {-20, -3, -0.5, 0, 1e-9, 0.5, 2, 7, 25, 100};
  const std::vector<Numbers> results = Run({Erfcx(x_)}, Sample().Reals("x", xs));
  for (size_t row = 0; row < xs.size(); ++row) {
    const long double x = xs[row];
    EXPECT_LE(Ulps(results[row][0], expl(x * x) * erfcl(x)), 10) << x;
  }
  EXPECT_EQ(Run({Erfcx(x_)}, Sample().Reals("x", {kInfinity}))[0][0], 0);
}

TEST_P(KnownValues, ExpAndLogAreWithinFourUlpAtTheirSeams) {
  Numbers xs;
  // Where exp underflows and overflows, and where log changes its exponent or nearly vanishes.
  for (int k = 0; k < 4000; ++k) {
    xs.insert(xs.end(), {-746 + 0.01 * k, 709 + 2.5e-4 * k, 0.3 + 6.1e-4 * k,
                         1 + (k - 2000) * 1e-13, k * 1.3e-311});
  }
  for (const RealFunction& function :
       {RealFunction{"exp", Exp(x_), expl}, {"log", Log(x_), logl}}) {
    ExpectFourUlp(function, xs,
                  engine().Evaluate(Scalar(function.value), Sample().Reals("x", xs), false), 0);
  }
}

// Within 4 ulp of the result's magnitude, for each of its two parts.
::testing::AssertionResult Accurate(const double* parts, Wide expected) {
  const Wide error = Wide(parts[0], parts[1]) - expected;
  const long double bound = 4 * std::numeric_limits<double>::epsilon() * std::abs(expected);
  if (std::abs(error.real()) <= bound && std::abs(error.imag()) <= bound) {
    return ::testing::AssertionSuccess();
  }
  return ::testing::AssertionFailure() << parts[0] << " " << parts[1] << " is not " << expected;
}

TEST_P(KnownValues, ComplexArithmeticHoldsFromTinyToHuge) {
  const Numbers zs = Draw(2000, 1e-150, 1e150);
  const Numbers ws = Draw(2000, 1e-150, 1e150);
  Sample sample;
  sample.Add("z", Kind::Complex(), zs).Add("w", Kind::Complex(), ws);
  const auto results = Run({z_ * w_, z_ / w_, Sqrt(z_), Log(z_), Complex(Abs(z_), 0.0)}, sample);
  // With a parameter in it, the division is the quick one, and has a derivative.
  const auto quick = engine().Evaluate(Scalar(z_ / (w_ * Parameter("a", 1))), sample);
  for (size_t row = 0; row < results.size(); ++row) {
    const Wide z(zs[2 * row], zs[2 * row + 1]);
    const Wide w(ws[2 * row], ws[2 * row + 1]);
    const Wide expected[] = {z * w, z / w, std::sqrt(z), std::log(z), std::abs(z)};
    for (size_t k = 0; k < std::size(expected); ++k) {
      ASSERT_TRUE(Accurate(&results[row][2 * k], expected[k])) << k << " of " << z << w;
    }
    ASSERT_TRUE(Accurate(quick[row].data(), z / w)) << z << w;
  }
}

TEST_P(KnownValues, ComplexFunctionsAreWithinFourUlp) {
  Numbers zs = Draw(2000, 1e-6, 300);
  zs.insert(zs.end(), {1 + 1e-10, 1e-10, -1e-9, 1 - 1e-12, 1e-11, -1 - 1e-13});
  const auto results =
      Run({Exp(z_), Log(z_), Sin(z_), Cos(z_), Tan(z_), Sinh(z_), Cosh(z_), Tanh(z_)},
          Sample().Add("z", Kind::Complex(), zs));
  for (size_t row = 0; row < results.size(); ++row) {
    const Wide z(zs[2 * row], zs[2 * row + 1]);
    const Wide expected[] = {std::exp(z), std::log(z),  std::sin(z),  std::cos(z),
                             std::tan(z), std::sinh(z), std::cosh(z), std::tanh(z)};
    for (size_t k = 0; k < std::size(expected); ++k) {
      ASSERT_TRUE(Accurate(&results[row][2 * k], expected[k])) << "function " << k << " of " << z;
    }
  }
}

TEST_P(KnownValues, IntsWrapAndShiftsAreLogical) {
  const auto results = Run(
      {i_ + j_, i_ - j_, i_ * j_, -i_, i_ << j_, i_ >> j_, i_ & j_, i_ | j_, i_ ^ j_, ~i_, i_ < j_},
      Sample().Ints("i", {kMost, kLeast, -1, 5}).Ints("j", {2, 63, 64, -1}));
  EXPECT_THAT(AsInts(results[0]), ElementsAre(kLeast + 1, kMost - 2, -2, -kMost, -4, kMost / 4, 2,
                                              kMost, kMost - 2, kLeast, 0));
  EXPECT_THAT(AsInts(results[1]), ElementsAre(kLeast + 63, kMost - 62, kLeast, kLeast, 0, 1, 0,
                                              kLeast + 63, kLeast + 63, kMost, 1));
  EXPECT_THAT(AsInts(results[2]), ElementsAre(63, -65, -64, 1, 0, 0, 64, -1, -65, 0, 1));
  EXPECT_THAT(AsInts(results[3]), ElementsAre(4, 6, -5, -5, 0, 0, 5, -1, -6, -6, 0));
}

TEST_P(KnownValues, BitCountsAreDefinedAtZero) {
  const auto results =
      Run({CountOnes(i_), LeadingZeros(i_), TrailingZeros(i_), FindFirstSet(i_), ReverseBits(i_)},
          Sample().Ints("i", {0, 12, kLeast, -1}));
  EXPECT_THAT(AsInts(results[0]), ElementsAre(0, 64, 64, 0, 0));
  EXPECT_THAT(AsInts(results[1]), ElementsAre(2, 60, 2, 3, int64_t{3} << 60));
  EXPECT_THAT(AsInts(results[2]), ElementsAre(1, 0, 63, 64, 1));
  EXPECT_THAT(AsInts(results[3]), ElementsAre(64, 0, 0, 1, -1));
}

TEST_P(KnownValues, ToIntCutsTowardZeroAndLookupIsNanOutside) {
  const auto results = Run({ToInt(x_), Lookup({10, 20}, ToInt(x_))},
                           Sample().Reals("x", {-0.9, 1.9, 2, -1, kNaN, 1e19, -kInfinity}));
  Numbers ints, entries;
  for (const Numbers& result : results) ints.push_back(result[0]), entries.push_back(result[1]);
  EXPECT_THAT(AsInts(ints), ElementsAre(0, 1, 2, -1, kLeast, kLeast, kLeast));
  EXPECT_THAT(entries, ElementsAre(10, 20, IsNan(), IsNan(), IsNan(), IsNan(), IsNan()));
}

TEST_P(KnownValues, NanFailsComparisonsAndSurvivesMinAndMax) {
  const auto results = Run({Min(x_, y_), Max(x_, y_), ToReal(x_ == y_), ToReal(x_ != y_),
                            ToReal(x_ < y_), ToReal(x_ <= y_), ToReal(x_ > y_), ToReal(x_ >= y_)},
                           Sample().Reals("x", {kNaN, 1, 2, 3}).Reals("y", {1, kNaN, 2, -4}));
  EXPECT_THAT(results[0], ElementsAre(IsNan(), IsNan(), 0, 1, 0, 0, 0, 0));
  EXPECT_THAT(results[1], ElementsAre(IsNan(), IsNan(), 0, 1, 0, 0, 0, 0));
  EXPECT_THAT(results[2], ElementsAre(2, 2, 1, 0, 0, 1, 0, 1));
  EXPECT_THAT(results[3], ElementsAre(-4, 3, 0, 1, 0, 0, 1, 1));
}

TEST_P(KnownValues, LinearAlgebraIsRowMajorAndDotDoesNotConjugate) {
  const Expr m = Column("m", Kind::Matrix(2, 2));  // [[1, 2i], [3, 4]]
  const Expr v = Vector({z_, 2.0});                // [i, 2]
  const auto results =
      Run({Element(m, 0, 1), Matvec(m, v), Dot(v, v), Matmul(m, Matrix({{1.0}, {kI}})),
           SolveRow(v, {3.0, kI}), SolveRowAdjoint(v, 0, 5.0),
           Solve(m, Vector({5.0 * kI, 8.0 + 3.0 * kI}))},
          Sample().Add("m", Kind::Matrix(2, 2), {1, 0, 0, 2, 3, 0, 4, 0}).Pairs("z", {kI}));
  EXPECT_TRUE(
      Close(results[0], {0, 2, 0, 5, 8, 3, 3, 0, -1, 0, 3, 4, 0, 5, 0, -5, 0, 1, 2, 0}, 1e-15));
}

TEST_P(KnownValues, PowersOfComplexNumbers) {
  const auto results = Run({Pow(z_, w_), IntegerPower(z_, -3)},
                           Sample().Pairs("z", {kI, -4.0}).Pairs("w", {kI, 0.5}));
  EXPECT_TRUE(Close(results[0], {std::exp(-M_PI / 2), 0, 0, 1}, 1e-15));
  EXPECT_TRUE(Close(results[1], {0, 2, -1.0 / 64, 0}, 1e-15));
}

TEST_P(KnownValues, DerivativesKeepTheirDigitsInTheTails) {
  const Expr a = Parameter("a", 0);
  const auto slope = [&](const Expr& value, double x) {
    return engine().Evaluate(Scalar(value), Sample().Reals("x", {x}))[0][1];
  };
  EXPECT_NEAR(slope(Tanh(a + x_), -30) * std::pow(std::cosh(30), 2), 1, 1e-14);
  EXPECT_EQ(slope(Tanh(a + x_), 1000), 0);
  EXPECT_NEAR(slope(Real(1.0 / Complex(a + x_, x_)), 1e-140), 0, 1e265);  // Re -1/z^2, of 5e279.
  EXPECT_NEAR(slope(Imag(1.0 / Complex(a + x_, x_)), 1e-140) / 5e279, 1, 1e-14);
  // Digamma is minus Euler's constant at 1, and 2 - gamma - 2 ln 2 at -1/2.
  EXPECT_NEAR(slope(Lgamma(a + x_), 1), -0.57721566490153286, 1e-15);
  EXPECT_NEAR(slope(Lgamma(a + x_), -0.5), 0.03648997397857652, 1e-15);
}

}  // namespace
}  // namespace gradwire::testing
