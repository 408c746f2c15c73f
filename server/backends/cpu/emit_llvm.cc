#include "server/backends/cpu/emit_llvm.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "server/backends/cpu/imports.h"
#include "server/backends/loop_layout.h"
#include "server/compiler/accumulate.h"
#include "server/compiler/checkpoint.h"
#include "server/compiler/list_schedule.h"

namespace gradwire::backends::cpu {
namespace {

using absl::StrCat;
using compiler::Graph;
using compiler::Node;
using compiler::NodeId;
using compiler::Opcode;
using compiler::Type;

constexpr Cutting kCutting{.longest_whole = 2000, .longest_piece = 1000};
constexpr size_t kEventsAhead = 128;  // For prefetching.
constexpr size_t kLineWords = 8;
// LLVM does not align the stack for the vectors that it spills, unless told to. They would straddle
// cache lines, and at some depths of the caller's stack a page.
constexpr char kAttributes[] = " nounwind alignstack(64)";

const char* TypeOf(const Formal& formal) { return formal.role == Role::kDimension ? "i64" : "ptr"; }

class LoopEmitter {
 public:
  LoopEmitter(const Graph& body, Sink sink, Widths widths, const compiler::Plan& plan)
      : body_(body),
        sink_(sink),
        lanes_(widths.lanes),
        stored_count_(plan.stored_count()),
        first_result_(sink == Sink::kResults ? 0
                      : sink == Sink::kSum   ? plan.sum_count()
                                             : body.outputs.size()),
        text_(widths),
        layout_(LayOut(body, kCutting)),
        values_(body.size()) {}

  void AppendTo(Source& source) {
    std::vector<std::string> arguments = {"i64 %event"};
    std::string entry;
    for (const Formal& formal : kLoopFormals) {
      absl::StrAppend(&entry, "  %", formal.name, ".at = getelementptr i64, ptr %arguments, i64 ",
                      arguments.size() - 1, "\n");
      absl::StrAppend(&entry, "  %", formal.name, " = load ", TypeOf(formal), ", ptr %",
                      formal.name, ".at\n");
      arguments.push_back(StrCat(TypeOf(formal), " %", formal.name));
    }

    std::string loop;
    for (; piece_ + 1 < layout_.pieces.size(); ++piece_) {
      compiler::Checkpoint();
      const std::string call =
          StrCat("void @", LoopName(sink_), ".", piece_, "(", absl::StrJoin(arguments, ", "), ")");
      absl::StrAppend(&source.text, "\ndefine internal fastcc ", call, " noinline", kAttributes,
                      " {\n", Piece(), "  ret void\n}\n");
      absl::StrAppend(&loop, "  call fastcc ", call, "\n");
    }
    absl::StrAppend(&source.text, "\ndefine void @", LoopName(sink_), "(ptr %arguments)",
                    kAttributes, " {\nentry:\n", entry,
                    "  br label %loop\nloop:\n  %event = phi i64 [0, %entry], [%next, %latch]\n",
                    loop, Piece(), "  br label %latch\nlatch:\n  %next = add i64 %event, ", lanes_,
                    "\n  %more = icmp slt i64 %next, %events\n"
                    "  br i1 %more, label %loop, label %done\ndone:\n  ret void\n}\n");
    source.scratch_words = std::max(source.scratch_words, layout_.scratch_words);
  }

 private:
  struct Value {
    std::string name;
    size_t piece = 0;  // Where the name holds.
  };

  std::string Piece() {
    row_ = text_.Emit("add i64 %event, %first_row");
    result_row_ = text_.Emit("add i64 %event, %first_result");
    const std::string stored_words = text_.Emit(StrCat("mul i64 %event, ", stored_count_));
    stored_ = text_.Offset(sink_ == Sink::kStore ? "%out" : "%stored", stored_words);

    if (piece_ == 0 && sink_ == Sink::kSum) Prefetch();

    for (const Statement& statement : layout_.pieces[piece_]) Run(statement);
    return text_.Take();
  }

