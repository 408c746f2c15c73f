// Models written with ordinary operators and functions. kernel.proto says what each one computes.
//
// An expression records what was written and nothing more: the server does all the algebra. Faults,
// such as operands of the wrong kind, are reported when the expression is made into a Model.

#pragma once

#include <complex>
#include <concepts>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "gradwire/ir/kernel.h"
#include "gradwire/parameters.h"

namespace gradwire {

namespace internal {
class Lowering;
struct LoweredIntegral;
struct Ranges;
struct Node;
}  // namespace internal

// Immutable, cheap to copy, and safe to share between threads. A copy is the same value in a
// kernel, so it is computed once however often it is used.
class Expr {
 public:
  // NOLINTBEGIN(google-explicit-constructor): numbers are meant to stand in expressions.
  Expr(double value);
  Expr(std::complex<double> value);
  // An int beside an int, or where only an int will do, and a real elsewhere.
  template <std::integral T>
  Expr(T value) : Expr(Literal(static_cast<int64_t>(value), static_cast<double>(value))) {}
  Expr(bool) = delete;  // See Bool.
  // NOLINTEND(google-explicit-constructor)

  explicit Expr(std::shared_ptr<const internal::Node> node) : node_(std::move(node)) {}
  // There is no move, so that no Expr is ever empty.
  Expr(const Expr&) = default;
  Expr& operator=(const Expr&) = default;

  // A vector's component.
  Expr operator[](uint32_t index) const;

  Expr& operator+=(const Expr& other) { return *this = *this + other; }
  Expr& operator-=(const Expr& other) { return *this = *this - other; }
  Expr& operator*=(const Expr& other) { return *this = *this * other; }
  Expr& operator/=(const Expr& other) { return *this = *this / other; }

  // As friends these are found only beside an Expr, and so never capture arithmetic on numbers.
  friend Expr operator-(const Expr& a);
  friend Expr operator+(const Expr& a, const Expr& b);
  friend Expr operator-(const Expr& a, const Expr& b);
  friend Expr operator*(const Expr& a, const Expr& b);
  friend Expr operator/(const Expr& a, const Expr& b);
  friend Expr operator==(const Expr& a, const Expr& b);
  friend Expr operator!=(const Expr& a, const Expr& b);
  friend Expr operator<(const Expr& a, const Expr& b);
  friend Expr operator<=(const Expr& a, const Expr& b);
  friend Expr operator>(const Expr& a, const Expr& b);
  friend Expr operator>=(const Expr& a, const Expr& b);
  friend Expr operator&&(const Expr& a, const Expr& b);
  friend Expr operator||(const Expr& a, const Expr& b);
  friend Expr operator!(const Expr& a);
  friend Expr operator&(const Expr& a, const Expr& b);
  friend Expr operator|(const Expr& a, const Expr& b);
  friend Expr operator^(const Expr& a, const Expr& b);
  friend Expr operator~(const Expr& a);
  friend Expr operator<<(const Expr& a, const Expr& b);
  friend Expr operator>>(const Expr& a, const Expr& b);

 private:
  friend struct internal::Node;
  static Expr Literal(int64_t as_int, double as_real);

