#include "server/compiler/scalarise.h"

#include <algorithm>
#include <cstdlib>
#include <optional>
#include <utility>

#include "server/compiler/complex_math.h"
#include "server/compiler/exactness.h"

namespace gradwire::compiler {
namespace {

using ir::KindRule;
using ir::Op;

Type TypeOf(ir::Kind kind) {
  return kind.is_int() ? Type::kInt : kind.is_bool() ? Type::kBool : Type::kReal;
}

// By squaring, from the lowest bit up. `exponent` is positive.
template <typename Number, typename Multiply>
Number Power(Number base, int64_t exponent, Multiply multiply) {
  for (; exponent % 2 == 0; exponent /= 2) base = multiply(base, base);
  Number product = base;
  while ((exponent /= 2) > 0) {
    base = multiply(base, base);
    if (exponent % 2 == 1) product = multiply(product, base);
  }
  return product;
}

class Scalariser {
 public:
  Scalariser(const ir::Kernel& kernel, Simplifier& graph) : kernel_(kernel), g_(graph), c_(graph) {
    size_t plane = 0;
    for (const ir::Input& input : kernel.inputs()) {
      first_planes_.push_back(std::exchange(plane, plane + input.kind.parts()));
    }
  }

  Scalarised Run() && {
    const std::vector<bool> exact = FindExactValues(kernel_);
    for (const ir::Value& value : kernel_.values()) {
      g_.set_care(exact[parts_.size()] ? Care::kExact : Care::kRelaxed);
      parts_.push_back(Convert(value));
    }
    g_.set_care(Care::kRelaxed);
    for (const ir::Output& output : kernel_.outputs()) {
      result_.outputs.insert(result_.outputs.end(), parts_[output.value].begin(),
                             parts_[output.value].end());
    }
    for (const ir::ValueId id : kernel_.given_derivatives()) {
      result_.given_derivatives.push_back(parts_[id][0]);
    }
    return std::move(result_);
  }

 private:
  using Parts = Operands;

  const Parts& Operand(const ir::Value& value, size_t k) const { return parts_[value.operands[k]]; }
  ir::Kind OperandKind(const ir::Value& value) const { return kernel_.KindOf(value.operands[0]); }

  // Element `k` of a tensor. A number stands for every element.
  Pair Element(const Parts& parts, size_t k = 0) {
    if (parts.size() == 1) return c_.Widen(parts[0]);
    return {parts[2 * k % parts.size()], parts[2 * k % parts.size() + 1]};
  }

  template <typename Function>
  static Parts Tabulate(size_t elements, Function element) {
    Parts parts;
    for (size_t k = 0; k < elements; ++k) {
      const Pair z = element(k);
      parts.insert(parts.end(), {z.re, z.im});
    }
    return parts;
  }

  Parts Convert(const ir::Value& value) {
    switch (ir::Info(value.op).rule) {
      case KindRule::kLeaf:
        return Leaf(value);
      case KindRule::kNumberToReal:
        return {Projection(value.op, Operand(value, 0))};
      case KindRule::kRealsToComplex:
        return {Operand(value, 0)[0], Operand(value, 1)[0]};
      case KindRule::kEquality:
        return {value.op == Op::kEqual ? Equal(value) : g_.Not(Equal(value))};
      case KindRule::kOrder:
        return {Order(value)};
      case KindRule::kWhere:
        return Where(value);
      case KindRule::kPick:
        return Pick(value);
      case KindRule::kLinearAlgebra:
        return LinearAlgebra(value);
      default:
        break;
    }
    if (value.op == Op::kAdd || value.op == Op::kSub || value.op == Op::kMul ||
        value.op == Op::kDiv) {
      return Arithmetic(value);
    }
    if (value.kind.parts() == 1) return {ScalarFunction(value)};
    return Tabulate(value.kind.elements(), [&](size_t k) {
      return ComplexFunction(value, Element(Operand(value, 0), k));
    });
  }

