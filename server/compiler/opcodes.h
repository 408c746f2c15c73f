// The operations of the scalar form, and the one table that says what each is.
//
// A function of the C library needs only a row here and a derivative in adjoint_rules.cc: the
// passes, the host and both emitters take the rest from the row. A compound needs a row, a
// derivative, and a formula in expand.cc.

#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "gradwire/ir/operations.h"

namespace gradwire::compiler {

// Every value but a tuple is one 8-byte word, as in a Plane.
enum class Type : uint8_t { kReal, kInt, kBool, kTuple };

// clang-format off
enum class Opcode : uint8_t {
  // Leaves. The literal is a constant's bits, or an index. The last four belong to a plan.
  kConstant, kColumn, kWeight, kFree, kFixed, kProduct, kStored, kUniform, kTotal,
  kUniformTable,  // What a loop has of a kTable. The literal is a TableSlice of the uniforms.

  kNeg, kAdd, kSub, kMul, kDiv, kMulAdd, kAbs, kCopySign, kSqrt, kFloor,
  kExp, kLog, kSin, kCos, kTan, kSinh, kCosh, kTanh, kAtan, kAsin, kAcos, kLog1p, kExpm1, kErf,
  kErfc, kLgamma, kPow, kAtan2,

  kEqual, kLess, kLessEqual, kIntEqual, kIntLess, kAnd, kOr, kNot, kSelect,
  kIntAdd, kIntSub, kIntMul, kBitAnd, kBitOr, kBitXor, kShiftLeft, kShiftRight, kCountOnes,
  kReverseBits, kLeadingZeros, kTrailingZeros, kToReal, kToInt,
  kLookup,  // In a table of constants. The literal is a TableSlice of the kernel's tables.
  kTable,   // A tuple of its operands, which read no event. Only a kEntry reads it.
  kEntry,   // Of a table, at an int that reads the event. NaN outside. The literal is the size.
  kSum,     // Of its operand, over all events. The literal only keeps it apart from older ones.
  // A tuple whose element k is the sum of the second operand over the events whose first is k. The
  // literal is a TableSlice, which in a plan is among the bins.
  kScatter,
  kResult,  // The real in a tuple at the literal.
  kHold,    // Its operand, marked as holds.h says. None is left in a plan.
  // A tuple: a square Block times the operands. Here and in kProduct, the literal is a place among
  // the words of the plan's blocks. For a block that the loop fills, it is kAmongTotals and a place.
  kGramTimes,

  kComplexReciprocal, kComplexDivide, kComplexAbs, kComplexSqrt, kComplexLog, kComplexTanh,
  kComplexPow,
  kFaddeeva,              // The literal is the order of the derivative.
  kSolve, kSolveAdjoint,  // Of the matrix and then the vector. The literal is the size.

  kFactor, kSubstitute, kSubstituteAdjoint,  // The literal is the size.
};
// clang-format on

enum OpcodeFlag : uint8_t {
  kIsLeaf = 1,
  kAdditive = 2,
  kCommutes = 4,
  kFolds = 8,  // Its result is a function of its operands' words, which Fold computes.
  // It takes and gives complex numbers as pairs of reals. It stays whole until it has been
  // differentiated, since its derivatives are shorter and safer than those of its insides.
  kCompound = 16,
  // It is a loop of lu.h, which turns its operands into its results in one work array, in place.
  kRoutine = 32,
};

// What an operation takes. One on a matrix takes more, as the passes count from its size.
struct OpcodeCost {
  int additions;    // To compute it, as against reading a stored column.
  double in_loop;   // Nanoseconds an event.
  double on_host;   // Nanoseconds a point.
  int compilation;  // For NVRTC, where an addition takes 1.
};

inline constexpr int kAnyArity = -1;

struct OpcodeInfo {
  Opcode opcode;
  const char* name;
  int arity;
  Type type;  // A leaf or a select may have another.
  unsigned flags;
  OpcodeCost cost;
  // The IR's operation that is just this one, on operands that are not complex.
  std::optional<ir::Op> source;
  // A maths function of the same name in the C library, in SLEEF and in CUDA. Null for all else.
  double (*function)(double, double) = nullptr;
};

// In the order of the enum.
extern const std::span<const OpcodeInfo> kOpcodes;

inline const OpcodeInfo& Info(Opcode opcode) { return kOpcodes[static_cast<size_t>(opcode)]; }
inline const char* Name(Opcode opcode) { return Info(opcode).name; }
inline bool Has(Opcode opcode, OpcodeFlag flag) { return (Info(opcode).flags & flag) != 0; }
inline bool IsLeaf(Opcode opcode) { return Has(opcode, kIsLeaf); }
inline bool IsAdditive(Opcode opcode) { return Has(opcode, kAdditive); }
inline bool IsCompound(Opcode opcode) { return Has(opcode, kCompound); }
inline bool IsRoutine(Opcode opcode) { return Has(opcode, kRoutine); }
inline bool IsLibraryCall(Opcode opcode) { return Info(opcode).function != nullptr; }

std::vector<Opcode> LibraryCalls();

// The opcode whose `source` is `op`, and which gives `type`. There must be one.
Opcode Counterpart(ir::Op op, Type type);

}  // namespace gradwire::compiler
