#include "server/backends/cuda/emit_cuda.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "server/backends/cuda/loop_shape.h"
#include "server/backends/cuda/operation_text.h"
#include "server/backends/rejection.h"
#include "server/compiler/checkpoint.h"

// All threads of a block go round the loop equally often, so the compiler can see that a warp is
// whole wherever its lanes exchange addends. A thread that is past the last event repeats that
// event, and like one of weight 0 it is not `live`.

namespace gradwire::backends::cuda {
namespace {

using absl::StrAppend;
using absl::StrCat;
using compiler::Graph;
using compiler::Node;
using compiler::NodeId;
using compiler::Opcode;

constexpr char kPrelude[] =
#include "prelude.cuh.inc"
    ;
constexpr char kProducts[] =
#include "products.cuh.inc"
    ;
constexpr char kRejection[] =
#include "rejection.cuh.inc"
    ;
constexpr char kLu[] =
#include "lu.h.inc"
    ;

// Of uniforms and column addresses. Any more are read from where they arrive.
constexpr size_t kMostSharedWords = 2048;
// A word in memory that has gone unused for this many statements is read again rather than kept.
constexpr size_t kRereadAfter = 48;

constexpr char kPieceParameters[] =
    "(long long event, bool live, double weight, long long stride,\n"
    "    const double* const* __restrict__ columns, const double* __restrict__ stored,\n"
    "    const double* __restrict__ uniforms, const double* __restrict__ tables,\n"
    "    double* __restrict__ out, double* __restrict__ scratch)";
constexpr char kPieceArguments[] =
    "(event, live, weight, stride, columns, stored, uniforms, tables, out, scratch)";

const char* TypeOf(Role role) {
  return role == Role::kDimension    ? "long long"
         : role == Role::kInput      ? "const double*"
         : role == Role::kInputTable ? "const double* const*"
         : role == Role::kOutput     ? "double*"
                                     : "double* const*";
}

std::string Signature(const char* name, std::span<const Formal> formals,
                      bool takes_all_registers = false) {
  std::vector<std::string> parameters;
  for (const Formal& formal : formals) {
    parameters.push_back(StrCat("\n    ", TypeOf(formal.role),
                                formal.role == Role::kDimension ? " " : " __restrict__ ",
                                formal.name));
  }
  return StrCat("\nextern \"C\" __global__ void __launch_bounds__(kThreads",
                takes_all_registers ? ", 1) " : ") ", name, "(", absl::StrJoin(parameters, ","),
                ") {\n");
}

class LoopEmitter {
 public:
  LoopEmitter(const Graph& body, Sink sink, const compiler::Plan& plan)
      : body_(body),
        sink_(sink),
        stored_count_(plan.stored_count()),
        sum_count_(plan.sum_count()),
        bin_count_(sink == Sink::kSum ? plan.bin_count : 0),
        shape_(ShapeOf(body, sink)),
        values_(body.size()),
        scratch_words_(shape_.layout.scratch_words) {
    for (const Node& node : body.nodes) {
      if (node.opcode == Opcode::kUniform) ++uniform_count_;
      if (node.opcode == Opcode::kUniformTable) uniform_count_ += node.table().size;
      if (node.opcode == Opcode::kColumn) column_count_ = std::max(column_count_, node.literal + 1);
    }
  }

