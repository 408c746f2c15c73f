#include "server/compiler/fold.h"

#include <bit>
#include <cmath>
#include <cstdlib>

namespace gradwire::compiler {
namespace {

using enum Opcode;

uint64_t Word(double real) { return std::bit_cast<uint64_t>(real); }
double Real(uint64_t word) { return std::bit_cast<double>(word); }

double FoldReals(Opcode opcode, double a, double b, double c) {
  int sign = 0;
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
    case kExp: return std::exp(a);
    case kLog: return std::log(a);
    case kSin: return std::sin(a);
    case kCos: return std::cos(a);
    case kTan: return std::tan(a);
    case kSinh: return std::sinh(a);
    case kCosh: return std::cosh(a);
    case kTanh: return std::tanh(a);
    case kAtan: return std::atan(a);
    case kAsin: return std::asin(a);
    case kAcos: return std::acos(a);
    case kLog1p: return std::log1p(a);
    case kExpm1: return std::expm1(a);
    case kErf: return std::erf(a);
    case kErfc: return std::erfc(a);
    case kLgamma: return lgamma_r(a, &sign);
    case kPow: return std::pow(a, b);
    case kAtan2: return std::atan2(a, b);
    default: std::abort();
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
