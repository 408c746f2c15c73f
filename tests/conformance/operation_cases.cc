#include "tests/conformance/operation_cases.h"

#include <random>

namespace gradwire::testing {
namespace {

using ir::Kind;
constexpr std::complex<double> kI(0, 1);

enum class Source { kMixed, kEvents, kParameters };

// Operands of each kind. The reals x and y lie between 0.1 and 0.95.
struct Operands {
  explicit Operands(Source source) : source(source) {}

  Expr Pick(const Expr& event, const Expr& parameter) const {
    if (source == Source::kMixed) return event * parameter;
    return source == Source::kEvents ? event : parameter;
  }

  // Every element differs, and depends on the parameters in its own way.
  Expr Entry(int k) const { return Complex(Sin(x * (k + 1.0)), Cos(y * (k + 2.0) + 0.3 * k * k)); }
  Expr Vec(int n) const {
    std::vector<Expr> components;
    components.reserve(n);
    for (int k = 0; k < n; ++k) components.push_back(k == 1 ? x : z * (k - 1.5) + w);
    return Vector(components);
  }
  // Large entries just off the diagonal make it well conditioned, and make a solve pivot.
  Expr Mat(int rows, int columns) const {
    const Expr pool[] = {Entry(0), Entry(1), Entry(2), x, Entry(3)};
    std::vector<std::vector<Expr>> entries(rows);
    for (int i = 0; i < rows; ++i) {
      for (int j = 0; j < columns; ++j) {
        const Expr entry = pool[(3 * i + j * j) % 5] * (1 + 0.1 * i - 0.07 * j);
        entries[i].push_back(j == (i + 1) % columns ? entry + 3.0 * rows : entry);
      }
    }
    return Matrix(entries);
  }

  Source source;
  Expr x = Pick(Column("x"), Parameter("a", 0.9));
  Expr y = Pick(Column("y"), Parameter("b", 0.7));
  Expr z = Pick(Column("z", Kind::Complex()), Complex(Parameter("c", -0.8), Parameter("d", 0.6)));
  Expr w = Complex(y - 0.4, x + 0.2);
  Expr v = Pick(Column("v", Kind::Vector(3)), Vector({z, Parameter("a", 0.9), 2.0}));
  Expr m = Pick(Column("m", Kind::Matrix(2, 3)), Mat(2, 3));
  Expr i = Pick(Column("i", Kind::Int()), ToInt(Parameter("a", 0.9) * 7.0));
  Expr j = ToInt(y * 9.3 + 0.5);
  Expr p = source == Source::kEvents ? Column("p", Kind::Bool()) : x > 0.5;
  Expr q = y < 0.4;
};

Expr Flatten(const Expr& vector, int n) {
  std::vector<Expr> weights;
  weights.reserve(n);
  for (int k = 0; k < n; ++k) weights.emplace_back(1.0 + 0.5 * k * kI);
  return Dot(vector, Vector(weights));
}

Expr Flatten(const Expr& matrix, int rows, int columns) {
  std::vector<Expr> weights;
  weights.reserve(columns);
  for (int k = 0; k < columns; ++k) weights.emplace_back(0.3 + k);
  return Flatten(Matvec(matrix, Vector(weights)), rows);
}

Expr FromBool(const Expr& condition) { return Where(condition, 2.0, -3.0); }

class Catalogue {
 public:
  template <typename Apply>
  void Add(const std::string& name, Apply apply) {
    static const Operands kOperands[] = {Operands(Source::kMixed), Operands(Source::kEvents),
                                         Operands(Source::kParameters)};
    const Expr root = apply(kOperands[0]) + apply(kOperands[1]) * Parameter("e", 0.37) +
                      apply(kOperands[2]) * Column("y");
    cases.push_back({name, Scalar(root)});
  }

