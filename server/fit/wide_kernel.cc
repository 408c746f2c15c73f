#include "server/fit/wide_kernel.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace gradwire::fit {
namespace {

using ir::Op;
using ir::ValueId;

constexpr double kLargeConstant = 1e30;
constexpr int kHighPower = 16;
constexpr double kWhereOneIsLost = 40;  // In exp(a) - 1.
// These keep a term that is exactly 0 from making a NaN.
constexpr double kLeastShift = -1e300, kMostExponent = 700;

bool MakesShift(const ir::Value& value) {
  if (const auto* constant = std::get_if<double>(&value.attribute)) {
    const double size = std::abs(*constant);
    return std::isfinite(size) && size > 0 && std::max(size, 1 / size) > kLargeConstant;
  }
  if (const auto* exponent = std::get_if<ir::Exponent>(&value.attribute)) {
    return exponent->value >= kHighPower || exponent->value <= -kHighPower;
  }
  return value.op == Op::kExp || value.op == Op::kExpm1 || value.op == Op::kPow;
}

bool PassesShift(Op op) {
  constexpr Op kPassing[] = {Op::kNeg,     Op::kAdd,          Op::kSub,  Op::kMul,
                             Op::kDiv,     Op::kIntegerPower, Op::kAbs,  Op::kReal,
                             Op::kNormSqr, Op::kSqrt,         Op::kWhere};
  return std::ranges::find(kPassing, op) != std::end(kPassing);
}

class Widener {
 public:
  Widener(KernelWriter& writer, const ir::Kernel& kernel) : w_(writer), kernel_(kernel) {}

  WideValue Copy(std::span<const WideValue> parameters) {
    std::vector<bool> shifted;
    for (const WideValue& parameter : parameters) shifted.push_back(parameter.shift.has_value());
    const std::vector<bool> has_shift = FindShifts(kernel_, shifted);
    for (const ir::Value& value : kernel_.values()) {
      if (value.op == Op::kParameter) {
        copies_.push_back(parameters[value.index()]);
      } else {
        copies_.push_back(has_shift[copies_.size()] ? Shifted(value) : WideValue{Unshifted(value)});
      }
    }
    return copies_[kernel_.root()];
  }

 private:
  ValueId Call(Op op, ValueId a) { return w_.Push(op, {a}); }
  ValueId Call(Op op, ValueId a, ValueId b) { return w_.Push(op, {a, b}); }
  ValueId Where(ValueId condition, ValueId a, ValueId b) {
    return w_.Push(Op::kWhere, {condition, a, b});
  }
  ValueId ShiftOf(WideValue value) { return value.shift ? *value.shift : w_.Real(0); }
  ValueId Plain(WideValue value) {
    if (!value.shift) return value.mantissa;
    return Call(Op::kMul, value.mantissa, Call(Op::kExp, *value.shift));
  }

  ValueId Unshifted(const ir::Value& value) {
    if (value.op == Op::kInput) return w_.Input(kernel_.inputs()[value.index()]);
    if (value.op == Op::kLog && copies_[value.operands[0]].shift) {
      const WideValue a = copies_[value.operands[0]];
      return Call(Op::kAdd, Call(Op::kLog, a.mantissa), *a.shift);
    }
    std::vector<ValueId> operands;
    operands.reserve(value.operands.size());
    for (const ValueId id : value.operands) operands.push_back(Plain(copies_[id]));
    return w_.Push(value.op, std::move(operands), value.attribute);
  }

