#include "server/compiler/fold.h"

#include <bit>
#include <cmath>

namespace gradwire::compiler {
namespace {

using enum Opcode;

uint64_t Word(double real) { return std::bit_cast<uint64_t>(real); }
double Real(uint64_t word) { return std::bit_cast<double>(word); }

double FoldReals(Opcode opcode, double a, double b, double c) {
  // clang-format off
  switch (opcode) {
    case kNeg: return -a;
    case kAdd: return a + b;
    case kSub: return a - b;
    case kMul: return a * b;
    case kDiv: return a / b;
    case kMulAdd: return std::fma(a, b, c);
    case kAbs: return std::abs(a);
    case kCopySign: return std::copysign(a, b);
    case kSqrt: return std::sqrt(a);
    case kFloor: return std::floor(a);
    default: return Info(opcode).function(a, b);
  }
  // clang-format on
}

uint64_t ReverseBits(uint64_t word) {
  uint64_t reversed = 0;
  for (int bit = 0; bit < 64; ++bit, word >>= 1) reversed = reversed << 1 | (word & 1);
  return reversed;
}

}  // namespace

uint64_t Fold(Opcode opcode, uint64_t a, uint64_t b, uint64_t c) {
  // clang-format off
  switch (opcode) {
    case kEqual: return Real(a) == Real(b);
    case kLess: return Real(a) < Real(b);
    case kLessEqual: return Real(a) <= Real(b);
    case kIntEqual: return a == b;
    case kIntLess: return static_cast<int64_t>(a) < static_cast<int64_t>(b);
    case kNot: return a ^ 1;
    case kSelect: return a != 0 ? b : c;
    case kIntAdd: return a + b;
    case kIntSub: return a - b;
    case kIntMul: return a * b;
    case kAnd: case kBitAnd: return a & b;
    case kOr: case kBitOr: return a | b;
    case kBitXor: return a ^ b;
    case kShiftLeft: return b < 64 ? a << b : 0;
    case kShiftRight: return b < 64 ? a >> b : 0;
    case kCountOnes: return std::popcount(a);
    case kReverseBits: return ReverseBits(a);
    case kLeadingZeros: return std::countl_zero(a);
    case kTrailingZeros: return std::countr_zero(a);
    case kToReal: return Word(static_cast<double>(static_cast<int64_t>(a)));
    case kToInt: return std::abs(Real(a)) < 0x1p63 ? static_cast<int64_t>(Real(a)) : INT64_MIN;
    default: return Word(FoldReals(opcode, Real(a), Real(b), Real(c)));
  }
  // clang-format on
}

}  // namespace gradwire::compiler
