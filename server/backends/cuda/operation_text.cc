#include "server/backends/cuda/operation_text.h"

#include <cmath>
#include <cstdlib>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"

namespace gradwire::backends::cuda {
namespace {

using absl::StrCat;
using compiler::Node;
using compiler::Opcode;
using compiler::Type;

// $0, $1 and $2 are the operands. Ints are unsigned, so that they wrap and shift logically.
const char* Pattern(Opcode opcode) {
  using enum Opcode;
  // clang-format off
  switch (opcode) {
    case kNeg: return "-$0";
    case kAdd: case kIntAdd: return "$0 + $1";
    case kSub: case kIntSub: return "$0 - $1";
    case kMul: case kIntMul: return "$0 * $1";
    case kDiv: return "$0 / $1";
    case kMulAdd: return "fma($0, $1, $2)";
    case kAbs: return "fabs($0)";
    case kCopySign: return "copysign($0, $1)";
    case kSqrt: return "sqrt($0)";
    case kFloor: return "floor($0)";
    case kEqual: case kIntEqual: return "$0 == $1";
    case kLess: return "$0 < $1";
    case kLessEqual: return "$0 <= $1";
    case kIntLess: return "(long long)$0 < (long long)$1";
    case kAnd: case kBitAnd: return "$0 & $1";
    case kOr: case kBitOr: return "$0 | $1";
    case kNot: return "!$0";
    case kSelect: return "$0 ? $1 : $2";
    case kBitXor: return "$0 ^ $1";
    case kShiftLeft: return "$1 < 64 ? $0 << ($1 & 63) : 0";
    case kShiftRight: return "$1 < 64 ? $0 >> ($1 & 63) : 0";
    case kCountOnes: return "__popcll($0)";
    case kReverseBits: return "__brevll($0)";
    case kLeadingZeros: return "__clzll($0)";
    case kTrailingZeros: return "__clzll(__brevll($0))";
    case kToReal: return "(double)(long long)$0";
    case kToInt: return "ToInt($0)";
    default: std::abort();
  }
  // clang-format on
}

}  // namespace

const char* TypeName(Type type) {
  return type == Type::kReal ? "double" : type == Type::kInt ? "Word" : "bool";
}

std::string Constant(const Node& node) {
  if (node.type == Type::kBool) return node.literal != 0 ? "true" : "false";
  if (node.type == Type::kReal && std::isfinite(node.real())) {
    return absl::StrFormat("(%a)", node.real());
  }
  const std::string word = absl::StrFormat("0x%XULL", node.literal);
  return node.type == Type::kInt ? word : StrCat("AsReal(", word, ")");
}

std::string FromMemory(Type type, const std::string& word) {
  if (type == Type::kReal) return word;
  return StrCat("AsWord(", word, type == Type::kBool ? ") != 0" : ")");
}

std::string ToMemory(Type type, const std::string& value) {
  return type == Type::kReal ? value : StrCat("AsReal(", value, ")");
}

std::string Operation(const Node& node, std::span<const std::string> operands, bool out_of_line) {
  if (node.opcode == Opcode::kLookup) {
    return StrCat("Lookup(tables + ", node.table().first, ", ", node.table().size, ", ",
                  operands[0], ")");
  }
  if (node.opcode == Opcode::kEntry) {
    return StrCat("Lookup(", operands[0], ", ", node.literal, ", ", operands[1], ")");
  }
  if (IsLibraryCall(node.opcode)) {
    return StrCat(out_of_line ? "call_" : "", Name(node.opcode), "(", absl::StrJoin(operands, ", "),
                  ")");
  }
  return absl::StrReplaceAll(Pattern(node.opcode), {{"$0", operands[0]},
                                                    {"$1", operands[operands.size() > 1 ? 1 : 0]},
                                                    {"$2", operands.back()}});
}

std::string OutOfLine(Opcode call) {
  const bool binary = Info(call).arity == 2;
  return StrCat("__device__ __noinline__ double call_", Name(call),
                binary ? "(double x, double y)" : "(double x)", " { return ", Name(call),
                binary ? "(x, y); }\n" : "(x); }\n");
}

}  // namespace gradwire::backends::cuda
