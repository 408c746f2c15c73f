#include "ir/kind_rules.h"

#include <algorithm>
#include <bit>
#include <cstdlib>

#include "gradwire/status_macros.h"

namespace gradwire::ir {
namespace {

using enum DiagnosticCode;

// A set of kinds that an operand may have.
struct Expected {
  const char* text;
  bool (*accepts)(Kind);
};

constexpr Expected kReal{"real", [](Kind k) { return k.is_real(); }};
constexpr Expected kInt{"int", [](Kind k) { return k.is_int(); }};
constexpr Expected kBool{"bool", [](Kind k) { return k.is_bool(); }};
constexpr Expected kVector{"a vector", [](Kind k) { return k.is_vector(); }};
constexpr Expected kMatrix{"a matrix", [](Kind k) { return k.is_matrix(); }};
constexpr Expected kNumber{"real or complex", [](Kind k) { return k.is_number(); }};
constexpr Expected kIntOrBool{"int or bool", [](Kind k) { return k.is_int() || k.is_bool(); }};
constexpr Expected kRealOrBool{"real or bool", [](Kind k) { return k.is_real() || k.is_bool(); }};
constexpr Expected kNumberOrTensor{"real, complex, a vector or a matrix",
                                   [](Kind k) { return k.is_number() || k.is_tensor(); }};

std::string Dimensions(Kind matrix) { return absl::StrCat(matrix.rows, "x", matrix.columns); }

absl::Status CheckIndex(uint32_t index, size_t size, const char* what) {
  if (index < size) return absl::OkStatus();
  return Fault(kIndexOutOfBounds, "index ", index, " is outside the ", size, " ", what);
}

class Inference {
 public:
  Inference(const Kernel& kernel, const Instruction& instruction)
      : kernel_(kernel), instruction_(instruction), count_(instruction.operands.size()) {}

  absl::StatusOr<Kind> Run() const {
    switch (Info(instruction_.op).rule) {
      case KindRule::kLeaf:
        return Leaf();
      case KindRule::kArithmetic:
        return At(0).is_int() ? All(kInt, Kind::Int()) : Join(kNumberOrTensor);
      case KindRule::kElementwise:
        return Join(kNumberOrTensor);
      case KindRule::kNumbers:
        return Join(kNumber);
      case KindRule::kNumberToReal:
        return All(kNumber, Kind::Real());
      case KindRule::kNumberToComplex:
        return All(kNumber, Kind::Complex());
      case KindRule::kReals:
        return All(kReal, Kind::Real());
      case KindRule::kRealsToComplex:
        return All(kReal, Kind::Complex());
      case KindRule::kEquality:
        return All(At(0).is_int() ? kInt : At(0).is_bool() ? kBool : kNumber, Kind::Bool());
      case KindRule::kOrder:
        return All(At(0).is_int() ? kInt : kReal, Kind::Bool());
      case KindRule::kBools:
        return All(kBool, Kind::Bool());
      case KindRule::kInts:
        return All(kInt, Kind::Int());
      case KindRule::kWhere:
        return Where();
      case KindRule::kToReal:
        return All(kIntOrBool, Kind::Real());
      case KindRule::kToInt:
        return All(kRealOrBool, Kind::Int());
      case KindRule::kLookup:
        if (Literal<Table>().empty()) return Fault(kBadShape, "the table is empty");
        return All(kInt, Kind::Real());
      case KindRule::kPick:
        return Pick();
      case KindRule::kLinearAlgebra:
        return LinearAlgebra();
    }
    std::abort();
  }

 private:
  Kind At(size_t operand) const { return kernel_.KindOf(instruction_.operands[operand]); }

  template <typename T>
  const T& Literal() const {
    return std::get<T>(instruction_.attribute);
  }

  absl::Status Expect(size_t operand, Expected expected) const {
    if (expected.accepts(At(operand))) return absl::OkStatus();
    return Fault(kKindMismatch, "operand ", operand, " (%", instruction_.operands[operand],
                 ") must be ", expected.text, " but is ", ToString(At(operand)));
  }

