#include "server/compiler/opcodes.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>

namespace gradwire::compiler {
namespace {

using enum Opcode;
using ir::Op;
constexpr Type kReal = Type::kReal, kInt = Type::kInt, kBool = Type::kBool, kTuple = Type::kTuple;
constexpr unsigned kSwaps = kFolds | kCommutes;

constexpr OpcodeCost kLiteral{0, 0.03, 0, 0}, kLoad{0, 0.03, 0.6, 0}, kAbsorbed{0, 0, 0.6, 1};
constexpr OpcodeCost kArithmetic{1, 0.055, 0.6, 1};
constexpr OpcodeCost kQuotient{10, 0.4, 0.6, 8}, kGather{10, 0.4, 0.6, 1};
constexpr OpcodeCost kInline{50, 1.1, 15, 8}, kCall{50, 3.5, 15, 8};
constexpr OpcodeCost kLoop{0, 0.5, 0.6, 200};  // Its times are for each of its steps.

template <double (*kFunction)(double)>
double Unary(double x, double /*unused*/) {
  return kFunction(x);
}

double LogGamma(double x, double /*unused*/) {
  int sign = 0;  // lgamma would write it to a global.
  return lgamma_r(x, &sign);
}

constexpr OpcodeInfo kRows[] = {
    {kConstant, "constant", 0, kReal, kIsLeaf, kLiteral},
    {kColumn, "column", 0, kReal, kIsLeaf, kLoad},
    {kWeight, "weight", 0, kReal, kIsLeaf, kLoad},
    {kFree, "free", 0, kReal, kIsLeaf, kLoad},
    {kFixed, "fixed", 0, kReal, kIsLeaf, kLoad},
    {kProduct, "product", 0, kReal, kIsLeaf, kLoad},
    {kStored, "stored", 0, kReal, kIsLeaf, kLoad},
    {kUniform, "uniform", 0, kReal, kIsLeaf, kLoad},
    {kTotal, "total", 0, kReal, kIsLeaf, kLoad},
    {kUniformTable, "uniform_table", 0, kTuple, kIsLeaf, kLoad},

    {kNeg, "neg", 1, kReal, kFolds | kAdditive, kAbsorbed, Op::kNeg},
    {kAdd, "add", 2, kReal, kSwaps | kAdditive, kArithmetic, Op::kAdd},
    {kSub, "sub", 2, kReal, kFolds | kAdditive, kArithmetic, Op::kSub},
    {kMul, "mul", 2, kReal, kSwaps, kArithmetic, Op::kMul},
    {kDiv, "div", 2, kReal, kFolds, kQuotient, Op::kDiv},
    {kMulAdd, "mul_add", 3, kReal, kFolds, kArithmetic},
    {kAbs, "abs", 1, kReal, kFolds, kArithmetic},
    {kCopySign, "copysign", 2, kReal, kFolds, kArithmetic},
    {kSqrt, "sqrt", 1, kReal, kFolds, kQuotient, Op::kSqrt},
    {kFloor, "floor", 1, kReal, kFolds, kArithmetic, Op::kFloor},
    {kExp, "exp", 1, kReal, kFolds, kInline, Op::kExp, Unary<exp>},
    {kLog, "log", 1, kReal, kFolds, kInline, Op::kLog, Unary<log>},
    {kSin, "sin", 1, kReal, kFolds, kCall, Op::kSin, Unary<sin>},
    {kCos, "cos", 1, kReal, kFolds, kCall, Op::kCos, Unary<cos>},
    {kTan, "tan", 1, kReal, kFolds, kCall, Op::kTan, Unary<tan>},
    {kSinh, "sinh", 1, kReal, kFolds, kCall, Op::kSinh, Unary<sinh>},
    {kCosh, "cosh", 1, kReal, kFolds, kCall, Op::kCosh, Unary<cosh>},
    {kTanh, "tanh", 1, kReal, kFolds, kCall, Op::kTanh, Unary<tanh>},
    {kAtan, "atan", 1, kReal, kFolds, kCall, Op::kAtan, Unary<atan>},
    {kAsin, "asin", 1, kReal, kFolds, kCall, Op::kAsin, Unary<asin>},
    {kAcos, "acos", 1, kReal, kFolds, kCall, Op::kAcos, Unary<acos>},
    {kLog1p, "log1p", 1, kReal, kFolds, kCall, Op::kLog1p, Unary<log1p>},
    {kExpm1, "expm1", 1, kReal, kFolds, kCall, Op::kExpm1, Unary<expm1>},
    {kErf, "erf", 1, kReal, kFolds, kCall, Op::kErf, Unary<erf>},
    {kErfc, "erfc", 1, kReal, kFolds, kCall, Op::kErfc, Unary<erfc>},
    {kLgamma, "lgamma", 1, kReal, kFolds, kCall, Op::kLgamma, LogGamma},
    {kPow, "pow", 2, kReal, kFolds, kCall, Op::kPow, pow},
    {kAtan2, "atan2", 2, kReal, kFolds, kCall, Op::kAtan2, atan2},

    {kEqual, "equal", 2, kBool, kSwaps, kArithmetic},
    {kLess, "less", 2, kBool, kFolds, kArithmetic},
    {kLessEqual, "less_equal", 2, kBool, kFolds, kArithmetic},
    {kIntEqual, "int_equal", 2, kBool, kSwaps, kArithmetic},
    {kIntLess, "int_less", 2, kBool, kFolds, kArithmetic},
    {kAnd, "and", 2, kBool, kSwaps, kArithmetic, Op::kLogicalAnd},
    {kOr, "or", 2, kBool, kSwaps, kArithmetic, Op::kLogicalOr},
    {kNot, "not", 1, kBool, kFolds, kArithmetic, Op::kLogicalNot},
    {kSelect, "select", 3, kReal, kFolds, kArithmetic},
    {kIntAdd, "int_add", 2, kInt, kSwaps, kArithmetic, Op::kAdd},
    {kIntSub, "int_sub", 2, kInt, kFolds, kArithmetic, Op::kSub},
    {kIntMul, "int_mul", 2, kInt, kSwaps, kArithmetic, Op::kMul},
    {kBitAnd, "bit_and", 2, kInt, kSwaps, kArithmetic, Op::kBitAnd},
    {kBitOr, "bit_or", 2, kInt, kSwaps, kArithmetic, Op::kBitOr},
    {kBitXor, "bit_xor", 2, kInt, kSwaps, kArithmetic, Op::kBitXor},
    {kShiftLeft, "shift_left", 2, kInt, kFolds, kArithmetic, Op::kShiftLeft},
    {kShiftRight, "shift_right", 2, kInt, kFolds, kArithmetic, Op::kShiftRight},
    {kCountOnes, "count_ones", 1, kInt, kFolds, kArithmetic, Op::kCountOnes},
    {kReverseBits, "reverse_bits", 1, kInt, kFolds, kArithmetic, Op::kReverseBits},
    {kLeadingZeros, "leading_zeros", 1, kInt, kFolds, kArithmetic, Op::kLeadingZeros},
    {kTrailingZeros, "trailing_zeros", 1, kInt, kFolds, kArithmetic, Op::kTrailingZeros},
    {kToReal, "to_real", 1, kReal, kFolds, kArithmetic, Op::kToReal},
    {kToInt, "to_int", 1, kInt, kFolds, kArithmetic, Op::kToInt},
    {kLookup, "lookup", 1, kReal, 0, kGather},
    {kTable, "table", kAnyArity, kTuple, 0, kLoad},
    {kEntry, "entry", 2, kReal, 0, kGather},
    {kSum, "sum", 1, kReal, 0, kArithmetic},
    {kScatter, "scatter", 2, kTuple, 0, kCall},
    {kResult, "result", 1, kReal, 0, kLiteral},
    {kHold, "hold", 1, kReal, 0, kArithmetic},
    {kGramTimes, "gram_times", kAnyArity, kTuple, 0, kArithmetic},

    {kComplexReciprocal, "complex_reciprocal", 2, kTuple, kCompound, {15}},
    {kComplexDivide, "complex_divide", 4, kTuple, kCompound, {100}},
    {kComplexAbs, "complex_abs", 2, kTuple, kCompound, {100}},
    {kComplexSqrt, "complex_sqrt", 2, kTuple, kCompound, {100}},
    {kComplexLog, "complex_log", 2, kTuple, kCompound, {100}},
    {kComplexTanh, "complex_tanh", 2, kTuple, kCompound, {100}},
    {kComplexPow, "complex_pow", 4, kTuple, kCompound, {100}},
    {kFaddeeva, "faddeeva", 2, kTuple, kCompound, {200}},
    {kSolve, "solve", kAnyArity, kTuple, kCompound, {100}},
    {kSolveAdjoint, "solve_adjoint", kAnyArity, kTuple, kCompound, {100}},

    {kFactor, "Factor", kAnyArity, kTuple, kRoutine, kLoop},
    {kSubstitute, "Substitute", kAnyArity, kTuple, kRoutine, kLoop},
    {kSubstituteAdjoint, "SubstituteAdjoint", kAnyArity, kTuple, kRoutine, kLoop},
};

static_assert(std::ranges::all_of(kRows, [](const OpcodeInfo& row) {
  return &row - kRows == static_cast<int>(row.opcode);
}));

}  // namespace

constinit const std::span<const OpcodeInfo> kOpcodes = kRows;

std::vector<Opcode> LibraryCalls() {
  std::vector<Opcode> calls;
  for (const OpcodeInfo& row : kRows) {
    if (row.function != nullptr) calls.push_back(row.opcode);
  }
  return calls;
}

Opcode Counterpart(ir::Op op, Type type) {
  for (const OpcodeInfo& row : kRows) {
    if (row.source == op && row.type == type) return row.opcode;
  }
  std::abort();
}

}  // namespace gradwire::compiler
