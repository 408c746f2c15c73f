// Expressions become the kernels that they spell out. No server is needed.

#include "gradwire/expression.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "gradwire/ir/builder.h"
#include "gradwire/ir/diagnostic.h"
#include "gradwire/ir/ids.h"
#include "gradwire/ir/listing.h"
#include "tests/client/cpp/server_process.h"

namespace gradwire {
namespace {

using ir::Kind;
using testing::ElementsAre;
constexpr auto kInvalid = absl::StatusCode::kInvalidArgument;

TEST(Expression, MakesTheKernelOfTheProtocolsTestVector) {
  EXPECT_EQ(ir::KernelId(ScalarModel(Parameter("a") * Column("x")).value().kernel()),
            "6c2a6c1ad2df800c2eb0336aaadffd2d926cc1d12e159cef767f894d7cf0df7c");
}

TEST(Expression, EveryOperationHasASpellingThatKeepsItsOperandsInOrder) {
  const Expr x = Column("x"), y = Column("y"), n = Column("n", Kind::Int()), k = Int(2);
  const Expr p = Column("p", Kind::Bool()), q = Bool(true), z = std::complex(1.0, 2.0);
  const Expr v = Column("v", Kind::Vector(2)), w = Column("w", Kind::Vector(2));
  const Expr m = Column("m", Kind::Matrix(2, 2)), l = Column("l", Kind::Matrix(2, 2));
  // clang-format off
  const std::pair<const char*, Expr> spellings[] = {
      {"input", x}, {"parameter", Parameter("a")}, {"real_constant", 1.5}, {"complex_constant", z},
      {"int_constant", k}, {"bool_constant", q}, {"neg", -x}, {"add", x + y}, {"add", Add({x, y})},
      {"sub", x - y}, {"mul", x * y}, {"mul", Mul({x, y})}, {"div", x / y},
      {"integer_power", IntegerPower(x, 3)}, {"pow", Pow(x, y)}, {"complex", Complex(x, y)},
      {"real", Real(z)}, {"imag", Imag(z)}, {"conj", Conj(z)}, {"norm_sqr", NormSqr(z)},
      {"abs", Abs(z)}, {"arg", Arg(z)}, {"sqrt", Sqrt(x)}, {"exp", Exp(x)}, {"log", Log(x)},
      {"sin", Sin(x)}, {"cos", Cos(x)}, {"tan", Tan(x)}, {"sinh", Sinh(x)}, {"cosh", Cosh(x)},
      {"tanh", Tanh(x)}, {"atan2", Atan2(x, y)}, {"atan", Atan(x)}, {"asin", Asin(x)},
      {"acos", Acos(x)}, {"log1p", Log1p(x)}, {"expm1", Expm1(x)}, {"erf", Erf(x)},
      {"erfc", Erfc(x)}, {"lgamma", Lgamma(x)}, {"floor", Floor(x)}, {"min", Min(x, y)},
      {"max", Max(x, y)}, {"vector", Vector({x, y})}, {"matrix", Matrix({{x, y}, {z, 1}})},
      {"component", v[1]}, {"element", Element(m, 0, 1)}, {"matmul", Matmul(m, l)},
      {"matvec", Matvec(m, v)}, {"dot", Dot(v, w)}, {"solve", Solve(m, v)},
      {"solve_row", SolveRow(v, {x, y})}, {"solve_row_adjoint", SolveRowAdjoint(v, 1, x)},
      {"equal", x == y}, {"not_equal", x != y}, {"less", x < y}, {"less_equal", x <= y},
      {"greater", x > y}, {"greater_equal", x >= y}, {"logical_and", p && q},
      {"logical_or", p || q}, {"logical_not", !p}, {"where", Where(p, x, y)},
      {"to_real", ToReal(n)}, {"to_int", ToInt(x)}, {"lookup", Lookup({1, 2}, n)},
      {"pick", Pick({1, 2.5}, n)}, {"faddeeva", Faddeeva(z)}, {"erfcx", Erfcx(x)},
      {"bit_and", n & k}, {"bit_or", n | k}, {"bit_xor", n ^ k}, {"bit_not", ~n},
      {"shift_left", n << k}, {"shift_right", n >> k}, {"count_ones", CountOnes(n)},
      {"reverse_bits", ReverseBits(n)}, {"leading_zeros", LeadingZeros(n)},
      {"trailing_zeros", TrailingZeros(n)}, {"find_first_set", FindFirstSet(n)}};
  // clang-format on
  // The first outputs number the leaves in the order in which they were passed above.
  const std::vector<std::pair<std::string, Expr>> leaves = {{"m", m}, {"l", l}, {"v", v}, {"w", w},
                                                            {"p", p}, {"q", q}, {"n", n}, {"k", k},
                                                            {"x", x}, {"y", y}};
  std::set<ir::Op> seen;
  for (const auto& [name, expression] : spellings) {
    auto outputs = leaves;
    outputs.emplace_back("out", expression);
    const ir::Kernel kernel = CacheModel(outputs).value().kernel();
    const ir::Value& value = kernel.values()[kernel.outputs().back().value];
    EXPECT_STREQ(ir::Info(value.op).name, name);
    EXPECT_TRUE(std::ranges::is_sorted(value.operands)) << name;
    seen.insert(value.op);
  }
  EXPECT_EQ(seen.size(), ir::AllOperations().size());
}

TEST(Expression, AnIntegerLiteralIsAnIntOnlyBesideAnInt) {
  const Expr two = 2, n = Column("n", Kind::Int());
  const Model model = ScalarModel(Where((n & UINT64_MAX) > two, two, UINT64_MAX)).value();
  EXPECT_EQ(ir::Listing(model.kernel()), R"(%0 = input "n" : int event
%1 = -1 : int invariant
%2 = %0 & %1 : int event
%3 = 2 : int invariant
%4 = %2 > %3 : bool event
%5 = 2 : real invariant
%6 = 18446744073709551616 : real invariant
%7 = where(%4, %5, %6) : real event
root %7
)");
  EXPECT_THAT(ScalarModel(ToReal(n + 2.0)), FailsWith(kInvalid, "must be int but is real"));
}

TEST(Expression, ParametersAreOrderedByFirstAppearanceFromTheLeft) {
  const Expr a = Parameter("a", 1, {.lower = -5}), c = Parameter("c", 3, {.upper = 9});
  const Model model = ScalarModel(Exp(c * Parameter("b", 2, {.fixed = true})) + a * c).value();
  EXPECT_THAT(model.parameter_names(), ElementsAre("c", "a"));
  EXPECT_THAT(model.start_values(), ElementsAre(3, 1));
  EXPECT_THAT(model.lower_bounds(), ElementsAre(-INFINITY, -5));
  EXPECT_THAT(model.upper_bounds(), ElementsAre(9, INFINITY));
  EXPECT_THAT(model.fixed_names(), ElementsAre("b"));
  EXPECT_THAT(model.fixed_values(), ElementsAre(2));
}

TEST(Expression, OneNameIsOneValueAndMustKeepItsSettings) {
  EXPECT_EQ(ScalarModel(Parameter("a", 1) * Parameter("a", 1)).value().kernel().values().size(), 2);
  EXPECT_THAT(
      ScalarModel(Parameter("a", 1) * Parameter("a", 2)),
      FailsWith(kInvalid, "\"a\" is free from 1 within [-inf, inf] in one place but free from 2"));
  EXPECT_THAT(ScalarModel(Parameter("a", 1) * Parameter("a", 1, {.fixed = true})),
              FailsWith(kInvalid, "but fixed at 1"));
  EXPECT_THAT(ScalarModel(Column("x") * Column("x", Kind::Complex())),
              FailsWith(kInvalid, "column \"x\" is real in one place but complex in another"));
  EXPECT_THAT(ScalarModel(Parameter("a", -1, {.lower = 0})),
              FailsWith(kInvalid, "outside its bounds"));
}

TEST(Expression, ARaggedMatrixIsRefusedEvenIfItsElementsAddUp) {
  const auto model = CacheModel({{"m", Matrix({{1, 2}, {3}, {4, 5, 6}})}});
  ASSERT_THAT(model, FailsWith(kInvalid, "row 1 of a matrix has 1 elements but row 0 has 2"));
  EXPECT_EQ(ir::DiagnosticOf(model.status()).value().code, ir::DiagnosticCode::kBadShape);
}

TEST(Expression, ASharedValueIsLoweredOnce) {
  Expr power = Column("x");
  for (int k = 0; k < 100; ++k) power *= power;
  EXPECT_EQ(ScalarModel(power).value().kernel().values().size(), 101);
}

TEST(Expression, OneFormulaIsOneKernelHoweverItWasPutTogether) {
  const auto id = [](const Expr& root) { return ir::KernelId(ScalarModel(root).value().kernel()); };
  const Expr x = Column("x"), twice = 2.0 * Sin(x);
  EXPECT_EQ(id(2 * Sin(x) + 2 * Sin(x)), id(twice + twice));
  EXPECT_NE(id(Atan2(0.0, -0.0) * x), id(Atan2(0.0, 0.0) * x));
}

TEST(Expression, AVeryDeepChainIsLoweredAndDropped) {
  const Expr x = Column("x");
  Expr chain = x;
  for (int k = 0; k < 250'000; ++k) chain = x - (chain + x);
  EXPECT_EQ(ScalarModel(chain).value().kernel().values().size(), 500'001);
}

TEST(Model, FromAKernelNeedsSettingsThatMatchIt) {
  ir::Builder builder;
  const ir::Index a = builder.DeclareParameter("a").value();
  const ir::Kernel kernel =
      builder.FinishScalar(builder.Push({ir::Op::kParameter, {}, a}).value()).value();
  EXPECT_THAT(Model::FromKernel(kernel, {{.start = 4}}).value().start_values(), ElementsAre(4));
  EXPECT_THAT(Model::FromKernel(kernel, {}), FailsWith(kInvalid, "1 parameters but 0 settings"));
  EXPECT_THAT(Model::FromKernel(kernel, {{4, {.fixed = true}}}),
              FailsWith(kInvalid, "not so in the kernel"));
}

}  // namespace
}  // namespace gradwire
