#include "server/backends/cpu/vector_text.h"

#include <cstdlib>
#include <limits>
#include <numeric>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "server/backends/cpu/imports.h"
#include "server/backends/cpu/inline_maths.h"

namespace gradwire::backends::cpu {
namespace {

using absl::StrCat;
using compiler::Opcode;
using compiler::Type;

constexpr char kIntrinsics[] =
#include "intrinsics.ll.inc"
    ;

const char* VectorOf(Type type) {
  return type == Type::kReal ? "$R" : type == Type::kInt ? "$I" : "$B";
}

// In memory a bool is an int.
const char* WordsOf(Type type) { return type == Type::kReal ? "$R" : "$I"; }

// The operations that are one instruction. $0, $1 and $2 are the operands.
const char* Pattern(Opcode opcode) {
  using enum Opcode;
  // clang-format off
  switch (opcode) {
    case kNeg: return "fneg $R $0";
    case kAdd: return "fadd $R $0, $1";
    case kSub: return "fsub $R $0, $1";
    case kMul: return "fmul $R $0, $1";
    case kDiv: return "fdiv $R $0, $1";
    case kMulAdd: return "call $R @llvm.fmuladd.v$Nf64($R $0, $R $1, $R $2)";
    case kAbs: return "call $R @llvm.fabs.v$Nf64($R $0)";
    case kCopySign: return "call $R @llvm.copysign.v$Nf64($R $0, $R $1)";
    case kSqrt: return "call $R @llvm.sqrt.v$Nf64($R $0)";
    case kFloor: return "call $R @llvm.floor.v$Nf64($R $0)";
    case kEqual: return "fcmp oeq $R $0, $1";
    case kLess: return "fcmp olt $R $0, $1";
    case kLessEqual: return "fcmp ole $R $0, $1";
    case kIntEqual: return "icmp eq $I $0, $1";
    case kIntLess: return "icmp slt $I $0, $1";
    case kAnd: return "and $B $0, $1";
    case kOr: return "or $B $0, $1";
    case kNot: return "icmp eq $B $0, zeroinitializer";
    case kIntAdd: return "add $I $0, $1";
    case kIntSub: return "sub $I $0, $1";
    case kIntMul: return "mul $I $0, $1";
    case kBitAnd: return "and $I $0, $1";
    case kBitOr: return "or $I $0, $1";
    case kBitXor: return "xor $I $0, $1";
    case kCountOnes: return "call $I @llvm.ctpop.v$Ni64($I $0)";
    case kReverseBits: return "call $I @llvm.bitreverse.v$Ni64($I $0)";
    case kLeadingZeros: return "call $I @llvm.ctlz.v$Ni64($I $0, i1 false)";
    case kTrailingZeros: return "call $I @llvm.cttz.v$Ni64($I $0, i1 false)";
    case kToReal: return "sitofp $I $0 to $R";
    default: std::abort();
  }
  // clang-format on
}

std::string Reals(int count) { return StrCat("<", count, " x double>"); }

}  // namespace

VectorText::VectorText(Widths widths) : widths_(widths) {}

std::string VectorText::Expand(const std::string& text) const {
  const std::string n = StrCat(widths_.lanes);
  return absl::StrReplaceAll(text, {{"$R", Reals(widths_.lanes)},
                                    {"$I", StrCat("<", n, " x i64>")},
                                    {"$B", StrCat("<", n, " x i1>")},
                                    {"$N", n}});
}

std::string VectorText::Declarations() const {
  std::string text = Expand(kIntrinsics);
  for (const Opcode opcode : compiler::LibraryCalls()) {
    const std::string type = Reals(widths_.call_lanes);
    const bool binary = Info(opcode).arity == 2;
    for (const Maths maths : {Maths::kPrecise, Maths::kQuick}) {
      absl::StrAppend(&text, "declare ", type, " @", ImportName(opcode, maths), "(", type,
                      binary ? ", " + type : "", ") #0\n");
    }
  }
  return text;
}

std::string VectorText::Emit(const std::string& instruction) {
  std::string name = StrCat("%v", next_name_++);
  EmitStatement(StrCat(name, " = ", instruction));
  return name;
}

void VectorText::EmitStatement(const std::string& instruction) {
  absl::StrAppend(&text_, "  ", instruction, "\n");
}

std::string VectorText::Take() { return Expand(std::exchange(text_, "")); }

std::string VectorText::Constant(Type type, uint64_t word) const {
  if (word == 0) return "zeroinitializer";
  const std::string element = type == Type::kReal  ? absl::StrFormat("double 0x%016X", word)
                              : type == Type::kInt ? StrCat("i64 ", static_cast<int64_t>(word))
                                                   : "i1 true";
  return StrCat("<", absl::StrJoin(std::vector(widths_.lanes, element), ", "), ">");
}

std::string VectorText::Offset(const std::string& base, const std::string& words) {
  return Emit(StrCat("getelementptr i64, ptr ", base, ", i64 ", words));
}

std::string VectorText::FromWords(Type type, const std::string& words) {
  return type == Type::kBool ? Emit(StrCat("icmp ne $I ", words, ", zeroinitializer")) : words;
}

std::string VectorText::Load(Type type, const std::string& address) {
  return FromWords(type, Emit(StrCat("load ", WordsOf(type), ", ptr ", address, ", align 8")));
}

std::string VectorText::Broadcast(Type type, const std::string& address) {
  const char* element = type == Type::kReal ? "double" : "i64";
  const char* vector = WordsOf(type);
  const std::string word = Emit(StrCat("load ", element, ", ptr ", address, ", align 8"));
  const std::string first =
      Emit(StrCat("insertelement ", vector, " poison, ", element, " ", word, ", i32 0"));
  return FromWords(type, Emit(StrCat("shufflevector ", vector, " ", first, ", ", vector,
                                     " poison, <$N x i32> zeroinitializer")));
}

void VectorText::Store(Type type, const std::string& value, const std::string& address) {
  const std::string words = type == Type::kBool ? Emit(StrCat("zext $B ", value, " to $I")) : value;
  EmitStatement(StrCat("store ", WordsOf(type), " ", words, ", ptr ", address, ", align 8"));
}

std::string VectorText::Compute(const compiler::Node& node,
                                const std::vector<std::string>& operands) {
  if (IsLibraryCall(node.opcode)) return Call(node, operands);
  const std::string& a = operands.front();
  const std::string& b = operands[operands.size() > 1 ? 1 : 0];
  const std::string& c = operands.back();
  switch (node.opcode) {
    case Opcode::kSelect: {
      const char* type = VectorOf(node.type);
      return Emit(StrCat("select $B ", a, ", ", type, " ", b, ", ", type, " ", c));
    }
    case Opcode::kShiftLeft:
      return Shift("shl", a, b);
    case Opcode::kShiftRight:
      return Shift("lshr", a, b);
    case Opcode::kToInt:
      return ToInt(a);
    case Opcode::kLookup:
      return Lookup(Offset("%tables", StrCat(node.table().first)), node.table().size, a);
    case Opcode::kEntry:
      return Lookup(a, node.literal, b);
    default:
      return Emit(absl::StrReplaceAll(Pattern(node.opcode), {{"$0", a}, {"$1", b}, {"$2", c}}));
  }
}

// Lanes `first` and on of a and b, end to end.
std::string VectorText::Shuffle(int width, const std::string& a, const std::string& b, int first,
                                int count) {
  std::vector<int> lanes(count);
  std::iota(lanes.begin(), lanes.end(), first);
  return Emit(StrCat("shufflevector ", Reals(width), " ", a, ", ", Reals(width), " ", b, ", <",
                     count, " x i32> <i32 ", absl::StrJoin(lanes, ", i32 "), ">"));
}

std::string VectorText::Lane(const char* type, const std::string& vector, int lane) {
  return Emit(StrCat("extractelement ", type, " ", vector, ", i32 ", lane));
}

// The vector of reals whose lanes are function(0), function(1) and so on.
template <typename Function>
std::string VectorText::EachLane(Function function) {
  std::string result = "poison";
  for (int lane = 0; lane < widths_.lanes; ++lane) {
    result = Emit(StrCat("insertelement $R ", result, ", double ", function(lane), ", i32 ", lane));
  }
  return result;
}

std::string VectorText::Call(const compiler::Node& call, const std::vector<std::string>& operands) {
  const Maths maths = MathsFor(call);
  if (maths == Maths::kQuick && call.opcode == Opcode::kExp) return InlineExp(*this, operands[0]);
  if (maths == Maths::kHost) {
    return EachLane([&](int lane) {
      const std::string a = Lane("$R", operands.front(), lane);
      const std::string b = Lane("$R", operands.back(), lane);
      return Emit(StrCat("call double @gw_fold(i64 ", static_cast<int>(call.opcode), ", double ", a,
                         ", double ", b, ")"));
    });
  }
  const auto library = [&] { return CallLibrary(ImportName(call.opcode, maths), operands); };
  const bool quick_log = maths == Maths::kQuick && call.opcode == Opcode::kLog;
  return quick_log ? InlineLog(*this, operands[0], library) : library();
}

std::string VectorText::Rarely(const std::string& condition, absl::FunctionRef<std::string()> rare,
                               const std::string& usual) {
  const std::string label = StrCat("b", next_name_++);
  const auto enter = [&](const char* block) {
    absl::StrAppend(&text_, "  br label %", label, block, "\n", label, block, ":\n");
  };
  enter(".test");
  const std::string any =
      Emit("icmp ne i$N " + Emit("bitcast $B " + condition + " to i$N") + ", 0");
  absl::StrAppend(&text_, "  br i1 ", any, ", label %", label, ".rare, label %", label,
                  ".join, !prof !0\n", label, ".rare:\n");
  const std::string mixed = Compute({Opcode::kSelect, Type::kReal}, {condition, rare(), usual});
  enter(".join");
  return Emit(StrCat("phi $R [", usual, ", %", label, ".test], [", mixed, ", %", label, ".rare]"));
}

std::string VectorText::CallLibrary(const std::string& name,
                                    const std::vector<std::string>& operands) {
  int width = widths_.call_lanes;
  std::vector<std::string> pieces;
  for (int first = 0; first < widths_.lanes; first += width) {
    std::vector<std::string> arguments;
    arguments.reserve(operands.size());
    for (const std::string& operand : operands) {
      const bool whole = width == widths_.lanes;
      arguments.push_back(
          StrCat(Reals(width), " ",
                 whole ? operand : Shuffle(widths_.lanes, operand, "poison", first, width)));
    }
    pieces.push_back(
        Emit(StrCat("call ", Reals(width), " @", name, "(", absl::StrJoin(arguments, ", "), ")")));
  }
  for (; pieces.size() > 1; width *= 2, pieces.resize(pieces.size() / 2)) {
    for (size_t k = 0; k < pieces.size(); k += 2) {
      pieces[k / 2] = Shuffle(width, pieces[k], pieces[k + 1], 0, 2 * width);
    }
  }
  return pieces[0];
}

// LLVM leaves the result undefined outside the range, here and below, so a select replaces it.
std::string VectorText::Shift(const char* instruction, const std::string& a,
                              const std::string& count) {
  const std::string inside = Emit(StrCat("icmp ult $I ", count, ", ", Constant(Type::kInt, 64)));
  const std::string shifted = Emit(StrCat(instruction, " $I ", a, ", ", count));
  return Emit(StrCat("select $B ", inside, ", $I ", shifted, ", $I zeroinitializer"));
}

std::string VectorText::ToInt(const std::string& x) {
  const std::string size = Compute({Opcode::kAbs}, {x});
  const std::string inside =
      Compute({Opcode::kLess}, {size, Constant(Type::kReal, std::bit_cast<uint64_t>(0x1p63))});
  const std::string cut = Emit(StrCat("fptosi $R ", x, " to $I"));
  return Compute({Opcode::kSelect, Type::kInt},
                 {inside, cut, Constant(Type::kInt, uint64_t{1} << 63)});
}

// Any index outside is replaced by 0.
std::pair<std::string, std::string> VectorText::Confine(const std::string& index, uint64_t size) {
  const std::string inside = Emit(StrCat("icmp ult $I ", index, ", ", Constant(Type::kInt, size)));
  return {inside, Compute({Opcode::kSelect, Type::kInt}, {inside, index, "zeroinitializer"})};
}

std::string VectorText::Lookup(const std::string& table, uint64_t size, const std::string& index) {
  const auto confined = Confine(index, size);
  const std::string entries = EachLane([&](int lane) {
    const std::string address = Offset(table, Lane("$I", confined.second, lane));
    return Emit(StrCat("load double, ptr ", address, ", align 8"));
  });
  const auto nan = std::bit_cast<uint64_t>(std::numeric_limits<double>::quiet_NaN());
  return Compute({Opcode::kSelect, Type::kReal},
                 {confined.first, entries, Constant(Type::kReal, nan)});
}

void VectorText::Scatter(const std::string& bins, uint64_t size, const std::string& index,
                         const std::string& value) {
  const auto [inside, places] = Confine(index, size);
  const std::string addends =
      Compute({Opcode::kSelect, Type::kReal}, {inside, value, "zeroinitializer"});
  for (int lane = 0; lane < widths_.lanes; ++lane) {
    const std::string address = Offset(bins, Lane("$I", places, lane));
    const std::string old = Emit(StrCat("load double, ptr ", address, ", align 8"));
    const std::string sum = Emit(StrCat("fadd double ", old, ", ", Lane("$R", addends, lane)));
    EmitStatement(StrCat("store double ", sum, ", ptr ", address, ", align 8"));
  }
}

}  // namespace gradwire::backends::cpu
