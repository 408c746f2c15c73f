#include "tests/fuzz/make_kernel.h"

#include <map>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "gradwire/ir/schema.h"

namespace gradwire::fuzz {
namespace {

using ir::Kind;
using ir::KindRule;
using ir::Op;
using ir::ValueId;

// Thrown when the kernel meets a limit.
struct Refused {};

template <typename T>
T Accepted(absl::StatusOr<T> result) {
  if (result.ok()) return *std::move(result);
  Require(absl::IsResourceExhausted(result.status()), "only a limit refuses a well-typed kernel",
          result.status().ToString());
  throw Refused();
}

// The operands of a call are listed in braces throughout, which fixes the order of their choices.
class Maker {
 public:
  Maker(Choices& choices, const ir::Limits& limits) : choices_(choices), builder_(limits) {}

  void Step() {
    if (choices_.OneIn(5)) {
      CombineLinearForms();
    } else if (choices_.OneIn(4)) {
      constexpr Op kCommon[] = {Op::kAdd, Op::kMul, Op::kSub, Op::kDiv, Op::kWhere, Op::kNormSqr};
      Apply(ir::Info(choices_.Among(kCommon)));
    } else {
      Apply(choices_.Among(ir::AllOperations()));
    }
  }

  ir::Kernel Finish() {
    if (choices_.OneIn(4)) {
      std::vector<ir::Output> outputs;
      do {
        outputs.push_back({absl::StrCat("out", kNameMark, outputs.size()), Any(AnyKind())});
      } while (choices_.OneIn(3));
      return Accepted(builder_.FinishCache(std::move(outputs)));
    }
    const ValueId root = Root();
    if (!choices_.OneIn(8)) return Accepted(builder_.FinishScalar(root));
    std::vector<ValueId> derivatives;
    while (derivatives.size() < free_count_) derivatives.push_back(Any(Kind::Real()));
    const auto component = choices_.OneIn(4) ? ir::Component::kImaginary : ir::Component::kReal;
    return Accepted(builder_.FinishGradient(root, std::move(derivatives), component));
  }

 private:
  ValueId Push(Op op, const std::vector<ValueId>& operands, ir::Attribute attribute = {}) {
    const ValueId id = Accepted(builder_.Push({op, operands, std::move(attribute)}));
    for (const ValueId operand : operands) read_[operand] = true;
    read_.push_back(false);
    return id;
  }

  // It gathers the numbers that nothing reads, or the passes would drop most of the kernel.
  ValueId Root() {
    std::vector<ValueId> terms = {Any(Number())};
    for (ValueId id = 0; id < read_.size(); ++id) {
      if (!read_[id] && builder_.KindOf(id).is_number()) terms.push_back(id);
    }
    const ValueId sum = choices_.OneIn(4) ? terms.back() : Push(Op::kAdd, terms);
    constexpr Op kToReal[] = {Op::kReal, Op::kNormSqr, Op::kConj};
    return Push(choices_.Among(kToReal), {sum});
  }

  // Past 6, a solve is no longer unrolled.
  uint32_t Side() { return choices_.OneIn(12) ? choices_.Between(4, 8) : choices_.Between(1, 3); }
  Kind Number() { return choices_.OneIn(2) ? Kind::Complex() : Kind::Real(); }
  Kind Matrix() { return {ir::BaseKind::kMatrix, Side(), Side()}; }
  Kind Tensor() { return choices_.OneIn(2) ? Matrix() : Kind::Vector(Side()); }
  Kind NumberOrTensor() { return choices_.OneIn(6) ? Tensor() : Number(); }
  Kind IntOrBool() { return choices_.OneIn(2) ? Kind::Bool() : Kind::Int(); }
  Kind AnyKind() { return choices_.OneIn(3) ? IntOrBool() : NumberOrTensor(); }