  // `defined` has the library calls that the source can already make out of line.
  void AppendTo(CudaSource& source, std::set<Opcode>& defined) {
    std::string& text = source.text;
    for (const Node& node : body_.nodes) {
      if (!shape_.calls_out_of_line || !IsLibraryCall(node.opcode)) continue;
      if (defined.insert(node.opcode).second) text += OutOfLine(node.opcode);
    }
    if (uses_shared()) {
      StrAppend(&text, "\n__shared__ double ", Lifted(), "[", lifted_count(), "];\n");
    }
    std::string loop;
    for (; piece_ < shape_.layout.pieces.size(); ++piece_) {
      compiler::Checkpoint();
      if (!is_cut()) {
        loop = Piece();
        continue;
      }
      const std::string name = StrCat(LoopName(sink_), "_", piece_);
      StrAppend(&text, "\n__device__ __noinline__ void ", name, kPieceParameters, " {\n", Piece(),
                "}\n");
      StrAppend(&loop, "    ", name, kPieceArguments, ";\n");
    }
    StrAppend(&text, Signature(LoopName(sink_), kLoopFormals, shape_.takes_all_registers),
              Opening(), LoopHead(), loop, "  }\n", Deposits(), "}\n");
    source.layout.scratch_words[static_cast<int>(sink_)] = static_cast<int64_t>(scratch_words_);
    for (size_t bin = 0; bin < bin_count_; ++bin) slots_.push_back(sum_count_ + bin);
    if (sink_ == Sink::kSum) source.layout.slots = slots_;
  }

 private:
  struct Value {
    std::string name;
    size_t piece = 0;     // Where the name holds.
    size_t last_use = 0;  // Of the name, in statements.
    bool kept = false;    // Never to be read again.
  };

  struct Accumulator {
    std::string name;
    size_t first_slot, slots;
  };

  bool is_cut() const { return shape_.layout.pieces.size() > 1; }
  bool folds() const { return shape_.sums_per_accumulator > 1; }
  size_t lifted_count() const { return uniform_count_ + column_count_; }
  bool uses_shared() const { return lifted_count() > 0 && lifted_count() <= kMostSharedWords; }
  std::string Lifted() const { return StrCat(LoopName(sink_), "_lifted"); }

  static std::string Scratch(size_t word) { return StrCat("scratch[", word * kWarpSize, "]"); }
  std::string ScratchOf(NodeId id, size_t word = 0) const {
    return Scratch(shape_.layout.scratch[id].value() + word);
  }

  // Of the partial sums, which have a row for each slot of each sweep.
  std::string Row(size_t slot) const {
    return StrCat("blockIdx.x * ", sum_count_ + bin_count_, "LL + ", slot);
  }
  // The arguments that name a scatter's bins.
  std::string Bins(const Node& scatter) const {
    return StrCat("out, ", Row(sum_count_ + scatter.table().first), ", ", scatter.table().size);
  }

  std::string Opening() const {
    std::string text = "  if (sweeps) {\n";
    for (size_t k = 0; k < kSweepWords; ++k) {
      const Formal& formal = kLoopFormals[k];
      if (sink_ == Sink::kSum && formal.role == Role::kOutput) continue;
      StrAppend(&text, "    ", formal.name, " = (", TypeOf(formal.role),
                ")OfSweep(sweeps, blockIdx.x, ", k, ");\n");
    }
    text += "  }\n  if (blockIdx.y >= blocks) return;\n  const int step = blocks * kThreads;\n";
    if (uses_shared()) {
      StrAppend(&text, "  Share(", Lifted(), ", uniforms, ", uniform_count_, ", columns, ",
                column_count_, ");\n");
    }
    if (scratch_words_ > 0)
      StrAppend(&text, "  scratch += InTile(Thread(), ", scratch_words_, ");\n");
    for (const Node& node : body_.nodes) {
      if (node.opcode == Opcode::kScatter) StrAppend(&text, "  ClearBins(", Bins(node), ");\n");
    }
    for (const Accumulator& sum : accumulators_) {
      StrAppend(&text, is_cut() ? "  " : "  double ", sum.name, " = 0;\n");
    }
    return text;
  }

