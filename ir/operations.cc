#include "gradwire/ir/operations.h"

#include <algorithm>
#include <cassert>

namespace gradwire::ir {
namespace {

using A = AttributeType;
using R = KindRule;

constexpr unsigned kSwappable = kPure | kCommutative;
constexpr unsigned kFunction = kPure | kTranscendental;
constexpr unsigned kJump = kPure | kDiscontinuous;

// Sorted by number.
constexpr OpInfo kTable[] = {
    {Op::kInput, "input", nullptr, 0, 0, R::kLeaf, 0, A::kIndex},
    {Op::kParameter, "parameter", nullptr, 0, 0, R::kLeaf, 0, A::kIndex},
    {Op::kRealConstant, "real_constant", nullptr, 0, 0, R::kLeaf, kPure, A::kReal},
    {Op::kComplexConstant, "complex_constant", nullptr, 0, 0, R::kLeaf, kPure, A::kComplex},
    {Op::kIntConstant, "int_constant", nullptr, 0, 0, R::kLeaf, kPure, A::kInt},
    {Op::kBoolConstant, "bool_constant", nullptr, 0, 0, R::kLeaf, kPure, A::kBool},

    {Op::kNeg, "neg", "-", 1, 1, R::kArithmetic, kPure},
    {Op::kAdd, "add", "+", 1, kAnyNumber, R::kArithmetic, kSwappable},
    {Op::kSub, "sub", "-", 2, 2, R::kArithmetic, kPure},
    {Op::kMul, "mul", "*", 1, kAnyNumber, R::kArithmetic, kSwappable},
    {Op::kDiv, "div", "/", 2, 2, R::kElementwise, kPure},
    {Op::kIntegerPower, "integer_power", nullptr, 1, 1, R::kNumbers, kFunction, A::kExponent},
    {Op::kPow, "pow", nullptr, 2, 2, R::kNumbers, kFunction | kBranchCut},

    {Op::kComplex, "complex", nullptr, 2, 2, R::kRealsToComplex, kPure},
    {Op::kReal, "real", nullptr, 1, 1, R::kNumberToReal, kPure},
    {Op::kImag, "imag", nullptr, 1, 1, R::kNumberToReal, kPure},
    {Op::kConj, "conj", nullptr, 1, 1, R::kElementwise, kPure},
    {Op::kNormSqr, "norm_sqr", nullptr, 1, 1, R::kNumberToReal, kPure},
    {Op::kAbs, "abs", nullptr, 1, 1, R::kNumberToReal, kFunction},
    {Op::kArg, "arg", nullptr, 1, 1, R::kNumberToReal, kFunction | kDiscontinuous},

    {Op::kSqrt, "sqrt", nullptr, 1, 1, R::kNumbers, kFunction | kBranchCut},
    {Op::kExp, "exp", nullptr, 1, 1, R::kNumbers, kFunction},
    {Op::kLog, "log", nullptr, 1, 1, R::kNumbers, kFunction | kBranchCut},
    {Op::kSin, "sin", nullptr, 1, 1, R::kNumbers, kFunction},
    {Op::kCos, "cos", nullptr, 1, 1, R::kNumbers, kFunction},
    {Op::kTan, "tan", nullptr, 1, 1, R::kNumbers, kFunction},
    {Op::kSinh, "sinh", nullptr, 1, 1, R::kNumbers, kFunction},
    {Op::kCosh, "cosh", nullptr, 1, 1, R::kNumbers, kFunction},
    {Op::kTanh, "tanh", nullptr, 1, 1, R::kNumbers, kFunction},
    {Op::kFaddeeva, "faddeeva", nullptr, 1, 1, R::kNumberToComplex, kFunction},

    {Op::kAtan2, "atan2", nullptr, 2, 2, R::kReals, kJump},
    {Op::kAtan, "atan", nullptr, 1, 1, R::kReals, kPure},
    {Op::kAsin, "asin", nullptr, 1, 1, R::kReals, kPure},
    {Op::kAcos, "acos", nullptr, 1, 1, R::kReals, kPure},
    {Op::kLog1p, "log1p", nullptr, 1, 1, R::kReals, kPure},
    {Op::kExpm1, "expm1", nullptr, 1, 1, R::kReals, kPure},
    {Op::kErf, "erf", nullptr, 1, 1, R::kReals, kPure},
    {Op::kErfc, "erfc", nullptr, 1, 1, R::kReals, kPure},
    {Op::kLgamma, "lgamma", nullptr, 1, 1, R::kReals, kPure},
    {Op::kFloor, "floor", nullptr, 1, 1, R::kReals, kJump},
    {Op::kMin, "min", nullptr, 2, 2, R::kReals, kPure},
    {Op::kMax, "max", nullptr, 2, 2, R::kReals, kPure},
    {Op::kErfcx, "erfcx", nullptr, 1, 1, R::kReals, kPure},

    {Op::kVector, "vector", nullptr, 1, kAnyNumber, R::kLinearAlgebra, kPure},
    {Op::kMatrix, "matrix", nullptr, 1, kAnyNumber, R::kLinearAlgebra, kPure, A::kShape},
    {Op::kComponent, "component", nullptr, 1, 1, R::kLinearAlgebra, kPure, A::kIndex},
    {Op::kElement, "element", nullptr, 1, 1, R::kLinearAlgebra, kPure, A::kCell},
    {Op::kMatmul, "matmul", nullptr, 2, 2, R::kLinearAlgebra, kPure},
    {Op::kMatvec, "matvec", nullptr, 2, 2, R::kLinearAlgebra, kPure},
    {Op::kDot, "dot", nullptr, 2, 2, R::kLinearAlgebra, kSwappable},
    {Op::kSolve, "solve", nullptr, 2, 2, R::kLinearAlgebra, kPure},
    {Op::kSolveRow, "solve_row", nullptr, 2, kAnyNumber, R::kLinearAlgebra, kPure},
    {Op::kSolveRowAdjoint, "solve_row_adjoint", nullptr, 2, 2, R::kLinearAlgebra, kPure, A::kIndex},

    {Op::kEqual, "equal", "==", 2, 2, R::kEquality, kJump | kCommutative},
    {Op::kNotEqual, "not_equal", "!=", 2, 2, R::kEquality, kJump | kCommutative},
    {Op::kLess, "less", "<", 2, 2, R::kOrder, kJump},
    {Op::kLessEqual, "less_equal", "<=", 2, 2, R::kOrder, kJump},
    {Op::kGreater, "greater", ">", 2, 2, R::kOrder, kJump},
    {Op::kGreaterEqual, "greater_equal", ">=", 2, 2, R::kOrder, kJump},
    {Op::kLogicalAnd, "logical_and", "&&", 2, 2, R::kBools, kSwappable},
    {Op::kLogicalOr, "logical_or", "||", 2, 2, R::kBools, kSwappable},
    {Op::kLogicalNot, "logical_not", "!", 1, 1, R::kBools, kPure},
    {Op::kWhere, "where", nullptr, 3, 3, R::kWhere, kPure},

    {Op::kToReal, "to_real", nullptr, 1, 1, R::kToReal, kPure},
    {Op::kToInt, "to_int", nullptr, 1, 1, R::kToInt, kJump},
    {Op::kLookup, "lookup", nullptr, 1, 1, R::kLookup, kPure, A::kTable},
    {Op::kPick, "pick", nullptr, 2, kAnyNumber, R::kPick, kPure},

    {Op::kBitAnd, "bit_and", "&", 2, 2, R::kInts, kSwappable},
    {Op::kBitOr, "bit_or", "|", 2, 2, R::kInts, kSwappable},
    {Op::kBitXor, "bit_xor", "^", 2, 2, R::kInts, kSwappable},
    {Op::kBitNot, "bit_not", "~", 1, 1, R::kInts, kPure},
    {Op::kShiftLeft, "shift_left", "<<", 2, 2, R::kInts, kPure},
    {Op::kShiftRight, "shift_right", ">>", 2, 2, R::kInts, kPure},
    {Op::kCountOnes, "count_ones", nullptr, 1, 1, R::kInts, kPure},
    {Op::kReverseBits, "reverse_bits", nullptr, 1, 1, R::kInts, kPure},
    {Op::kLeadingZeros, "leading_zeros", nullptr, 1, 1, R::kInts, kPure},
    {Op::kTrailingZeros, "trailing_zeros", nullptr, 1, 1, R::kInts, kPure},
    {Op::kFindFirstSet, "find_first_set", nullptr, 1, 1, R::kInts, kPure},
};

static_assert(std::ranges::is_sorted(kTable, {}, &OpInfo::op));

}  // namespace

std::span<const OpInfo> AllOperations() { return kTable; }

const OpInfo* FindOperation(Op op) {
  const OpInfo* found = std::ranges::lower_bound(kTable, op, {}, &OpInfo::op);
  return found != std::end(kTable) && found->op == op ? found : nullptr;
}

const OpInfo& Info(Op op) {
  const OpInfo* info = FindOperation(op);
  assert(info != nullptr);
  return *info;
}

}  // namespace gradwire::ir
