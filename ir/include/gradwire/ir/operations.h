// The operation table, which the validator, the listing and the compiler all read.

#pragma once

#include <cstdint>
#include <limits>
#include <span>

namespace gradwire::ir {

// The numbers are those of the wire; kernel.proto says what each one computes.
// clang-format off
enum class Op : int {
  kInput = 1, kParameter, kRealConstant, kComplexConstant, kIntConstant, kBoolConstant,
  kNeg = 20, kAdd, kSub, kMul, kDiv, kIntegerPower, kPow,
  kComplex = 40, kReal, kImag, kConj, kNormSqr, kAbs, kArg,
  kSqrt = 60, kExp, kLog, kSin, kCos, kTan, kSinh, kCosh, kTanh, kFaddeeva,
  kAtan2 = 80, kAtan, kAsin, kAcos, kLog1p, kExpm1, kErf, kErfc, kLgamma, kFloor, kMin, kMax,
  kErfcx,
  kVector = 110, kMatrix, kComponent, kElement, kMatmul, kMatvec, kDot, kSolve, kSolveRow,
  kSolveRowAdjoint,
  kEqual = 140, kNotEqual, kLess, kLessEqual, kGreater, kGreaterEqual, kLogicalAnd, kLogicalOr,
  kLogicalNot, kWhere,
  kToReal = 160, kToInt, kLookup, kPick,
  kBitAnd = 180, kBitOr, kBitXor, kBitNot, kShiftLeft, kShiftRight, kCountOnes, kReverseBits,
  kLeadingZeros, kTrailingZeros, kFindFirstSet,
};
// clang-format on

// How an operation's kind follows from its operands'.
enum class KindRule {
  kLeaf,          // From the declaration or the constant.
  kArithmetic,    // All ints, or as kElementwise.
  kElementwise,   // Numbers, and tensors of one shape.
  kNumbers,       // Numbers; complex if any is.
  kNumberToReal,  // A number.
  kNumberToComplex,
  kReals,
  kRealsToComplex,
  kEquality,  // Two numbers, ints or bools.
  kOrder,     // Two reals or ints.
  kBools,
  kInts,
  kWhere,
  kToReal,
  kToInt,
  kLookup,
  kPick,
  kLinearAlgebra,  // Each has a shape rule of its own.
};

// The literal argument that an operation takes, in the order of Attribute's alternatives.
enum class AttributeType {
  kNone,
  kIndex,
  kExponent,
  kReal,
  kComplex,
  kInt,
  kBool,
  kShape,
  kCell,
  kTable,
};

enum OpFlag : unsigned {
  // The result depends on the operands and the attribute alone.
  kPure = 1,
  // Two operands can be swapped without changing a bit of the result.
  kCommutative = 2,
  // The result jumps, so one rounding in an operand can change it outright.
  kDiscontinuous = 4,
  // Given a complex operand, the sign of a zero imaginary part picks the result.
  kBranchCut = 8,
  // Given a complex operand, it expands to dozens of real operations.
  kTranscendental = 16,
};

inline constexpr uint32_t kAnyNumber = std::numeric_limits<uint32_t>::max();

struct OpInfo {
  Op op;
  const char* name;
  const char* symbol;  // For the listing. Null if it is written as a call.
  uint32_t min_operands;
  uint32_t max_operands;
  KindRule rule;
  unsigned flags;
  AttributeType attribute = AttributeType::kNone;

  bool Has(OpFlag flag) const { return (flags & flag) != 0; }
};

std::span<const OpInfo> AllOperations();

// Null if `op` is not in the table.
const OpInfo* FindOperation(Op op);

// `op` must be in the table, as every operation of a Kernel is.
const OpInfo& Info(Op op);

}  // namespace gradwire::ir
