#include "server/backends/cpu/inline_maths.h"

#include <limits>
#include <numbers>
#include <span>

#include "absl/strings/str_cat.h"

// Both polynomials interpolate at Chebyshev nodes, and are right to a fifth of an ulp.

namespace gradwire::backends::cpu {
namespace {

using compiler::Type;
using std::string;
using enum compiler::Opcode;

// The first has 32 bits, so its product with an exponent is exact.
constexpr double kLn2High = 0.6931471803691238;
constexpr double kLn2Low = 1.9082149292705877e-10;

// (exp(r) - 1 - r) / r^2, for |r| up to ln(2) / 2.
constexpr double kExpSeries[] = {
    0.5000000000000001,     0.16666666666666669,    0.041666666666623824,   0.008333333333330039,
    0.0013888888917367081,  0.00019841269863171557, 2.4801521057868204e-05, 2.7557268276905696e-06,
    2.7620201591031547e-07, 2.5100472505694996e-08};

// (2 atanh(s) / s - 2) / s^2 in powers of s^2, for |s| up to 0.1716.
constexpr double kLogSeries[] = {0.666666666666667,   0.3999999999989889, 0.28571428626253836,
                                 0.22222211089379496, 0.1818289243253687, 0.15331611722055008,
                                 0.14617807153417325};

class Formulas {
 public:
  explicit Formulas(VectorText& text) : text_(text) {}

  // x = n ln(2) + r. 2^n is applied in two halves, so that overflow and underflow round rightly.
  string Exp(string x) {
    x = Select(Op(kLess, x, Real(-746)), Real(-746), x);
    x = Select(Op(kLess, Real(710), x), Real(710), x);
    // Adding this rounds to a whole number, and leaves both halves' biases in the low bits.
    const string shift = Real(0x1.8p52 + 2 * 1023);
    const string shifted = Fma(x, Real(std::numbers::log2e), shift);
    const string n = Op(kSub, shifted, shift);
    const string r = Fma(n, Real(-kLn2Low), Fma(n, Real(-kLn2High), x));
    const string series = Fma(Polynomial(kExpSeries, r), r, Real(1));

    const string both = Bits(shifted);
    const string half = Ints("lshr", both, Int(1));
    const string scale = FromBits(Ints("shl", half, Int(52)));
    const string scaled = Op(kMul, Fma(series, r, Real(1)), scale);
    return Op(kMul, scaled, FromBits(Ints("shl", Ints("sub", both, half), Int(52))));
  }

  // x = 2^e (1 + f), with 1 + f within a factor of sqrt(2) of 1, and log(1 + f) = 2 atanh(s).
  string LogOfNormal(const string& x) {
    constexpr auto kLeast = std::bit_cast<uint64_t>(std::numbers::sqrt2 / 2);
    const string carried = Ints("add", Bits(x), Int(std::bit_cast<uint64_t>(1.0) - kLeast));
    const string mantissa = Ints("and", carried, Int((uint64_t{1} << 52) - 1));
    const string m = FromBits(Ints("add", mantissa, Int(kLeast)));
    const string biased = FromBits(Ints("or", Ints("lshr", carried, Int(52)), Bits(Real(0x1p52))));
    const string e = Op(kSub, biased, Real(0x1p52 + 1023));

    const string f = Op(kSub, m, Real(1));
    const string s = Op(kDiv, f, Op(kAdd, m, Real(1)));
    const string z = Op(kMul, s, s);
    // 2 s = f - s f, which leaves the rounding of s only in a small correction.
    const string correction = Fma(z, Polynomial(kLogSeries, z), text_.Compute({kNeg}, {f}));
    return Fma(e, Real(std::numbers::ln2), Fma(s, correction, f));
  }

  // Whether x is anything but positive, finite and normal.
  string IsUnusual(const string& x) {
    constexpr auto kLeast = std::bit_cast<uint64_t>(std::numeric_limits<double>::min());
    constexpr auto kEnd = std::bit_cast<uint64_t>(std::numeric_limits<double>::infinity());
    return Ints("icmp uge", Ints("sub", Bits(x), Int(kLeast)), Int(kEnd - kLeast));
  }

 private:
  string Real(double value) { return text_.Constant(Type::kReal, std::bit_cast<uint64_t>(value)); }
  string Int(uint64_t value) { return text_.Constant(Type::kInt, value); }
  string Bits(const string& x) { return text_.Emit("bitcast $R " + x + " to $I"); }
  string FromBits(const string& x) { return text_.Emit("bitcast $I " + x + " to $R"); }
  string Ints(const char* instruction, const string& a, const string& b) {
    return text_.Emit(absl::StrCat(instruction, " $I ", a, ", ", b));
  }
  string Op(compiler::Opcode opcode, const string& a, const string& b) {
    return text_.Compute({opcode}, {a, b});
  }
  string Fma(const string& a, const string& b, const string& c) {
    return text_.Compute({kMulAdd}, {a, b, c});
  }
  string Select(const string& condition, const string& a, const string& b) {
    return text_.Compute({kSelect, Type::kReal}, {condition, a, b});
  }

  string Polynomial(std::span<const double> series, const string& x) {
    string sum = Real(series.back());
    for (size_t k = series.size() - 1; k-- > 0;) sum = Fma(sum, x, Real(series[k]));
    return sum;
  }

  VectorText& text_;
};

}  // namespace

std::string InlineExp(VectorText& text, const std::string& x) { return Formulas(text).Exp(x); }

std::string InlineLog(VectorText& text, const std::string& x,
                      absl::FunctionRef<std::string()> call) {
  Formulas formulas(text);
  const string unusual = formulas.IsUnusual(x);
  return text.Rarely(unusual, call, formulas.LogOfNormal(x));
}

}  // namespace gradwire::backends::cpu
