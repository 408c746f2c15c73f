#include "server/backends/reference/interpreter.h"

#include <bit>
#include <cmath>
#include <cstdlib>
#include <limits>

#include "server/backends/reference/functions.h"

namespace gradwire::backends::reference {
namespace {

using ir::KindRule;
using ir::Op;

template <typename T>
T Combine(Op op, T a, const T& b) {
  switch (op) {
    case Op::kAdd:
      return std::move(a) + b;
    case Op::kSub:
      return std::move(a) - b;
    case Op::kMul:
      return a * b;
    default:
      return a / b;
  }
}

template <typename T>
bool Ordered(Op op, T a, T b) {
  switch (op) {
    case Op::kLess:
      return a < b;
    case Op::kLessEqual:
      return a <= b;
    case Op::kGreater:
      return a > b;
    default:
      return a >= b;
  }
}

// Unsigned, so that arithmetic wraps and shifts are logical.
uint64_t Bits(Op op, uint64_t a, uint64_t b) {
  switch (op) {
    case Op::kBitAnd:
    case Op::kLogicalAnd:
      return a & b;
    case Op::kBitOr:
    case Op::kLogicalOr:
      return a | b;
    case Op::kLogicalNot:
      return 1 - a;
    case Op::kBitXor:
      return a ^ b;
    case Op::kBitNot:
      return ~a;
    case Op::kShiftLeft:
      return b < 64 ? a << b : 0;
    case Op::kShiftRight:
      return b < 64 ? a >> b : 0;
    case Op::kCountOnes:
      return std::popcount(a);
    case Op::kReverseBits: {
      uint64_t reversed = 0;
      for (int bit = 0; bit < 64; ++bit) reversed |= (a >> bit & 1) << (63 - bit);
      return reversed;
    }
    case Op::kLeadingZeros:
      return std::countl_zero(a);
    case Op::kTrailingZeros:
      return std::countr_zero(a);
    case Op::kFindFirstSet:
      return a == 0 ? 0 : std::countr_zero(a) + 1;
    default:
      std::abort();
  }
}

// The product of a rows x inner and an inner x columns matrix.
std::vector<ComplexDual> Multiply(const std::vector<ComplexDual>& a,
                                  const std::vector<ComplexDual>& b, size_t inner) {
  const size_t columns = b.size() / inner;
  std::vector<ComplexDual> product;
  for (size_t i = 0; i < a.size() / inner; ++i) {
    for (size_t j = 0; j < columns; ++j) {
      ComplexDual sum = a[i * inner] * b[j];
      for (size_t k = 1; k < inner; ++k)
        sum = std::move(sum) + a[i * inner + k] * b[k * columns + j];
      product.push_back(std::move(sum));
    }
  }
  return product;
}

}  // namespace

Interpreter::Interpreter(const ir::Kernel& kernel, const Events& events, Point point, bool gradient)
    : kernel_(kernel), events_(events), point_(point), gradient_(gradient) {
  size_t plane = 0;
  for (const ir::Input& input : kernel.inputs()) {
    first_planes_.push_back(plane);
    plane += input.kind.parts();
  }
}

std::span<const double> Interpreter::Run(int64_t row) {
  data_.clear();
  for (const ir::Value& value : kernel_.values()) data_.push_back(Compute(value, row));
  result_.clear();
  for (const ir::Output& output : kernel_.outputs()) AppendParts(output.value);
  if (gradient_) AppendGradient();
  return result_;
}

void Interpreter::AppendParts(ir::ValueId id) {
  if (const auto* integer = std::get_if<int64_t>(&data_[id])) {
    result_.push_back(std::bit_cast<double>(*integer));
  } else if (const auto* real = std::get_if<RealDual>(&data_[id])) {
    result_.push_back(real->value);
  } else {
    for (const ComplexDual& z : std::get<Tensor>(data_[id])) {
      result_.insert(result_.end(), {z.value.real(), z.value.imag()});
    }
  }
}

void Interpreter::AppendGradient() {
  if (kernel_.form() == ir::Form::kGradient) {
    for (const ir::ValueId id : kernel_.given_derivatives()) AppendParts(id);
    return;
  }
  ComplexDual root = AsTensor(data_[kernel_.root()])[0];
  for (uint32_t parameter = 0; parameter < kernel_.free_count(); ++parameter) {
    const Complex derivative = root.derivatives[parameter];
    result_.push_back(derivative.real());
    if (kernel_.derivative_kind().is_complex()) result_.push_back(derivative.imag());
  }
}

Interpreter::Tensor Interpreter::AsTensor(const Datum& datum) {
  const auto* real = std::get_if<RealDual>(&datum);
  return real != nullptr ? Tensor{Widen(*real)} : std::get<Tensor>(datum);
}

Interpreter::Datum Interpreter::Compute(const ir::Value& value, int64_t row) const {
  const auto integer = [&](size_t k) { return std::get<int64_t>(Operand(value, k)); };
  switch (ir::Info(value.op).rule) {
    case KindRule::kLeaf:
      return Leaf(value, row);
    case KindRule::kArithmetic:
    case KindRule::kElementwise:
      return value.op == Op::kNeg || value.op == Op::kConj ? Function(value) : Arithmetic(value);
    case KindRule::kNumbers:
    case KindRule::kNumberToComplex:
    case KindRule::kReals:
      return Function(value);
    case KindRule::kNumberToReal:
      if (const auto* x = std::get_if<RealDual>(&Operand(value, 0))) return Project(value.op, *x);
      return Project(value.op, std::get<Tensor>(Operand(value, 0))[0]);
    case KindRule::kRealsToComplex: {
      const auto& im = std::get<RealDual>(Operand(value, 1));
      ComplexDual z = AsTensor(Operand(value, 0))[0];
      z.value.imag(im.value);
      return Tensor{Propagate(std::move(z), im, [](double d) { return Complex(0, d); })};
    }
    case KindRule::kEquality:
    case KindRule::kOrder:
      return int64_t{Compare(value)};
    case KindRule::kBools:
    case KindRule::kInts:
      return static_cast<int64_t>(Bits(value.op, integer(0), integer(value.operands.size() - 1)));
    case KindRule::kWhere: {
      const Datum& taken = Operand(value, integer(0) != 0 ? 1 : 2);
      return value.kind.is_complex() ? AsTensor(taken) : taken;
    }
    case KindRule::kToReal:
      return RealDual{static_cast<double>(integer(0))};
    case KindRule::kToInt: {
      const auto* x = std::get_if<RealDual>(&Operand(value, 0));
      if (x == nullptr) return integer(0);
      return std::abs(x->value) < 0x1p63 ? static_cast<int64_t>(x->value)
                                         : std::numeric_limits<int64_t>::min();
    }
    case KindRule::kLookup: {
      const auto& table = std::get<ir::Table>(value.attribute);
      const bool inside = integer(0) >= 0 && integer(0) < std::ssize(table);
      return RealDual{inside ? table[integer(0)] : std::numeric_limits<double>::quiet_NaN()};
    }
    case KindRule::kPick: {
      constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();
      if (integer(0) < 0 || integer(0) >= std::ssize(value.operands) - 1) {
        return value.kind.is_real() ? Datum(RealDual{kNaN}) : Tensor{{Complex(kNaN, kNaN)}};
      }
      const Datum& entry = Operand(value, 1 + integer(0));
      return value.kind.is_complex() ? AsTensor(entry) : entry;
    }
    case KindRule::kLinearAlgebra:
      return LinearAlgebra(value);
  }
  std::abort();
}

Interpreter::Datum Interpreter::Leaf(const ir::Value& value, int64_t row) const {
  switch (value.op) {
    case Op::kInput: {
      const auto part = [&](size_t k) {
        return events_.planes[first_planes_[value.index()] + k]->data()[row];
      };
      if (value.kind.is_real()) return RealDual{part(0)};
      if (value.kind.parts() == 1) return std::bit_cast<int64_t>(part(0));
      Tensor tensor;
      for (size_t k = 0; k < value.kind.parts(); k += 2) tensor.push_back({{part(k), part(k + 1)}});
      return tensor;
    }
    case Op::kParameter: {
      const ir::Parameter& parameter = kernel_.parameters()[value.index()];
      RealDual x{(parameter.fixed ? point_.fixed : point_.free)[parameter.position]};
      if (gradient_ && !parameter.fixed) x.derivatives[parameter.position] = 1;
      return x;
    }
    case Op::kRealConstant:
      return RealDual{std::get<double>(value.attribute)};
    case Op::kComplexConstant:
      return Tensor{{std::get<Complex>(value.attribute)}};
    case Op::kIntConstant:
      return std::get<int64_t>(value.attribute);
    default:
      return int64_t{std::get<bool>(value.attribute)};
  }
}

Interpreter::Datum Interpreter::Arithmetic(const ir::Value& value) const {
  Datum result = Operand(value, 0);
  for (size_t k = 1; k < value.operands.size(); ++k) {
    const Datum& next = Operand(value, k);
    if (value.kind.is_int()) {
      result = static_cast<int64_t>(
          Combine<uint64_t>(value.op, std::get<int64_t>(result), std::get<int64_t>(next)));
    } else if (std::holds_alternative<RealDual>(result) && std::holds_alternative<RealDual>(next)) {
      result = Combine(value.op, std::get<RealDual>(std::move(result)), std::get<RealDual>(next));
    } else {
      const Tensor a = AsTensor(result);
      const Tensor b = AsTensor(next);
      Tensor combined;
      for (size_t i = 0; i < std::max(a.size(), b.size()); ++i) {
        combined.push_back(Combine(value.op, a[i % a.size()], b[i % b.size()]));
      }
      result = std::move(combined);
    }
  }
  return result;
}

Interpreter::Datum Interpreter::Function(const ir::Value& value) const {
  if (value.kind.is_int()) {
    return static_cast<int64_t>(
        Combine<uint64_t>(Op::kSub, 0, std::get<int64_t>(Operand(value, 0))));
  }
  const auto* exponent = std::get_if<ir::Exponent>(&value.attribute);
  const auto unary = [&](const auto& x) {
    return exponent != nullptr ? IntegerPower(x, exponent->value) : Apply(value.op, x);
  };
  if (!value.kind.is_real()) {
    Tensor tensor = AsTensor(Operand(value, 0));
    if (value.op == Op::kPow) return Tensor{Pow(tensor[0], AsTensor(Operand(value, 1))[0])};
    for (ComplexDual& z : tensor) z = unary(z);
    return tensor;
  }
  const auto& a = std::get<RealDual>(Operand(value, 0));
  const auto& b = std::get<RealDual>(Operand(value, value.operands.size() - 1));
  switch (value.op) {
    case Op::kPow:
      return Pow(a, b);
    case Op::kAtan2:
      return Atan2(a, b);
    case Op::kMin:
      return a.value <= b.value || std::isnan(a.value) ? a : b;
    case Op::kMax:
      return a.value >= b.value || std::isnan(a.value) ? a : b;
    default:
      return unary(a);
  }
}

bool Interpreter::Compare(const ir::Value& value) const {
  const Datum& a = Operand(value, 0);
  const Datum& b = Operand(value, 1);
  const bool integers = std::holds_alternative<int64_t>(a);
  if (ir::Info(value.op).rule == KindRule::kEquality) {
    const bool equal = integers ? std::get<int64_t>(a) == std::get<int64_t>(b)
                                : AsTensor(a)[0].value == AsTensor(b)[0].value;
    return equal == (value.op == Op::kEqual);
  }
  return integers ? Ordered(value.op, std::get<int64_t>(a), std::get<int64_t>(b))
                  : Ordered(value.op, std::get<RealDual>(a).value, std::get<RealDual>(b).value);
}

Interpreter::Tensor Interpreter::LinearAlgebra(const ir::Value& value) const {
  const auto numbers = [&](size_t from) {
    Tensor tensor;
    for (size_t k = from; k < value.operands.size(); ++k) {
      tensor.push_back(AsTensor(Operand(value, k))[0]);
    }
    return tensor;
  };
  if (value.op == Op::kVector || value.op == Op::kMatrix) return numbers(0);

  const auto& first = std::get<Tensor>(Operand(value, 0));
  const ir::Kind kind = kernel_.KindOf(value.operands[0]);
  switch (value.op) {
    case Op::kComponent:
      return {first[value.index()]};
    case Op::kElement: {
      const auto cell = std::get<ir::Cell>(value.attribute);
      return {first[cell.row * kind.columns + cell.column]};
    }
    case Op::kSolve:
      return Solve(first, std::get<Tensor>(Operand(value, 1)));
    case Op::kSolveRow:
      return Multiply(first, numbers(1), kind.rows);
    case Op::kSolveRowAdjoint:
      return {numbers(1)[0] * Apply(Op::kConj, first[value.index()])};
    default:
      return Multiply(first, std::get<Tensor>(Operand(value, 1)),
                      kind.is_matrix() ? kind.columns : kind.rows);
  }
}

}  // namespace gradwire::backends::reference
