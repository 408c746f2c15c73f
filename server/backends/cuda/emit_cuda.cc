#include "server/backends/cuda/emit_cuda.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <map>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"

namespace gradwire::backends::cuda {
namespace {

using absl::StrAppend;
using absl::StrCat;
using compiler::Graph;
using compiler::Node;
using compiler::NodeId;
using compiler::Opcode;
using compiler::Type;

constexpr char kPrelude[] =
#include "prelude.cuh.inc"
    ;
constexpr char kLu[] =
#include "lu.h.inc"
    ;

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

std::string Signature(const char* name, std::span<const Formal> formals) {
  std::vector<std::string> parameters;
  for (const Formal& formal : formals) {
    const char* type = formal.role == Role::kDimension    ? "long long "
                       : formal.role == Role::kInput      ? "const double* __restrict__ "
                       : formal.role == Role::kInputTable ? "const double* const* __restrict__ "
                       : formal.role == Role::kOutput     ? "double* __restrict__ "
                                                          : "double* const* __restrict__ ";
    parameters.push_back(StrCat("\n    ", type, formal.name));
  }
  return StrCat("\nextern \"C\" __global__ void __launch_bounds__(", kThreadsPerBlock, ") ", name,
                "(", absl::StrJoin(parameters, ","), ") {\n");
}

class LoopEmitter {
 public:
  LoopEmitter(const Graph& body, Sink sink, Source& source)
      : body_(body), sink_(sink), source_(source), text_(source.text) {}

  void Run() {
    const size_t sums = sink_ == Sink::kSum ? body_.outputs.size() : 0;
    StrAppend(&text_, Signature(LoopName(sink_), kLoopFormals),
              "  const long long row_threads = (long long)gridDim.x * kThreads;\n"
              "  const long long thread = (long long)blockIdx.x * kThreads + threadIdx.x;\n"
              "  const long long threads = row_threads * gridDim.y;\n"
              "  const long long own = row_threads * blockIdx.y + thread;\n"
              "  const long long point = blockIdx.y;\n");
    for (size_t k = 0; k < sums; ++k) StrAppend(&text_, "  double sum", k, " = 0;\n");
    // Unrolling would only add to the compile time and the registers.
    text_ +=
        "#pragma unroll 1\n  for (long long event = thread; event < events; event += row_threads) "
        "{\n";

    if (sink_ == Sink::kSum) text_ += "    if (weights && weights[event] == 0) continue;\n";

    std::multimap<NodeId, size_t> outputs;
    for (size_t k = 0; k < body_.outputs.size(); ++k) outputs.emplace(body_.outputs[k], k);
    auto output = outputs.begin();
    for (NodeId id = 0; id < body_.size(); ++id) {
      Define(id);
      for (; output != outputs.end() && output->first == id; ++output) Output(id, output->second);
    }

    text_ += "  }\n";
    for (size_t k = 0; k < sums; ++k) {
      StrAppend(&text_, "  Deposit(sum", k, ", out, point * ", sums, " + ", k, ");\n");
    }
    text_ += "}\n";
    source_.scratch_words = std::max(source_.scratch_words, scratch_words_);
  }

 private:
  std::string Read(NodeId id) const {
    return body_[id].opcode == Opcode::kConstant ? Constant(body_[id]) : StrCat("v", id);
  }

  static std::string Scratch(size_t word) { return StrCat("scratch[", word, " * threads + own]"); }

  void Define(NodeId id) {
    const Node& node = body_[id];
    if (node.opcode == Opcode::kConstant) return;
    if (!IsRoutine(node.opcode)) {
      StrAppend(&text_, "    const ", TypeName(node.type), " v", id, " = ", Expression(node),
                ";\n");
      return;
    }
    const size_t first = work_arrays_[id] = scratch_words_;
    scratch_words_ += WorkWords(node);
    for (size_t k = 0; k < node.operands.size(); ++k) {
      StrAppend(&text_, "    ", Scratch(first + k), " = ", Read(node.operands[k]), ";\n");
    }
    StrAppend(&text_, "    gradwire::lu::", Name(node.opcode), "(", node.literal, ", &",
              Scratch(first), ", threads);\n");
  }

  std::string Expression(const Node& node) const {
    switch (node.opcode) {
      case Opcode::kUniform:
        return FromMemory(node.type,
                          StrCat("uniforms[point * ", uniform_count_, " + ", node.literal, "]"));
      case Opcode::kColumn:
        return FromMemory(node.type, StrCat("columns[", node.literal, "][event]"));
      case Opcode::kStored:
        return FromMemory(node.type, StrCat("stored[", node.literal, " * stride + event]"));
      case Opcode::kWeight:
        return "weights ? weights[event] : 1.0";
      case Opcode::kResult:
        return Scratch(work_arrays_.at(node.operands[0]) + node.literal);
      default:
        break;
    }
    const std::string a = Read(node.operands.front());
    const std::string b = Read(node.operands[node.operands.size() > 1 ? 1 : 0]);
    if (node.opcode == Opcode::kLookup) {
      return StrCat("Lookup(tables + ", node.table().first, ", ", node.table().size, ", ", a, ")");
    }
    if (IsLibraryCall(node.opcode)) {
      return StrCat(Name(node.opcode), "(", a, node.operands.size() > 1 ? ", " + b : "", ")");
    }
    return absl::StrReplaceAll(Pattern(node.opcode),
                               {{"$0", a}, {"$1", b}, {"$2", Read(node.operands.back())}});
  }

  void Output(NodeId id, size_t place) {
    if (sink_ == Sink::kSum) {
      StrAppend(&text_, "    sum", place, " += ", Read(id), ";\n");
      return;
    }
    const std::string word =
        body_[id].type == Type::kReal ? Read(id) : StrCat("AsReal(", Read(id), ")");
    StrAppend(&text_, "    out[", place, " * stride + event] = ", word, ";\n");
  }

  const Graph& body_;
  const Sink sink_;
  Source& source_;
  std::string& text_;
  const size_t uniform_count_ = std::ranges::count(body_.nodes, Opcode::kUniform, &Node::opcode);
  size_t scratch_words_ = 0;
  std::map<NodeId, size_t> work_arrays_;  // Where each routine's starts in scratch memory.
};

}  // namespace

Source EmitCuda(const compiler::Plan& plan, Use use) {
  Source loops;
  for (const auto& [sink, body] : LoopsOf(plan, use)) LoopEmitter(*body, sink, loops).Run();
  if (use.is_sum()) {
    StrAppend(&loops.text, Signature(kReduceName, kReduceFormals),
              "  Reduce(warps, partials, totals);\n}\n");
  }
  return {StrCat("constexpr int kThreads = ", kThreadsPerBlock, ";\n\n", kPrelude,
                 loops.scratch_words > 0 ? kLu : "", loops.text),
          loops.scratch_words};
}

}  // namespace gradwire::backends::cuda