  absl::StatusOr<Kind> All(Expected expected, Kind result, size_t from = 0) const {
    for (size_t k = from; k < count_; ++k) GW_RETURN_IF_ERROR(Expect(k, expected));
    return result;
  }

  // The widest of the operands' kinds: real, then complex, then their one tensor shape.
  absl::StatusOr<Kind> Join(Expected expected) const {
    Kind joined = Kind::Real();
    for (size_t k = 0; k < count_; ++k) {
      GW_RETURN_IF_ERROR(Expect(k, expected));
      if (joined.is_tensor() && At(k).is_tensor() && joined != At(k)) {
        return Fault(kBadShape, "operand ", k, " is ", ToString(At(k)), " but an earlier one is ",
                     ToString(joined));
      }
      if (joined.is_real() || At(k).is_tensor()) joined = At(k);
    }
    return joined;
  }

  absl::StatusOr<Kind> Leaf() const {
    switch (instruction_.op) {
      case Op::kInput:
        GW_RETURN_IF_ERROR(CheckIndex(Literal<Index>().value, kernel_.inputs().size(), "inputs"));
        return kernel_.inputs()[Literal<Index>().value].kind;
      case Op::kParameter:
        GW_RETURN_IF_ERROR(
            CheckIndex(Literal<Index>().value, kernel_.parameters().size(), "parameters"));
        return Kind::Real();
      case Op::kComplexConstant:
        return Kind::Complex();
      case Op::kIntConstant:
        return Kind::Int();
      case Op::kBoolConstant:
        return Kind::Bool();
      default:
        return Kind::Real();
    }
  }

  absl::StatusOr<Kind> Where() const {
    GW_RETURN_IF_ERROR(Expect(0, kBool));
    if (At(1) == At(2)) return At(1);
    if (At(1).is_number() && At(2).is_number()) return Kind::Complex();
    return Fault(At(1).base == At(2).base ? kBadShape : kKindMismatch, "one branch is ",
                 ToString(At(1)), " but the other is ", ToString(At(2)));
  }

  absl::StatusOr<Kind> Pick() const {
    GW_RETURN_IF_ERROR(Expect(0, kInt));
    Kind joined = Kind::Real();
    for (size_t k = 1; k < count_; ++k) {
      GW_RETURN_IF_ERROR(Expect(k, kNumber));
      if (kernel_.values()[instruction_.operands[k]].value_class == ValueClass::kEvent) {
        return Fault(kKindMismatch, "operand ", k, " (%", instruction_.operands[k],
                     ") reads an input, which an entry must not");
      }
      if (At(k).is_complex()) joined = At(k);
    }
    return joined;
  }

  absl::StatusOr<Kind> LinearAlgebra() const {
    switch (instruction_.op) {
      case Op::kVector:
        return All(kNumber, Kind::Vector(count_));
      case Op::kMatrix: {
        const Kind kind = Kind::Matrix(Literal<Shape>().rows, Literal<Shape>().columns);
        if (kind.elements() == count_) return All(kNumber, kind);
        return Fault(kBadShape, "a ", Dimensions(kind), " matrix needs ", kind.elements(),
                     " elements but has ", count_);
      }
      case Op::kComponent:
      case Op::kSolveRowAdjoint:
        GW_RETURN_IF_ERROR(Expect(0, kVector));
        GW_RETURN_IF_ERROR(CheckIndex(Literal<Index>().value, At(0).rows, "vector components"));
        return All(kNumber, Kind::Complex(), 1);
      case Op::kElement:
        GW_RETURN_IF_ERROR(Expect(0, kMatrix));
        GW_RETURN_IF_ERROR(CheckIndex(Literal<Cell>().row, At(0).rows, "matrix rows"));
        GW_RETURN_IF_ERROR(CheckIndex(Literal<Cell>().column, At(0).columns, "matrix columns"));
        return Kind::Complex();
      case Op::kMatmul:
        GW_RETURN_IF_ERROR(All(kMatrix, {}).status());
        if (At(0).columns == At(1).rows) return Kind::Matrix(At(0).rows, At(1).columns);
        return Fault(kBadShape, "a ", Dimensions(At(0)), " matrix cannot multiply a ",
                     Dimensions(At(1)), " matrix");
      case Op::kDot:
        GW_RETURN_IF_ERROR(All(kVector, {}).status());
        if (At(0) == At(1)) return Kind::Complex();
        return Fault(kBadShape, "the vectors have ", At(0).rows, " and ", At(1).rows, " elements");
      case Op::kSolveRow:
        GW_RETURN_IF_ERROR(Expect(0, kVector));
        if (At(0).rows == count_ - 1) return All(kNumber, Kind::Complex(), 1);
        return Fault(kBadShape, "the row has ", At(0).rows, " elements but the right side has ",
                     count_ - 1);
      default:
        return MatrixAndVector();
    }
  }

