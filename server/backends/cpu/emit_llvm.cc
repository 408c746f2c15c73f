#include "server/backends/cpu/emit_llvm.h"

#include <algorithm>
#include <map>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "server/backends/cpu/imports.h"
#include "server/compiler/accumulate.h"
#include "server/compiler/checkpoint.h"
#include "server/compiler/hasten.h"

// LLVM's time grows faster than a function's length, so a long body is cut into segments. Each is a
// function of its own, and the values that cross from one to another wait in scratch memory.

namespace gradwire::backends::cpu {
namespace {

using absl::StrCat;
using compiler::Graph;
using compiler::Node;
using compiler::NodeId;
using compiler::Opcode;
using compiler::Type;

// A cut costs a store and a load for each value that crosses it, which in a linear form's gradient
// is most of them. So a body is left whole for somewhat longer than a segment is.
constexpr size_t kSegmentSteps = 1000, kMostUncutSteps = 2000;
constexpr size_t kEventsAhead = 128;  // For prefetching.
constexpr size_t kLineWords = 8;
// LLVM does not align the stack for the vectors that it spills, unless told to. They would straddle
// cache lines, and at some depths of the caller's stack a page.
constexpr char kAttributes[] = " nounwind alignstack(64)";

// Leaves and a routine's results are in memory already, and are read anew at each use.
bool IsInMemory(const Node& node) { return IsLeaf(node.opcode) || node.opcode == Opcode::kResult; }

struct Step {
  enum { kCompute, kPass, kOutput } action;
  NodeId node;
  size_t place = 0;  // Among the routine's operands, or among the outputs.
};

std::vector<Step> StepsOf(const Graph& body) {
  std::multimap<NodeId, size_t> outputs;
  for (size_t k = 0; k < body.outputs.size(); ++k) outputs.emplace(body.outputs[k], k);
  std::vector<Step> steps;
  auto output = outputs.begin();
  for (NodeId id = 0; id < body.size(); ++id) {
    for (size_t k = 0; IsRoutine(body[id].opcode) && k < body[id].operands.size(); ++k) {
      steps.push_back({Step::kPass, id, k});
    }
    if (!IsInMemory(body[id])) steps.push_back({Step::kCompute, id});
    for (; output != outputs.end() && output->first == id; ++output) {
      steps.push_back({Step::kOutput, id, output->second});
    }
  }
  return steps;
}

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
        steps_(StepsOf(body)),
        segment_steps_(steps_.size() <= kMostUncutSteps ? kMostUncutSteps : kSegmentSteps),
        values_(body.size()) {
    for (size_t k = 0; k < steps_.size(); ++k) {
      for (const NodeId id : Reads(steps_[k])) values_[id].last_segment = k / segment_steps_;
    }
    // Work arrays come first in scratch memory, and are never reused.
    for (NodeId id = 0; id < body.size(); ++id) {
      if (!IsRoutine(body[id].opcode)) continue;
      values_[id].slot = slot_count_;
      slot_count_ += WorkWords(body[id]);
    }
  }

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
    for (; (segment_ + 1) * segment_steps_ < steps_.size(); ++segment_) {
      compiler::Checkpoint();
      const std::string call = StrCat("void @", LoopName(sink_), ".", segment_, "(",
                                      absl::StrJoin(arguments, ", "), ")");
      absl::StrAppend(&source.text, "\ndefine internal fastcc ", call, " noinline", kAttributes,
                      " {\n", Segment(), "  ret void\n}\n");
      absl::StrAppend(&loop, "  call fastcc ", call, "\n");
    }
    absl::StrAppend(&source.text, "\ndefine void @", LoopName(sink_), "(ptr %arguments)",
                    kAttributes, " {\nentry:\n", entry,
                    "  br label %loop\nloop:\n  %event = phi i64 [0, %entry], [%next, %latch]\n",
                    loop, Segment(), "  br label %latch\nlatch:\n  %next = add i64 %event, ",
                    lanes_,
                    "\n  %more = icmp slt i64 %next, %events\n"
                    "  br i1 %more, label %loop, label %done\ndone:\n  ret void\n}\n");
    source.scratch_words = std::max(source.scratch_words, slot_count_);
  }