  std::string LoopHead() const {
    // The weight is always read early, or the columns' wait would follow its own.
    std::string before;
    std::string head;
    const auto read_early = [&](const std::string& name, const auto& word_of) {
      StrAppend(&before, "  double ", name, "_next = ", word_of("first"), ";\n");
      StrAppend(&head, "    const double ", name, " = ", name, "_next;\n    ", name,
                "_next = ", word_of("next"), ";\n");
    };
    if (sink_ == Sink::kSum) {
      before = "  const long long first = Clamp(begin + FirstEvent(), end);\n";
      head = "    const long long next = Clamp(own + step, end);\n";
      read_early("weight", [](const char* event) {
        return StrCat("weights ? __ldg(weights + ", event, ") : 1.0");
      });
      head += "    const bool live = own < end && weight != 0;\n";
    } else {
      head = "    const double weight = 1;\n    const bool live = own < end;\n";
    }
    for (const NodeId id : shape_.read_first) {
      const auto word_of = [&](const char* event) { return WordOf(id, event); };
      if (shape_.reads_ahead) {
        read_early(StrCat("column", id), word_of);
      } else {
        StrAppend(&head, "    const double column", id, " = ", word_of("event"), ";\n");
      }
    }
    // Unrolling would only add to the compile time and the registers.
    return StrCat(before,
                  "#pragma unroll 1\n"
                  "  for (long long start = begin + FirstOfBlock(); start < end; start += step) {\n"
                  "    const long long own = start + threadIdx.x;\n"
                  "    const long long event = Clamp(own, end);\n",
                  head, folds() ? "" : "    if (!live) continue;\n");
  }

  std::string Deposits() const {
    std::string text;
    for (const Accumulator& sum : accumulators_) {
      StrAppend(&text, "  Deposit(", sum.name, ", ", shape_.sums_per_accumulator, ", ", sum.slots,
                ", out, ", Row(sum.first_slot), ");\n");
    }
    return text;
  }

  std::string Piece() {
    for (const NodeId id : shape_.read_first) {
      values_[id] = {Define(body_[id].type, FromMemory(body_[id].type, StrCat("column", id)))};
      values_[id].kept = true;
    }
    for (const Statement& statement : shape_.layout.pieces[piece_]) {
      ++statement_count_;
      Run(statement);
    }
    CloseAccumulator();
    return std::exchange(text_, "");
  }

  std::string Define(compiler::Type type, const std::string& expression) {
    std::string name = StrCat("v", name_count_++);
    StrAppend(&text_, "    const ", TypeName(type), " ", name, " = ", expression, ";\n");
    return name;
  }

  // Where a value that has no name here is to be found.
  std::string WordOf(NodeId id, const char* event) const {
    const Node& node = body_[id];
    const auto lifted = [&](size_t index, const std::string& unshared) {
      const std::string place = uses_shared() ? StrCat(Lifted(), " + ", index) : unshared;
      return StrCat(shape_.rereads_lifted ? "Reread(" : "*(", place, ")");
    };
    switch (node.opcode) {
      case Opcode::kUniform:
        return lifted(node.literal, StrCat("uniforms + ", node.literal));
      case Opcode::kColumn:
        return StrCat("FromColumn(",
                      lifted(uniform_count_ + node.literal,
                             StrCat("(const double*)columns + ", node.literal)),
                      ", ", event, ")");
      case Opcode::kStored:
        return StrCat("__ldg(stored + InTile(", event, ", ", stored_count_, ") + ",
                      node.literal * kWarpSize, ")");
      case Opcode::kWeight:
        return "weight";
      case Opcode::kResult:
        return ScratchOf(node.operands[0], node.literal);
      default:
        return ScratchOf(id);
    }
  }

  bool IsRecomputed(NodeId id) const {
    const LoopLayout& layout = shape_.layout;
    return !IsInMemory(body_[id]) && (!layout.scratch[id] || layout.last_piece[id] < piece_);
  }

  // Cutting::most_recomputed bounds the recursion.
  std::string Recompute(const Node& node) {
    std::vector<std::string> operands;
    operands.reserve(node.operands.size());
    for (const NodeId id : node.operands) operands.push_back(Read(id));
    return Operation(node, operands, shape_.calls_out_of_line);
  }