  Parts Leaf(const ir::Value& value) {
    switch (value.op) {
      case Op::kInput: {
        Parts parts;
        for (size_t k = 0; k < value.kind.parts(); ++k) {
          parts.push_back(
              g_.Leaf(Opcode::kColumn, TypeOf(value.kind), first_planes_[value.index()] + k));
        }
        return parts;
      }
      case Op::kParameter: {
        const ir::Parameter& parameter = kernel_.parameters()[value.index()];
        return {g_.Leaf(parameter.fixed ? Opcode::kFixed : Opcode::kFree, Type::kReal,
                        parameter.position)};
      }
      case Op::kRealConstant:
        return {g_.Real(std::get<double>(value.attribute))};
      case Op::kComplexConstant: {
        const auto z = std::get<std::complex<double>>(value.attribute);
        return {g_.Real(z.real()), g_.Real(z.imag())};
      }
      case Op::kIntConstant:
        return {g_.Int(std::get<int64_t>(value.attribute))};
      default:
        return {g_.Bool(std::get<bool>(value.attribute))};
    }
  }

  Parts Arithmetic(const ir::Value& value) {
    Parts result = Operand(value, 0);
    for (size_t k = 1; k < value.operands.size(); ++k) {
      const Parts& next = Operand(value, k);
      if (result.size() == 1 && next.size() == 1) {
        result = {g_.Make(Counterpart(value.op, TypeOf(value.kind)), {result[0], next[0]})};
        continue;
      }
      const auto combine = value.op == Op::kAdd   ? &ComplexMath::Add
                           : value.op == Op::kSub ? &ComplexMath::Sub
                           : value.op == Op::kMul ? &ComplexMath::Mul
                                                  : &ComplexMath::Div;
      result = Tabulate(std::max(result.size(), next.size()) / 2, [&](size_t i) {
        return (c_.*combine)(Element(result, i), Element(next, i));
      });
    }
    return result;
  }

  NodeId ScalarFunction(const ir::Value& value) {
    const NodeId a = Operand(value, 0)[0];
    const NodeId b = parts_[value.operands.back()][0];
    switch (value.op) {
      case Op::kConj:
        return a;
      case Op::kIntegerPower:
        return RealPower(a, std::get<ir::Exponent>(value.attribute).value);
      case Op::kMin:
      case Op::kMax: {
        const NodeId first =
            g_.Make(Opcode::kLessEqual, value.op == Op::kMin ? Parts{a, b} : Parts{b, a});
        return g_.Select(g_.Or(first, g_.Not(g_.Make(Opcode::kEqual, {a, a}))), a, b);
      }
      case Op::kLookup: {
        const auto& table = std::get<ir::Table>(value.attribute);
        const TableSlice slice{static_cast<uint32_t>(result_.tables.size()),
                               static_cast<uint32_t>(table.size())};
        result_.tables.insert(result_.tables.end(), table.begin(), table.end());
        return g_.Make(Opcode::kLookup, {a}, slice.literal());
      }
      case Op::kErfcx:
        return c_.Compound(Opcode::kFaddeeva, {{g_.Real(0), a}}).re;
      case Op::kBitNot:
        return g_.Make(Opcode::kBitXor, {a, g_.Int(-1)});
      case Op::kFindFirstSet: {
        const NodeId place =
            g_.Make(Opcode::kIntAdd, {g_.Call(Opcode::kTrailingZeros, a), g_.Int(1)});
        return g_.Select(g_.Make(Opcode::kIntEqual, {a, g_.Int(0)}), a, place);
      }
      default:
        break;
    }
    if (value.op == Op::kNeg && value.kind.is_int())
      return g_.Make(Opcode::kIntSub, {g_.Int(0), a});
    if (OperandKind(value).is_bool() && !value.kind.is_bool()) {
      return value.kind.is_int() ? g_.Select(a, g_.Int(1), g_.Int(0))
                                 : g_.Select(a, g_.Real(1), g_.Real(0));
    }
    return g_.Make(Counterpart(value.op, TypeOf(value.kind)),
                   value.operands.size() == 1 ? Parts{a} : Parts{a, b});
  }