  // Most often one of the latest values of that kind, so that expressions grow deep.
  ValueId Any(Kind kind) {
    if (!choices_.OneIn(4)) {
      uint32_t skips = choices_.Below(choices_.OneIn(4) ? 16 : 2);
      for (ValueId id = read_.size(); id-- > 0;) {
        if (builder_.KindOf(id) == kind && skips-- == 0) return id;
      }
    }
    return Fresh(kind);
  }

  std::vector<ValueId> Several(uint64_t count, Kind kind) {
    std::vector<ValueId> values(count);
    for (ValueId& value : values) value = Any(kind);
    return values;
  }

  ValueId Fresh(Kind kind) {
    if (choices_.OneIn(2)) return Input(kind);
    if (kind.is_int()) return Push(Op::kIntConstant, {}, static_cast<int64_t>(choices_.Integer()));
    if (kind.is_bool()) return Push(Op::kBoolConstant, {}, choices_.OneIn(2));
    if (kind.is_number()) return Coefficient(kind);
    const std::vector<ValueId> elements = Several(kind.elements(), Number());
    return kind.is_vector() ? Push(Op::kVector, elements)
                            : Push(Op::kMatrix, elements, ir::Shape{kind.rows, kind.columns});
  }

  ValueId Input(Kind kind) {
    std::string name = absl::StrCat(ToString(kind), kNameMark, choices_.Below(6));
    if (kind.is_real() && choices_.OneIn(16)) name = ir::kWeightInput;
    if (kind.is_int() && choices_.OneIn(4)) name = ir::kRowInput;
    if (!slots_.contains(name)) slots_[name] = Accepted(builder_.DeclareInput(name, kind));
    return Push(Op::kInput, {}, slots_[name]);
  }

  ValueId Parameter() {
    const uint32_t number = choices_.Below(12);
    const std::string name = absl::StrCat("p", kNameMark, number);
    if (!slots_.contains(name)) {
      const bool fixed = number >= 10;
      slots_[name] = Accepted(builder_.DeclareParameter(name, fixed));
      free_count_ += fixed ? 0 : 1;
    }
    return Push(Op::kParameter, {}, slots_[name]);
  }

  // A number that reads no event.
  ValueId Coefficient(Kind kind) {
    if (!choices_.OneIn(3)) {
      return kind.is_real() ? Parameter() : Push(Op::kComplex, {Parameter(), Parameter()});
    }
    if (kind.is_real()) return Push(Op::kRealConstant, {}, choices_.Real());
    return Push(Op::kComplexConstant, {}, std::complex{choices_.Real(), choices_.Real()});
  }

  ValueId LinearForm() {
    const Kind kind = Number();
    std::vector<ValueId> terms(choices_.Between(1, 6));
    for (ValueId& term : terms) term = Push(Op::kMul, {Coefficient(kind), Input(kind)});
    return Push(Op::kAdd, terms);
  }

  // What factorising and collapsing look for, and what chance would seldom make.
  void CombineLinearForms() {
    const ValueId form = LinearForm();
    if (choices_.OneIn(2)) {
      Push(Op::kNormSqr, {form});
    } else if (choices_.OneIn(2)) {
      Push(Op::kMul, {form, choices_.OneIn(2) ? LinearForm() : Input(Number())});
    }
  }