  // A long body leaves the processor too few loads in flight to keep memory busy by itself.
  void Prefetch() {
    const auto fetch = [&](const std::string& base, size_t columns) {
      for (size_t word = 0; word < columns * lanes_; word += kLineWords) {
        const std::string address = text_.Offset(base, StrCat(kEventsAhead * columns + word));
        text_.EmitStatement("call void @llvm.prefetch.p0(ptr " + address +
                            ", i32 0, i32 3, i32 1)");
      }
    };
    fetch(stored_, stored_count_);
    fetch(text_.Offset("%weights", "%event"), 1);
    for (const Node& node : body_.nodes) {
      if (node.opcode == Opcode::kColumn) fetch(Plane("%columns", node.literal, row_), 1);
    }
  }

  std::string Vector(const std::string& base, size_t index) {
    return text_.Offset(base, StrCat(index * lanes_));
  }

  std::string Plane(const char* table, size_t index, const std::string& row) {
    const std::string entry = text_.Offset(table, StrCat(index));
    return text_.Offset(text_.Emit("load ptr, ptr " + entry), row);
  }

  std::string Read(NodeId id) {
    const Node& node = body_[id];
    switch (node.opcode) {
      case Opcode::kConstant:
        return text_.Constant(node.type, node.literal);
      case Opcode::kUniform:
        return text_.Broadcast(node.type, text_.Offset("%uniforms", StrCat(node.literal)));
      case Opcode::kColumn:
        return text_.Load(node.type, Plane("%columns", node.literal, row_));
      case Opcode::kWeight:
        return text_.Load(node.type, text_.Offset("%weights", "%event"));
      case Opcode::kStored:
        return text_.Load(node.type, Vector(stored_, node.literal));
      case Opcode::kTotal:
        return text_.Load(node.type, Vector("%out", node.literal));
      case Opcode::kUniformTable:
        return text_.Offset("%uniforms", StrCat(node.table().first));
      case Opcode::kResult:
        return text_.Load(node.type, Scratch(node.operands[0], node.literal));
      default:
        return values_[id].piece == piece_ ? values_[id].name : text_.Load(node.type, Scratch(id));
    }
  }

  std::string Scratch(NodeId id, size_t word = 0) {
    return Vector("%scratch", layout_.scratch[id].value() + word);
  }

  void Run(const Statement& statement) {
    const NodeId id = statement.node;
    const Node& node = body_[id];
    std::vector<std::string> operands;
    for (const NodeId read : Reads(body_, statement)) operands.push_back(Read(read));

    if (statement.kind == Statement::kOutput)
      return Output(node.type, operands[0], statement.place);
    if (statement.kind == Statement::kArgument) {
      return text_.Store(Type::kReal, operands[0], Scratch(id, statement.place));
    }
    if (IsRoutine(node.opcode)) {
      return text_.EmitStatement(StrCat("call void @", ImportName(node.opcode), "(i64 ",
                                        node.literal, ", ptr ", Scratch(id), ", i64 $N)"));
    }
    if (node.opcode == Opcode::kScatter) {
      const std::string bins =
          text_.Offset(Vector("%out", first_result_), StrCat(node.table().first));
      return text_.Scatter(bins, node.table().size, operands[0], operands[1]);
    }
    values_[id] = {text_.Compute(node, operands), piece_};
    if (layout_.scratch[id]) text_.Store(node.type, values_[id].name, Scratch(id));
  }

  void Output(Type type, const std::string& value, size_t place) {
    if (place >= first_result_) {
      return text_.Store(type, value, Plane("%results", place - first_result_, result_row_));
    }
    text_.Store(type, value, Vector(sink_ == Sink::kStore ? stored_ : "%out", place));
  }

  const Graph& body_;
  const Sink sink_;
  const int lanes_;
  const size_t stored_count_;
  const size_t first_result_;  // The outputs from here on go to `results`, and the others to `out`.
  VectorText text_;
  const LoopLayout layout_;
  std::vector<Value> values_;  // By node.

  size_t piece_ = 0;
  std::string row_, result_row_, stored_;  // Of the vector at hand, named in this piece.
};

}  // namespace

Source EmitLlvm(const compiler::Plan& plan, Use use, Widths widths) {
  Source source{VectorText(widths).Declarations()};
  for (const auto& [sink, body] : LoopsOf(plan, use)) {
    const Graph ordered =
        ListSchedule(sink == Sink::kSum ? FoldIntoTotals(*body, plan.sum_count()) : *body);
    LoopEmitter(ordered, sink, widths, plan).AppendTo(source);
  }
  return source;
}

}  // namespace gradwire::backends::cpu