  NodeId RealPower(NodeId x, int64_t exponent) {
    if (exponent == 0) return g_.Real(1);
    // Each factor adds a rounding, so a high power is left to pow to stay within 4 ulp.
    if (exponent > 5 || exponent < -4) return g_.Make(Opcode::kPow, {x, g_.Real(exponent)});
    const NodeId power =
        Power(x, std::abs(exponent), [&](NodeId a, NodeId b) { return g_.Mul(a, b); });
    return exponent > 0 ? power : g_.Div(g_.Real(1), power);
  }

  Pair ComplexFunction(const ir::Value& value, Pair z) {
    // sin, cos and tan are their hyperbolic twins, turned by a quarter.
    const Pair turned{g_.Neg(z.im), z.re};
    const auto back = [&](Pair w) { return Pair{w.im, g_.Neg(w.re)}; };
    switch (value.op) {
      case Op::kNeg:
        return c_.Neg(z);
      case Op::kConj:
        return c_.Conj(z);
      case Op::kIntegerPower: {
        const int64_t exponent = std::get<ir::Exponent>(value.attribute).value;
        if (exponent == 0) return c_.Constant(1);
        const Pair power =
            Power(z, std::abs(exponent), [&](Pair a, Pair b) { return c_.Mul(a, b); });
        return exponent > 0 ? power : c_.Div(c_.Constant(1), power);
      }
      case Op::kPow:
        return c_.Compound(Opcode::kComplexPow, {z, Element(Operand(value, 1))});
      case Op::kSqrt:
        return c_.Compound(Opcode::kComplexSqrt, {z});
      case Op::kLog:
        return c_.Compound(Opcode::kComplexLog, {z});
      case Op::kExp:
        return c_.Exp(z);
      case Op::kFaddeeva:
        return c_.Compound(Opcode::kFaddeeva, {z});
      case Op::kSinh:
        return Hyperbolic(Opcode::kSinh, Opcode::kCosh, z);
      case Op::kCosh:
        return Hyperbolic(Opcode::kCosh, Opcode::kSinh, z);
      case Op::kTanh:
        return c_.Compound(Opcode::kComplexTanh, {z});
      case Op::kSin:
        return back(Hyperbolic(Opcode::kSinh, Opcode::kCosh, turned));
      case Op::kCos:
        return Hyperbolic(Opcode::kCosh, Opcode::kSinh, turned);
      default:
        return back(c_.Compound(Opcode::kComplexTanh, {turned}));
    }
  }

  Pair Hyperbolic(Opcode function, Opcode partner, Pair z) {
    return {g_.Mul(g_.Call(function, z.re), g_.Call(Opcode::kCos, z.im)),
            g_.Mul(g_.Call(partner, z.re), g_.Call(Opcode::kSin, z.im))};
  }

  NodeId Projection(Op op, const Parts& number) {
    const Pair z = Element(number);
    const bool real = number.size() == 1;
    switch (op) {
      case Op::kReal:
        return z.re;
      case Op::kImag:
        return z.im;
      case Op::kNormSqr:
        return c_.NormSqr(z);
      case Op::kAbs:
        return real ? g_.Call(Opcode::kAbs, z.re)
                    : g_.Result(g_.Make(Opcode::kComplexAbs, number), 0);
      default:
        return g_.Make(Opcode::kAtan2, {z.im, z.re});
    }
  }

  NodeId Equal(const ir::Value& value) {
    const Parts& a = Operand(value, 0);
    const Parts& b = Operand(value, 1);
    if (OperandKind(value).is_int()) return g_.Make(Opcode::kIntEqual, {a[0], b[0]});
    if (OperandKind(value).is_bool()) return g_.Select(a[0], b[0], g_.Not(b[0]));
    return g_.And(g_.Make(Opcode::kEqual, {a[0], b[0]}),
                  g_.Make(Opcode::kEqual, {Element(a).im, Element(b).im}));
  }