  std::string Read(NodeId id) {
    const Node& node = body_[id];
    if (node.opcode == Opcode::kConstant) return Constant(node);
    if (node.opcode == Opcode::kUniformTable) {
      return StrCat(uses_shared() ? Lifted() : "uniforms", " + ", node.table().first);
    }
    Value& value = values_[id];
    const bool stale = !value.kept && statement_count_ - value.last_use > kRereadAfter;
    if (value.name.empty() || value.piece != piece_ || stale) {
      value.name = Define(node.type, IsRecomputed(id) ? Recompute(node)
                                                      : FromMemory(node.type, WordOf(id, "event")));
      value.piece = piece_;
      value.kept = false;
    }
    value.last_use = statement_count_;
    return value.name;
  }

  bool IsRelaxedReciprocal(const Node& node) const {
    if (node.opcode != Opcode::kDiv || node.exact) return false;
    const Node& top = body_[node.operands[0]];
    return top.opcode == Opcode::kConstant && top.real() == 1;
  }

  void Run(const Statement& statement) {
    const Node& node = body_[statement.node];
    Value& value = values_[statement.node];
    std::vector<std::string> operands;
    for (const NodeId id : Reads(body_, statement)) operands.push_back(Read(id));

    if (statement.kind == Statement::kOutput) return Output(statement, operands[0]);
    if (statement.kind == Statement::kArgument) {
      return StrAppend(&text_, "    ", ScratchOf(statement.node, statement.place), " = ",
                       operands[0], ";\n");
    }
    if (IsRoutine(node.opcode)) {
      return StrAppend(&text_, "    gradwire::lu::", Name(node.opcode), "(", node.literal, ", &",
                       ScratchOf(statement.node), ", 32);\n");
    }
    if (node.opcode == Opcode::kScatter) {
      return StrAppend(&text_, "    Scatter(", Bins(node), ", live, ", operands[0], ", ",
                       operands[1], ");\n");
    }
    value.name = Define(node.type, shape_.overlaps_reciprocals && IsRelaxedReciprocal(node)
                                       ? StrCat("Reciprocal(", operands[1], ")")
                                       : Operation(node, operands, shape_.calls_out_of_line));
    value.piece = piece_;
    value.kept = true;
    if (!shape_.layout.scratch[statement.node]) return;
    StrAppend(&text_, "    ", ScratchOf(statement.node), " = ", ToMemory(node.type, value.name),
              ";\n");
  }

  void Output(const Statement& statement, const std::string& value) {
    const Node& node = body_[statement.node];
    if (sink_ != Sink::kSum) {
      const std::string index =
          sink_ == Sink::kStore
              ? StrCat("InTile(event, ", stored_count_, ") + ", statement.place * kWarpSize)
              : StrCat(statement.place, " * stride + event");
      return StrAppend(&text_, "    out[", index, "] = ", ToMemory(node.type, value), ";\n");
    }
    slots_.push_back(statement.place);
    if (folds()) {
      if (is_cut()) {
        StrAppend(&text_, "    staged_addends[", open_slots_, "][threadIdx.x] = ", value, ";\n");
      } else {
        Fold(Define(node.type, StrCat("live ? ", value, " : 0.0")), 1);
      }
      if (++open_slots_ == shape_.sums_per_accumulator) CloseAccumulator();
      return;
    }
    const std::string sum = NewAccumulator(1);
    if (node.opcode == Opcode::kMul) {
      const std::string a = Read(node.operands[0]);
      const std::string b = Read(node.operands[1]);
      StrAppend(&text_, "    ", sum, " = fma(", a, ", ", b, ", ", sum, ");\n");
    } else {
      StrAppend(&text_, "    ", sum, " += ", value, ";\n");
    }
  }