  absl::StatusOr<Kind> MatrixAndVector() const {
    GW_RETURN_IF_ERROR(Expect(0, kMatrix));
    GW_RETURN_IF_ERROR(Expect(1, kVector));
    if (instruction_.op == Op::kSolve && At(0).rows != At(0).columns) {
      return Fault(kBadShape, "the matrix must be square but is ", Dimensions(At(0)));
    }
    if (At(0).columns == At(1).rows) return Kind::Vector(At(0).rows);
    return Fault(kBadShape, "the matrix is ", Dimensions(At(0)), " but the vector has ", At(1).rows,
                 " elements");
  }

  const Kernel& kernel_;
  const Instruction& instruction_;
  const size_t count_;
};

}  // namespace

absl::StatusOr<Kind> InferKind(const Kernel& kernel, const Instruction& instruction) {
  return Inference(kernel, instruction).Run();
}

uint64_t ExpandedOperations(const Kernel& kernel, const Instruction& instruction, Kind kind) {
  if (instruction.operands.empty()) return kind.parts();
  constexpr uint64_t kMultiplyAdd = 8;  // Of complex numbers.
  const Kind first = kernel.KindOf(instruction.operands[0]);
  const uint64_t joins = std::max<uint64_t>(instruction.operands.size() - 1, 1);
  const uint64_t multiply = kind.parts() == 1 ? 1 : 6;
  switch (instruction.op) {
    case Op::kAdd:
      return joins * kind.parts();
    case Op::kMul:
      return joins * kind.elements() * multiply;
    case Op::kDiv:
      return 2 * kind.elements() * multiply;
    case Op::kIntegerPower: {
      const int64_t exponent = std::get<Exponent>(instruction.attribute).value;
      return 2 * multiply * std::bit_width(static_cast<uint64_t>(std::abs(exponent)) + 1);
    }
    case Op::kMatmul:
    case Op::kMatvec:
      return kMultiplyAdd * kind.elements() * first.columns;
    case Op::kDot:
    case Op::kSolveRow:
      return kMultiplyAdd * first.rows;
    case Op::kSolve:  // Small ones are unrolled. Large ones are loops, and grow only with the
                      // matrix.
      return 2 * kMultiplyAdd * first.elements() * (2 + (first.rows <= 6 ? first.rows : 0));
    case Op::kLookup:
      return 32 + std::get<Table>(instruction.attribute).size();
    case Op::kPick:
      return (32 + joins) * kind.parts();
    case Op::kErfcx:
      return 100;
    case Op::kFaddeeva:
      return 200;
    case Op::kLgamma:  // Its derivative is a series.
      return 64;
    default:
      const bool complex = kind.is_complex() || first.is_complex();
      return complex && Info(instruction.op).Has(kTranscendental) ? 40 : kind.parts();
  }
}

}  // namespace gradwire::ir