  NodeId Order(const ir::Value& value) {
    NodeId a = Operand(value, 0)[0];
    NodeId b = Operand(value, 1)[0];
    if (value.op == Op::kGreater || value.op == Op::kGreaterEqual) std::swap(a, b);
    const bool strict = value.op == Op::kLess || value.op == Op::kGreater;
    if (OperandKind(value).is_real())
      return g_.Make(strict ? Opcode::kLess : Opcode::kLessEqual, {a, b});
    return strict ? g_.Make(Opcode::kIntLess, {a, b}) : g_.Not(g_.Make(Opcode::kIntLess, {b, a}));
  }

  Parts Where(const ir::Value& value) {
    const NodeId condition = Operand(value, 0)[0];
    const Parts& a = Operand(value, 1);
    const Parts& b = Operand(value, 2);
    if (value.kind.parts() == 1) return {g_.Select(condition, a[0], b[0])};
    return Tabulate(value.kind.elements(),
                    [&](size_t k) { return c_.Select(condition, Element(a, k), Element(b, k)); });
  }

  Parts Pick(const ir::Value& value) {
    Parts picked;
    for (size_t part = 0; part < value.kind.parts(); ++part) {
      Parts entries;
      for (size_t k = 1; k < value.operands.size(); ++k) {
        const Parts& entry = Operand(value, k);
        entries.push_back(part < entry.size() ? entry[part] : g_.Real(0));
      }
      const NodeId table = g_.Make(Opcode::kTable, entries);
      picked.push_back(g_.Make(Opcode::kEntry, {table, Operand(value, 0)[0]}, entries.size()));
    }
    return picked;
  }

  // The operands from `first` on, as the elements of a tensor.
  Parts Gather(const ir::Value& value, size_t first) {
    return Tabulate(value.operands.size() - first,
                    [&](size_t k) { return Element(Operand(value, first + k)); });
  }

  // The product of a rows x inner and an inner x columns matrix.
  Parts Product(const Parts& a, const Parts& b, size_t inner) {
    const size_t columns = b.size() / 2 / inner;
    return Tabulate(a.size() / 2 / inner * columns, [&](size_t cell) {
      std::optional<Pair> sum;
      for (size_t k = 0; k < inner; ++k) {
        const Pair term = c_.Mul(Element(a, cell / columns * inner + k),
                                 Element(b, k * columns + cell % columns));
        sum = sum ? c_.Add(*sum, term) : term;
      }
      return *sum;
    });
  }

  Parts LinearAlgebra(const ir::Value& value) {
    const Parts& first = Operand(value, 0);
    const ir::Kind kind = OperandKind(value);
    const auto one = [](Pair z) { return Parts{z.re, z.im}; };
    switch (value.op) {
      case Op::kVector:
      case Op::kMatrix:
        return Gather(value, 0);
      case Op::kComponent:
        return one(Element(first, value.index()));
      case Op::kElement: {
        const auto cell = std::get<ir::Cell>(value.attribute);
        return one(Element(first, cell.row * kind.columns + cell.column));
      }
      case Op::kSolve: {
        Parts system = first;
        system.insert(system.end(), Operand(value, 1).begin(), Operand(value, 1).end());
        return ToParts(
            c_.Results(g_.Make(Opcode::kSolve, std::move(system), kind.rows), kind.rows));
      }
      case Op::kSolveRow:
        return Product(first, Gather(value, 1), kind.rows);
      case Op::kSolveRowAdjoint:
        return one(c_.Mul(Element(Operand(value, 1)), c_.Conj(Element(first, value.index()))));
      default:
        return Product(first, Operand(value, 1), kind.is_matrix() ? kind.columns : kind.rows);
    }
  }

  const ir::Kernel& kernel_;
  Simplifier& g_;
  ComplexMath c_;
  std::vector<size_t> first_planes_;  // By slot.
  std::vector<Parts> parts_;          // By value.
  Scalarised result_;
};

}  // namespace

Scalarised Scalarise(const ir::Kernel& kernel, Simplifier& graph) {
  return Scalariser(kernel, graph).Run();
}

}  // namespace gradwire::compiler
