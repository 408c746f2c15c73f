#include "gradwire/expression.h"

#include "absl/strings/str_cat.h"
#include "client/cpp/node.h"
#include "gradwire/ir/diagnostic.h"

namespace gradwire {
namespace {

using internal::Node;
using ir::Op;

std::shared_ptr<Node> NewNode(Op op, const std::vector<Expr>& operands = {},
                              ir::Attribute attribute = {}) {
  auto node = std::make_shared<Node>();
  node->op = op;
  node->operands.reserve(operands.size());
  for (const Expr& operand : operands) node->operands.push_back(Node::Of(operand));
  node->attribute = std::move(attribute);
  return node;
}

Expr Apply(Op op, const std::vector<Expr>& operands, ir::Attribute attribute = {}) {
  return Expr(NewNode(op, operands, std::move(attribute)));
}

}  // namespace

Node::~Node() {
  // The outermost destructor on this thread drops the operands of those that it sets off.
  thread_local std::vector<std::shared_ptr<const Node>>* pending = nullptr;
  if (pending != nullptr) {
    for (auto& operand : operands) pending->push_back(std::move(operand));
    return;
  }
  pending = &operands;
  while (!operands.empty()) {
    const std::shared_ptr<const Node> last = std::move(operands.back());
    operands.pop_back();
  }
  pending = nullptr;
}

Expr::Expr(double value) : node_(NewNode(Op::kRealConstant, {}, value)) {}
Expr::Expr(std::complex<double> value) : node_(NewNode(Op::kComplexConstant, {}, value)) {}

Expr Expr::Literal(int64_t as_int, double as_real) {
  auto node = NewNode(Op::kRealConstant, {}, as_real);
  node->literal = as_int;
  return Expr(std::move(node));
}

Expr Column(std::string name, ir::Kind kind) {
  auto node = NewNode(Op::kInput);
  node->name = std::move(name);
  node->kind = kind;
  return Expr(std::move(node));
}

Expr Parameter(std::string name, double start, const ParameterOptions& options) {
  auto node = NewNode(Op::kParameter);
  node->name = std::move(name);
  node->settings = {start, options};
  return Expr(std::move(node));
}

Expr Int(int64_t value) { return Apply(Op::kIntConstant, {}, value); }
Expr Bool(bool value) { return Apply(Op::kBoolConstant, {}, value); }

Expr operator-(const Expr& a) { return Apply(Op::kNeg, {a}); }
Expr operator!(const Expr& a) { return Apply(Op::kLogicalNot, {a}); }
Expr operator~(const Expr& a) { return Apply(Op::kBitNot, {a}); }
Expr operator+(const Expr& a, const Expr& b) { return Apply(Op::kAdd, {a, b}); }
Expr operator-(const Expr& a, const Expr& b) { return Apply(Op::kSub, {a, b}); }
Expr operator*(const Expr& a, const Expr& b) { return Apply(Op::kMul, {a, b}); }
Expr operator/(const Expr& a, const Expr& b) { return Apply(Op::kDiv, {a, b}); }
Expr operator==(const Expr& a, const Expr& b) { return Apply(Op::kEqual, {a, b}); }
Expr operator!=(const Expr& a, const Expr& b) { return Apply(Op::kNotEqual, {a, b}); }
Expr operator<(const Expr& a, const Expr& b) { return Apply(Op::kLess, {a, b}); }
Expr operator<=(const Expr& a, const Expr& b) { return Apply(Op::kLessEqual, {a, b}); }
Expr operator>(const Expr& a, const Expr& b) { return Apply(Op::kGreater, {a, b}); }
Expr operator>=(const Expr& a, const Expr& b) { return Apply(Op::kGreaterEqual, {a, b}); }
Expr operator&&(const Expr& a, const Expr& b) { return Apply(Op::kLogicalAnd, {a, b}); }
Expr operator||(const Expr& a, const Expr& b) { return Apply(Op::kLogicalOr, {a, b}); }
Expr operator&(const Expr& a, const Expr& b) { return Apply(Op::kBitAnd, {a, b}); }
Expr operator|(const Expr& a, const Expr& b) { return Apply(Op::kBitOr, {a, b}); }
Expr operator^(const Expr& a, const Expr& b) { return Apply(Op::kBitXor, {a, b}); }
Expr operator<<(const Expr& a, const Expr& b) { return Apply(Op::kShiftLeft, {a, b}); }
Expr operator>>(const Expr& a, const Expr& b) { return Apply(Op::kShiftRight, {a, b}); }

Expr Add(const std::vector<Expr>& terms) { return Apply(Op::kAdd, terms); }
Expr Mul(const std::vector<Expr>& factors) { return Apply(Op::kMul, factors); }
Expr IntegerPower(const Expr& base, int32_t exponent) {
  return Apply(Op::kIntegerPower, {base}, ir::Exponent{exponent});
}
Expr Pow(const Expr& base, const Expr& exponent) { return Apply(Op::kPow, {base, exponent}); }

Expr Complex(const Expr& real, const Expr& imag) { return Apply(Op::kComplex, {real, imag}); }
Expr Real(const Expr& a) { return Apply(Op::kReal, {a}); }
Expr Imag(const Expr& a) { return Apply(Op::kImag, {a}); }
Expr Conj(const Expr& a) { return Apply(Op::kConj, {a}); }
Expr NormSqr(const Expr& a) { return Apply(Op::kNormSqr, {a}); }
Expr Abs(const Expr& a) { return Apply(Op::kAbs, {a}); }
Expr Arg(const Expr& a) { return Apply(Op::kArg, {a}); }

Expr Sqrt(const Expr& a) { return Apply(Op::kSqrt, {a}); }
Expr Exp(const Expr& a) { return Apply(Op::kExp, {a}); }
Expr Log(const Expr& a) { return Apply(Op::kLog, {a}); }
Expr Sin(const Expr& a) { return Apply(Op::kSin, {a}); }
Expr Cos(const Expr& a) { return Apply(Op::kCos, {a}); }
Expr Tan(const Expr& a) { return Apply(Op::kTan, {a}); }
Expr Sinh(const Expr& a) { return Apply(Op::kSinh, {a}); }
Expr Cosh(const Expr& a) { return Apply(Op::kCosh, {a}); }
Expr Tanh(const Expr& a) { return Apply(Op::kTanh, {a}); }
Expr Faddeeva(const Expr& a) { return Apply(Op::kFaddeeva, {a}); }

Expr Atan2(const Expr& y, const Expr& x) { return Apply(Op::kAtan2, {y, x}); }
Expr Atan(const Expr& a) { return Apply(Op::kAtan, {a}); }
Expr Asin(const Expr& a) { return Apply(Op::kAsin, {a}); }
Expr Acos(const Expr& a) { return Apply(Op::kAcos, {a}); }
Expr Log1p(const Expr& a) { return Apply(Op::kLog1p, {a}); }
Expr Expm1(const Expr& a) { return Apply(Op::kExpm1, {a}); }
Expr Erf(const Expr& a) { return Apply(Op::kErf, {a}); }
Expr Erfc(const Expr& a) { return Apply(Op::kErfc, {a}); }
Expr Erfcx(const Expr& a) { return Apply(Op::kErfcx, {a}); }
Expr Lgamma(const Expr& a) { return Apply(Op::kLgamma, {a}); }
Expr Floor(const Expr& a) { return Apply(Op::kFloor, {a}); }
Expr Min(const Expr& a, const Expr& b) { return Apply(Op::kMin, {a, b}); }
Expr Max(const Expr& a, const Expr& b) { return Apply(Op::kMax, {a, b}); }

Expr Vector(const std::vector<Expr>& components) { return Apply(Op::kVector, components); }

Expr Matrix(const std::vector<std::vector<Expr>>& rows) {
  const ir::Shape shape{static_cast<uint32_t>(rows.size()),
                        static_cast<uint32_t>(rows.empty() ? 0 : rows[0].size())};
  auto node = NewNode(Op::kMatrix, {}, shape);
  for (size_t row = 0; row < rows.size(); ++row) {
    for (const Expr& element : rows[row]) node->operands.push_back(Node::Of(element));
    if (rows[row].size() != shape.columns) {
      node->fault.Update(
          ir::ToStatus({ir::DiagnosticCode::kBadShape,
                        absl::StrCat("row ", row, " of a matrix has ", rows[row].size(),
                                     " elements but row 0 has ", shape.columns)}));
    }
  }
  return Expr(std::move(node));
}

Expr Expr::operator[](uint32_t index) const {
  return Apply(Op::kComponent, {*this}, ir::Index{index});
}
Expr Element(const Expr& matrix, uint32_t row, uint32_t column) {
  return Apply(Op::kElement, {matrix}, ir::Cell{row, column});
}
Expr Matmul(const Expr& a, const Expr& b) { return Apply(Op::kMatmul, {a, b}); }
Expr Matvec(const Expr& matrix, const Expr& vector) { return Apply(Op::kMatvec, {matrix, vector}); }
Expr Dot(const Expr& a, const Expr& b) { return Apply(Op::kDot, {a, b}); }
Expr Solve(const Expr& matrix, const Expr& vector) { return Apply(Op::kSolve, {matrix, vector}); }

Expr SolveRow(const Expr& row, const std::vector<Expr>& right_side) {
  std::vector<Expr> operands = {row};
  operands.insert(operands.end(), right_side.begin(), right_side.end());
  return Apply(Op::kSolveRow, operands);
}

Expr SolveRowAdjoint(const Expr& row, uint32_t index, const Expr& adjoint) {
  return Apply(Op::kSolveRowAdjoint, {row, adjoint}, ir::Index{index});
}

Expr Where(const Expr& condition, const Expr& if_true, const Expr& if_false) {
  return Apply(Op::kWhere, {condition, if_true, if_false});
}
Expr ToReal(const Expr& a) { return Apply(Op::kToReal, {a}); }
Expr ToInt(const Expr& a) { return Apply(Op::kToInt, {a}); }
Expr Pick(std::vector<Expr> entries, const Expr& index) {
  entries.insert(entries.begin(), index);
  return Apply(Op::kPick, entries);
}
Expr Lookup(std::vector<double> table, const Expr& index) {
  return Apply(Op::kLookup, {index}, std::move(table));
}

Expr CountOnes(const Expr& a) { return Apply(Op::kCountOnes, {a}); }
Expr ReverseBits(const Expr& a) { return Apply(Op::kReverseBits, {a}); }
Expr LeadingZeros(const Expr& a) { return Apply(Op::kLeadingZeros, {a}); }
Expr TrailingZeros(const Expr& a) { return Apply(Op::kTrailingZeros, {a}); }
Expr FindFirstSet(const Expr& a) { return Apply(Op::kFindFirstSet, {a}); }

}  // namespace gradwire