  // `addend` holds `width` sums. Two of one width make one of twice that, as digits carry.
  void Fold(std::string addend, size_t width) {
    for (; unpaired_.contains(width); width *= 2) {
      addend = Define(compiler::Type::kReal, StrCat("Fold(", unpaired_.extract(width).mapped(),
                                                    ", ", addend, ", ", width, ")"));
    }
    unpaired_[width] = addend;
  }

  void CloseAccumulator() {
    if (open_slots_ == 0) return;
    const size_t width = shape_.sums_per_accumulator;
    if (is_cut()) unpaired_[width] = StrCat("FoldStaged(", open_slots_, ", live)");
    while (unpaired_.begin()->first < width) Fold("0.0", unpaired_.begin()->first);
    StrAppend(&text_, "    ", NewAccumulator(std::exchange(open_slots_, 0)),
              " += ", unpaired_.begin()->second, ";\n");
    unpaired_.clear();
  }

  // For the newest slots.
  std::string NewAccumulator(size_t slots) {
    std::string name = is_cut() ? Scratch(scratch_words_++) : StrCat("sum", accumulators_.size());
    accumulators_.push_back({name, slots_.size() - slots, slots});
    return name;
  }

  const Graph& body_;
  const Sink sink_;
  const size_t stored_count_, sum_count_, bin_count_;
  const LoopShape shape_;
  std::vector<Value> values_;  // By node.
  uint64_t uniform_count_ = 0, column_count_ = 0;

  std::string text_;  // Of the piece at hand.
  size_t piece_ = 0, statement_count_ = 0, name_count_ = 0;

  size_t scratch_words_;  // The layout's, and then the accumulators of a loop that is cut.

  std::vector<size_t> slots_;
  std::vector<Accumulator> accumulators_;
  size_t open_slots_ = 0;                   // Those that have no accumulator yet.
  std::map<size_t, std::string> unpaired_;  // Their addends, by width.
};

}  // namespace

CudaSource EmitCuda(const compiler::Plan& plan, Use use) {
  CudaSource source{StrCat("constexpr int kThreads = ", kThreadsPerBlock,
                           ";\nconstexpr int kStagedSums = ", kStagedSums,
                           ";\nconstexpr int kSweepWords = ", kSweepWords, ";\n\n", kPrelude)};
  const auto loops = LoopsOf(plan, use);
  const auto has_routine = [](const auto& loop) {
    return std::ranges::any_of(loop.second->nodes, compiler::IsRoutine, &Node::opcode);
  };
  if (std::ranges::any_of(loops, has_routine)) source.text += kLu;
  std::set<Opcode> defined;
  for (const auto& [sink, body] : loops) {
    LoopEmitter(*body, sink, plan).AppendTo(source, defined);
  }
  if (use.gives_products()) {
    StrAppend(&source.text, "\nconstexpr int kTileSide = ", kTileSide, ";\n\n", kProducts);
    for (const Job kind : {Job::kPair, Job::kTile}) {
      StrAppend(&source.text, Signature(kJobNames[static_cast<int>(kind)], kJobFormals),
                kind == Job::kPair ? "  SumPairs" : "  SumTile",
                "(events, stride, squared, weights, values, jobs, out);\n}\n");
    }
  } else if (use.is_sum()) {
    StrAppend(&source.text, Signature(kReduceName, kReduceFormals),
              "  Reduce(blocks, slots, sweeps, partials, totals);\n}\n");
  } else if (CanDraw(plan, use)) {
    StrAppend(
        &source.text, "\nconstexpr long long kBatch = ", Draws::kBatch, ";\n\n", kRejection,
        Signature(kProposeName, kProposeFormals),
        "  Propose(samples, candidates, axes, records, histograms, values, ratios, "
        "thresholds);\n}\n",
        Signature(kAcceptName, kAcceptFormals),
        "  Accept(samples, candidates, axes, longest, AsReal(height), AsReal(integral), records,\n"
        "         values, ratios, thresholds, densities, out);\n}\n");
  }
  return source;
}

}  // namespace gradwire::backends::cuda