  WideValue Shifted(const ir::Value& value) {
    if (value.op == Op::kRealConstant) {
      const double constant = std::get<double>(value.attribute);
      return {w_.Real(std::copysign(1, constant)), w_.Real(std::log(std::abs(constant)))};
    }
    std::vector<WideValue> of;
    std::vector<ValueId> mantissas, shifts;
    for (const ValueId id : value.operands) {
      mantissas.push_back(of.emplace_back(copies_[id]).mantissa);
      if (of.back().shift) shifts.push_back(*of.back().shift);
    }
    const auto same = [&] { return w_.Push(value.op, mantissas, value.attribute); };
    switch (value.op) {
      case Op::kExp:
        return {w_.Real(1), Plain(of[0])};
      case Op::kExpm1: {
        const ValueId a = Plain(of[0]), large = Call(Op::kGreater, a, w_.Real(kWhereOneIsLost));
        return {Where(large, w_.Real(1), Call(Op::kExpm1, a)), Where(large, a, w_.Real(0))};
      }
      case Op::kPow: {
        const ValueId exponent = Plain(of[1]);
        return Power(of[0], exponent, Call(Op::kPow, mantissas[0], exponent));
      }
      case Op::kIntegerPower:
        return Power(of[0], w_.Real(std::get<ir::Exponent>(value.attribute).value), same());
      case Op::kAdd:
      case Op::kSub:
        return Sum(value.op, of);
      case Op::kMul:
        return {same(), w_.Push(Op::kAdd, shifts)};
      case Op::kDiv: {
        const ValueId above = ShiftOf(of[0]), below = ShiftOf(of[1]);
        return {same(), Call(Op::kSub, above, below)};
      }
      case Op::kWhere: {
        const ValueId first = ShiftOf(of[1]), second = ShiftOf(of[2]);
        return {same(), Where(mantissas[0], first, second)};
      }
      case Op::kNormSqr:
      case Op::kSqrt: {
        const ValueId power = w_.Real(value.op == Op::kSqrt ? 0.5 : 2);
        return {same(), Call(Op::kMul, power, shifts[0])};
      }
      default:
        return {same(), shifts[0]};
    }
  }

  // `of_mantissa` is the power of the base's mantissa, which serves unless that is positive.
  WideValue Power(WideValue base, ValueId exponent, ValueId of_mantissa) {
    const ValueId positive = Call(Op::kGreater, base.mantissa, w_.Real(0));
    const ValueId logarithm = LogMagnitude(w_, base), shift = ShiftOf(base);
    return {Where(positive, w_.Real(1), of_mantissa),
            Call(Op::kMul, exponent, Where(positive, logarithm, shift))};
  }

  // Any shift near that of the largest term will do. A floor has no derivative to cancel.
  WideValue Sum(Op op, std::span<const WideValue> terms) {
    const ValueId least = w_.Real(kLeastShift);
    ValueId largest = least, furthest = least;
    for (const WideValue& term : terms) {
      largest = Call(Op::kMax, largest, LogMagnitude(w_, term));
      furthest = Call(Op::kMax, furthest, ShiftOf(term));
    }
    // Terms that are all exactly 0 may still have derivatives.
    largest = Where(Call(Op::kEqual, largest, least), furthest, largest);
    const ValueId shift = Call(Op::kFloor, largest), most = w_.Real(kMostExponent);
    std::vector<ValueId> scaled;
    for (const WideValue& term : terms) {
      const ValueId exponent = Call(Op::kMin, Call(Op::kSub, ShiftOf(term), shift), most);
      scaled.push_back(Plain({term.mantissa, exponent}));
    }
    return {w_.Push(op, std::move(scaled)), shift};
  }

  KernelWriter& w_;
  const ir::Kernel& kernel_;
  std::vector<WideValue> copies_;
};

}  // namespace

std::vector<bool> FindShifts(const ir::Kernel& kernel, const std::vector<bool>& parameters) {
  std::vector<bool> shifted;
  shifted.reserve(kernel.values().size());
  const auto has_shift = [&](ValueId id) -> bool { return shifted[id]; };
  for (const ir::Value& value : kernel.values()) {
    const bool passed = PassesShift(value.op) && std::ranges::any_of(value.operands, has_shift);
    shifted.push_back(value.op == Op::kParameter
                          ? parameters[value.index()]
                          : value.kind.is_real() && (passed || MakesShift(value)));
  }
  return shifted;
}

WideValue CopyWide(KernelWriter& writer, const ir::Kernel& kernel,
                   std::span<const WideValue> parameters) {
  return Widener(writer, kernel).Copy(parameters);
}

ValueId LogMagnitude(KernelWriter& writer, WideValue value) {
  const ValueId own = writer.Push(Op::kLog, {writer.Push(Op::kAbs, {value.mantissa})});
  return value.shift ? writer.Push(Op::kAdd, {own, *value.shift}) : own;
}

}  // namespace gradwire::fit