 private:
  struct Value {
    std::string name;
    size_t segment = 0;       // Where the name holds.
    size_t last_segment = 0;  // Where it is last read.
    size_t slot = 0;          // In scratch memory, if it crosses segments or is a work array.
  };

  std::span<const NodeId> Reads(const Step& step) const {
    const Node& node = body_[step.node];
    if (step.action == Step::kOutput) return {&step.node, 1};
    if (step.action == Step::kPass) return {&node.operands[step.place], 1};
    if (IsRoutine(node.opcode)) return {};
    return node.operands;
  }

  std::string Segment() {
    row_ = text_.Emit("add i64 %event, %first_row");
    result_row_ = text_.Emit("add i64 %event, %first_result");
    const std::string stored_words = text_.Emit(StrCat("mul i64 %event, ", stored_count_));
    stored_ = text_.Offset(sink_ == Sink::kStore ? "%out" : "%stored", stored_words);

    if (segment_ == 0 && sink_ == Sink::kSum) Prefetch();

    const size_t end = std::min(steps_.size(), (segment_ + 1) * segment_steps_);
    for (size_t k = segment_ * segment_steps_; k < end; ++k) Run(steps_[k]);
    for (const size_t slot : freed_after_[segment_]) free_slots_.push_back(slot);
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
      case Opcode::kResult:
        return text_.Load(node.type,
                          Vector("%scratch", values_[node.operands[0]].slot + node.literal));
      default:
        if (values_[id].segment == segment_) return values_[id].name;
        return text_.Load(node.type, Vector("%scratch", values_[id].slot));
    }
  }

  void Run(const Step& step) {
    const Node& node = body_[step.node];
    Value& value = values_[step.node];
    std::vector<std::string> operands;
    for (const NodeId id : Reads(step)) operands.push_back(Read(id));

    if (step.action == Step::kOutput) return Output(node.type, operands[0], step.place);
    if (step.action == Step::kPass) {
      return text_.Store(Type::kReal, operands[0], Vector("%scratch", value.slot + step.place));
    }
    if (IsRoutine(node.opcode)) {
      return text_.EmitStatement(StrCat("call void @", ImportName(node.opcode), "(i64 ",
                                        node.literal, ", ptr ", Vector("%scratch", value.slot),
                                        ", i64 $N)"));
    }
    value.name = text_.Compute(node, operands);
    value.segment = segment_;
    if (value.last_segment == segment_) return;
    if (free_slots_.empty()) free_slots_.push_back(slot_count_++);
    value.slot = free_slots_.back();
    free_slots_.pop_back();
    freed_after_[value.last_segment].push_back(value.slot);
    text_.Store(node.type, value.name, Vector("%scratch", value.slot));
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
  const std::vector<Step> steps_;
  const size_t segment_steps_;
  std::vector<Value> values_;  // By node.

  size_t segment_ = 0;
  std::string row_, result_row_, stored_;  // Of the vector at hand, named in this segment.
  size_t slot_count_ = 0;
  std::vector<size_t> free_slots_;
  std::map<size_t, std::vector<size_t>> freed_after_;  // By segment.
};

}  // namespace

Source EmitLlvm(const compiler::Plan& plan, Use use, Widths widths) {
  Source source{VectorText(widths).Declarations()};
  for (const auto& [sink, body] : LoopsOf(plan, use)) {
    const Graph ordered =
        Hasten(sink == Sink::kSum ? FoldIntoTotals(*body, plan.sum_count()) : *body);
    LoopEmitter(ordered, sink, widths, plan).AppendTo(source);
  }
  return source;
}

}  // namespace gradwire::backends::cpu