  std::shared_ptr<const internal::Node> node_;
};

// Within a model, one name is one column or one parameter, and must always have the same settings.
Expr Column(std::string name, ir::Kind kind = ir::Kind::Real());
Expr Parameter(std::string name, double start = 0, const ParameterOptions& options = {});
Expr Int(int64_t value);
Expr Bool(bool value);

Expr Add(const std::vector<Expr>& terms);
Expr Mul(const std::vector<Expr>& factors);
Expr IntegerPower(const Expr& base, int32_t exponent);
Expr IntegerPower(const Expr& base, std::floating_point auto exponent) = delete;  // See Pow.
Expr Pow(const Expr& base, const Expr& exponent);

Expr Complex(const Expr& real, const Expr& imag);
Expr Real(const Expr& a);
Expr Imag(const Expr& a);
Expr Conj(const Expr& a);
Expr NormSqr(const Expr& a);
Expr Abs(const Expr& a);
Expr Arg(const Expr& a);

Expr Sqrt(const Expr& a);
Expr Exp(const Expr& a);
Expr Log(const Expr& a);
Expr Sin(const Expr& a);
Expr Cos(const Expr& a);
Expr Tan(const Expr& a);
Expr Sinh(const Expr& a);
Expr Cosh(const Expr& a);
Expr Tanh(const Expr& a);
Expr Faddeeva(const Expr& a);

Expr Atan2(const Expr& y, const Expr& x);
Expr Atan(const Expr& a);
Expr Asin(const Expr& a);
Expr Acos(const Expr& a);
Expr Log1p(const Expr& a);
Expr Expm1(const Expr& a);
Expr Erf(const Expr& a);
Expr Erfc(const Expr& a);
Expr Erfcx(const Expr& a);
Expr Lgamma(const Expr& a);
Expr Floor(const Expr& a);
Expr Min(const Expr& a, const Expr& b);
Expr Max(const Expr& a, const Expr& b);

Expr Vector(const std::vector<Expr>& components);
Expr Matrix(const std::vector<std::vector<Expr>>& rows);
Expr Element(const Expr& matrix, uint32_t row, uint32_t column);
Expr Matmul(const Expr& a, const Expr& b);
Expr Matvec(const Expr& matrix, const Expr& vector);
Expr Dot(const Expr& a, const Expr& b);
Expr Solve(const Expr& matrix, const Expr& vector);
Expr SolveRow(const Expr& row, const std::vector<Expr>& right_side);
Expr SolveRowAdjoint(const Expr& row, uint32_t index, const Expr& adjoint);

Expr Where(const Expr& condition, const Expr& if_true, const Expr& if_false);
Expr ToReal(const Expr& a);
Expr ToInt(const Expr& a);
Expr Lookup(std::vector<double> table, const Expr& index);
// The same for entries that depend on parameters, and may be complex.
Expr Pick(std::vector<Expr> entries, const Expr& index);

Expr CountOnes(const Expr& a);
Expr ReverseBits(const Expr& a);
Expr LeadingZeros(const Expr& a);
Expr TrailingZeros(const Expr& a);
Expr FindFirstSet(const Expr& a);

// A kernel, with what the wire leaves out: its parameters' values and bounds. Immutable, cheap to
// copy, and safe to share between threads.
class Model {
 public:
  // For a kernel made with ir::Builder: `settings` has one entry for each of its parameters.
  static absl::StatusOr<Model> FromKernel(ir::Kernel kernel,
                                          const std::vector<ParameterSettings>& settings);

  // Each Integral stands in the kernel as one more free parameter, from "@integral0" on.
  const ir::Kernel& kernel() const { return contents_->kernel; }
  // One for each of the kernel's parameters, free and fixed, in its order.
  const std::vector<ParameterSettings>& settings() const { return contents_->settings; }

  // Those that were declared, in integrands too.
  const ParameterList& parameters() const { return contents_->parameters; }

  // Of the free parameters, in the order of every point and gradient.
  const std::vector<std::string>& parameter_names() const { return parameters().names(); }
  const std::vector<double>& start_values() const { return parameters().start_values(); }
  const std::vector<double>& lower_bounds() const { return parameters().lower_bounds(); }
  const std::vector<double>& upper_bounds() const { return parameters().upper_bounds(); }

  const std::vector<std::string>& fixed_names() const { return parameters().fixed_names(); }
  const std::vector<double>& fixed_values() const { return parameters().fixed_values(); }

 private:
  friend class internal::Lowering;
  friend struct internal::LoweredIntegral;
  friend struct internal::Ranges;

  struct Contents {
    ir::Kernel kernel;
    std::vector<ParameterSettings> settings;
    ParameterList parameters;
    std::vector<std::shared_ptr<const internal::LoweredIntegral>> integrals;
    std::shared_ptr<const internal::Ranges> ranges;
  };

  explicit Model(std::shared_ptr<const Contents> contents) : contents_(std::move(contents)) {}

  std::shared_ptr<const Contents> contents_;
};

// These order inputs and parameters by first appearance from the left. A failure carries a
// diagnostic: see ir::DiagnosticOf.
absl::StatusOr<Model> ScalarModel(const Expr& root);
absl::StatusOr<Model> CacheModel(const std::vector<std::pair<std::string, Expr>>& outputs);
// `derivatives` are those of the root's `component`, one for each free parameter.
absl::StatusOr<Model> GradientModel(const Expr& root, const std::vector<Expr>& derivatives,
                                    ir::Component component = ir::Component::kReal);

}  // namespace gradwire