  void Apply(const ir::OpInfo& info) {
    const uint32_t count =
        info.max_operands == ir::kAnyNumber ? choices_.Between(1, 4) : info.min_operands;
    const auto on = [&](Kind kind, ir::Attribute attribute = {}) {
      std::vector<ValueId> operands = Several(count, kind);
      const bool mixes = kind.is_complex() || kind.is_tensor();
      if (mixes && choices_.OneIn(4)) operands[choices_.Below(count)] = Any(Number());
      return Push(info.op, operands, std::move(attribute));
    };
    switch (info.rule) {
      case KindRule::kLeaf:
        Fresh(AnyKind());
        break;
      case KindRule::kArithmetic:
        on(choices_.OneIn(6) ? Kind::Int() : NumberOrTensor());
        break;
      case KindRule::kElementwise:
        on(NumberOrTensor());
        break;
      case KindRule::kNumbers:
      case KindRule::kNumberToComplex:
      case KindRule::kNumberToReal: {
        const ir::Attribute exponent = ir::Exponent{static_cast<int32_t>(choices_.Integer())};
        on(Number(), info.op == Op::kIntegerPower ? exponent : ir::Attribute());
        break;
      }
      case KindRule::kReals:
      case KindRule::kRealsToComplex:
        on(Kind::Real());
        break;
      case KindRule::kEquality:
        on(choices_.OneIn(2) ? IntOrBool() : Number());
        break;
      case KindRule::kOrder:
        on(choices_.OneIn(3) ? Kind::Int() : Kind::Real());
        break;
      case KindRule::kBools:
        on(Kind::Bool());
        break;
      case KindRule::kInts:
        on(Kind::Int());
        break;
      case KindRule::kWhere: {
        const Kind kind = AnyKind();
        Push(info.op, {Any(Kind::Bool()), Any(kind), Any(kind.is_number() ? Number() : kind)});
        break;
      }
      case KindRule::kToReal:
        on(IntOrBool());
        break;
      case KindRule::kToInt:
        on(choices_.OneIn(4) ? Kind::Bool() : Kind::Real());
        break;
      case KindRule::kLookup: {
        ir::Table table(choices_.Between(1, 5));
        for (double& entry : table) entry = choices_.Real();
        on(Kind::Int(), std::move(table));
        break;
      }
      case KindRule::kPick: {
        std::vector<ValueId> operands = {Any(Kind::Int())};
        while (operands.size() <= count) operands.push_back(Coefficient(Number()));
        Push(info.op, operands);
        break;
      }
      case KindRule::kLinearAlgebra:
        ApplyLinearAlgebra(info.op);
        break;
    }
  }

  void ApplyLinearAlgebra(Op op) {
    const Kind matrix = Matrix();
    const Kind vector = Kind::Vector(matrix.columns);
    const ir::Index index{choices_.Below(vector.rows)};
    const ir::Cell cell{choices_.Below(matrix.rows), index.value};
    switch (op) {
      case Op::kComponent:
        Push(op, {Any(vector)}, index);
        break;
      case Op::kElement:
        Push(op, {Any(matrix)}, cell);
        break;
      case Op::kMatmul:
        Push(Op::kElement,
             {Push(op, {Any(matrix), Any(Kind::Matrix(matrix.columns, matrix.columns))})}, cell);
        break;
      case Op::kMatvec:
        Push(Op::kComponent, {Push(op, {Any(matrix), Any(vector)})}, ir::Index{cell.row});
        break;
      case Op::kDot:
        Push(op, Several(2, vector));
        break;
      case Op::kSolve:
        Push(Op::kComponent, {Push(op, {Any(Kind::Matrix(vector.rows, vector.rows)), Any(vector)})},
             index);
        break;
      case Op::kSolveRow: {
        std::vector<ValueId> operands = Several(vector.rows, Number());
        operands.insert(operands.begin(), Any(vector));
        Push(op, operands);
        break;
      }
      case Op::kSolveRowAdjoint:
        Push(op, {Any(vector), Any(Number())}, index);
        break;
      default:
        Fresh(op == Op::kMatrix ? matrix : vector);
    }
  }

  Choices& choices_;
  ir::Builder builder_;
  std::vector<bool> read_;                  // By value.
  std::map<std::string, ir::Index> slots_;  // Of inputs and of parameters.
  size_t free_count_ = 0;
};

}  // namespace

std::optional<ir::Kernel> MakeKernel(Choices& choices, uint32_t most_steps,
                                     const ir::Limits& limits) {
  Maker maker(choices, limits);
  try {
    for (uint32_t steps = choices.Between(1, most_steps); steps > 0 && choices.more(); --steps) {
      maker.Step();
    }
    return maker.Finish();
  } catch (const Refused&) {
    return std::nullopt;
  }
}

}  // namespace gradwire::fuzz