  std::vector<OperationCase> cases;
};

#define CASE(name, expression) all.Add(name, [&](const Operands& o) -> Expr { return expression; })

void AddArithmetic(Catalogue& all) {
  CASE("real arithmetic", -o.x + (o.x - o.y) * o.y / o.x);
  CASE("complex arithmetic", -o.z + (o.z - o.w) * o.w / o.z);
  CASE("mixed arithmetic", (o.x - o.z) * o.y / o.w + (o.z - o.x) / o.y + o.x / o.z);
  CASE("many operands", Add({o.x, o.y, o.z, 2.0}) * Mul({o.x, o.y, o.w, o.z}) + Add({o.x}));
  CASE("vector arithmetic", Flatten(Conj(-o.v + o.Vec(3)) * o.v / (o.v + 3.0) - o.x, 3));
  CASE("matrix arithmetic", Flatten(o.z * Conj(o.m - o.Mat(2, 3)) * -o.m / o.x + o.w, 2, 3));
  CASE("real integer powers", IntegerPower(o.x, 0) + IntegerPower(o.x, 1) + IntegerPower(-o.y, 3) +
                                  IntegerPower(o.x + 1, -2) + IntegerPower(-0.5 - o.y, 11));
  CASE("complex integer powers",
       IntegerPower(o.z, 0) + IntegerPower(o.z, 2) + IntegerPower(o.w, 7) + IntegerPower(o.w, -3));
  CASE("real pow", Pow(o.x, o.y));
  CASE("complex pow", Pow(o.z, o.w) + Pow(o.x, o.w) + Pow(o.z, o.y));
}

void AddFunctions(Catalogue& all) {
  using Function = Expr (*)(const Expr&);
  const std::pair<std::string, Function> on_both[] = {
      {"real", Real}, {"imag", Imag}, {"conj", Conj}, {"norm_sqr", NormSqr}, {"abs", Abs},
      {"arg", Arg},   {"sqrt", Sqrt}, {"exp", Exp},   {"log", Log},          {"sin", Sin},
      {"cos", Cos},   {"tan", Tan},   {"sinh", Sinh}, {"cosh", Cosh},        {"tanh", Tanh}};
  for (const auto& entry : on_both) {
    const bool positive = entry.first == "sqrt" || entry.first == "log";
    CASE("real " + entry.first, entry.second(positive ? o.x : o.x - o.y));
    CASE("complex " + entry.first, entry.second(o.z));
  }
  const std::pair<std::string, Function> on_reals[] = {
      {"atan", Atan},   {"asin", Asin}, {"acos", Acos}, {"log1p", Log1p},
      {"expm1", Expm1}, {"erf", Erf},   {"erfc", Erfc}};
  for (const auto& entry : on_reals) CASE(entry.first, entry.second(o.x - o.y));
  CASE("lgamma", Lgamma(o.x * 30) + Lgamma(o.y) + Lgamma(o.x - 4));
  CASE("erfcx", Erfcx(5 * (o.x - o.y)) + Erfcx(300 * o.x));
  CASE("faddeeva", Faddeeva(o.z) + Faddeeva(8 * o.w) + Faddeeva(4 * o.x));
  CASE("floor", Floor(o.x * 7 - 3) * o.y);
  CASE("atan2", Atan2(o.x - 0.5, o.y - 0.5));
  CASE("min and max", Min(o.x, o.y) + 3 * Max(o.x, o.y));
}

void AddLinearAlgebra(Catalogue& all) {
  CASE("component and element", o.v[2] * Element(o.m, 1, 0) + Element(o.m, 0, 2));
  CASE("matmul", Flatten(Matmul(o.m, o.Mat(3, 2)), 2, 2));
  CASE("matvec", Flatten(Matvec(o.m, o.v), 2));
  CASE("dot", Dot(o.v, o.Vec(3)));
  CASE("solve_row", SolveRow(o.v, {o.x, o.z, o.w}));
  CASE("solve_row_adjoint", SolveRowAdjoint(o.v, 2, o.w) + SolveRowAdjoint(o.v, 0, o.x));
  // The first four are unrolled, and the last two are loops.
  for (const int n : {1, 2, 3, 6, 7, 9}) {
    CASE("solve " + std::to_string(n), Flatten(Solve(o.Mat(n, n), o.Vec(n)), n));
  }
  CASE("real solve", Solve(Matrix({{o.x, 2.0}, {o.y + 0.3, o.x - 3}}), Vector({o.y, 1.0}))[1]);
}

void AddChoicesAndInts(Catalogue& all) {
  const auto orders = [](const Expr& a, const Expr& b) {
    return FromBool(a < b) + 2 * FromBool(a <= b) + 4 * FromBool(a > b) + 9 * FromBool(a >= b);
  };
  const auto equalities = [](const Expr& a, const Expr& b) {
    return FromBool(a == b) + 3 * FromBool(a != b) + 7 * FromBool(a == Expr(a));
  };
  CASE("real comparisons", orders(o.x, o.y) + orders(o.x, o.x) + equalities(o.x, o.y));
  CASE("int comparisons", orders(o.i, o.j) + orders(o.i, o.i) + equalities(o.i, o.j));
  CASE("other equalities",
       equalities(o.z, Conj(o.z)) + equalities(o.p, o.q) * equalities(o.x, o.z));
  CASE("logic", FromBool(o.p && o.q) + 2 * FromBool(o.p || !o.q) + 5 * FromBool(o.p && Bool(true)));
  CASE("where on numbers", Where(o.p, o.x, o.y) * Where(o.q, o.z, o.x) + Where(o.q, o.w, o.z));
  CASE("where on tensors",
       Flatten(Where(o.p, o.v, o.Vec(3)), 3) + Flatten(Where(o.q, o.m, o.Mat(2, 3)), 2, 3));
  CASE("where on ints and bools", ToReal(Where(o.p, o.i, o.j)) * FromBool(Where(o.q, o.p, !o.p)));
  CASE("int arithmetic", ToReal(-o.i + (o.i - o.j) * o.j * Int(3)) * o.x);
  CASE("conversions", ToReal(ToInt(o.x * -20.3)) + ToReal(o.p) * o.y + ToReal(ToInt(o.q)));
  CASE("lookup", Lookup({0.5, -1, 4, 8}, o.i & 3) * o.x + Lookup({3, 9}, o.j & 1));
  const Expr a = Parameter("a", 0.9), b = Parameter("b", 0.7);
  CASE("pick", Pick({a, b, 2, a}, o.i & 3) * o.x * Pick({Exp(a * b), Complex(b, a * a)}, o.j & 1));
  CASE("pick in a branch", Where(o.i > 1 && o.i < 4, Pick({Sqrt(a - a), 0, b * b, a}, o.i), o.y));
  CASE("bitwise", ToReal((o.i & o.j) + (o.i | 5) + (o.i ^ o.j) + ~o.i) * o.x);
  CASE("shifts", ToReal((o.i << o.j) + ((o.i >> o.j) & 1023)) * o.x);
  CASE("bit counts", ToReal(CountOnes(o.i) + 3 * LeadingZeros(o.i) + 5 * TrailingZeros(o.i) +
                            7 * FindFirstSet(o.i) + (ReverseBits(o.i) >> 58)) *
                         o.x);
}

}  // namespace

const std::vector<OperationCase>& OperationCases() {
  static const std::vector<OperationCase> kCases = [] {
    Catalogue all;
    AddArithmetic(all);
    AddFunctions(all);
    AddLinearAlgebra(all);
    AddChoicesAndInts(all);
    return all.cases;
  }();
  return kCases;
}

const Sample& OperationSample() {
  static const Sample kSample = [] {
    constexpr size_t kRows = 37;
    std::mt19937_64 random(1);
    const auto draw = [&](size_t each, double low, double high) {
      Numbers numbers(kRows * each);
      for (double& number : numbers) number = low + (high - low) * 0x1p-64 * random();
      return numbers;
    };
    std::vector<int64_t> ints;
    std::vector<uint8_t> bools;
    for (size_t row = 0; row < kRows; ++row) {
      ints.push_back(static_cast<int64_t>(row) - 12);
      bools.push_back(random() % 2);
    }
    Sample sample;
    sample.Reals("x", draw(1, 0.15, 0.95)).Reals("y", draw(1, 0.15, 0.95));
    sample.Add("z", Kind::Complex(), draw(2, -1, 1)).Add("v", Kind::Vector(3), draw(6, -1, 1));
    sample.Add("m", Kind::Matrix(2, 3), draw(12, -1, 1)).Ints("i", ints).Bools("p", bools);
    return sample.Weights(draw(1, -0.5, 2));
  }();
  return kSample;
}

}  // namespace gradwire::testing
