#include "server/runtime/summation.h"

#include <algorithm>
#include <bit>
#include <deque>
#include <utility>

#include "gradwire/status_macros.h"
#include "server/overload.h"
#include "server/runtime/event_source.h"
#include "server/runtime/term_sum.h"

namespace gradwire::runtime {
namespace {

using backends::PassInput;
using backends::PassPart;
using Prepared = KernelCache::Prepared;

// A shared pass holds the programs, the stored columns and the memory of all its terms. Past these
// it gains little.
constexpr size_t kMostTermsOnHost = 64, kMostTermsOnDevice = 8192;
constexpr uint64_t kMostSharedBytes = 16 << 20;
// It is only for speed, so it stops at this part of a tenant's memory, and crowds out no other
// call.
constexpr uint64_t kPassesInShare = 64;

bool SameBits(std::span<const double> a, std::span<const double> b) {
  const auto bits = [](double number) { return std::bit_cast<uint64_t>(number); };
  return std::ranges::equal(a, b, {}, bits, bits);
}

bool SamePoints(const backends::Points& a, const backends::Points& b) {
  return a.count == b.count && a.hessian_rows == b.hessian_rows && SameBits(a.free, b.free) &&
         SameBits(a.fixed, b.fixed);
}

bool IsDevice(const backends::Backend& backend) { return backend.host_threads() == 0; }

// At most, of the weights and supplied inputs that are made for a term.
uint64_t BytesOfMadePlanes(const SumTask& term) {
  const auto supplied = [](const ir::Input& input) { return ir::IsSupplied(input.name); };
  const uint64_t planes = std::ranges::count_if(term.kernel.kernel->inputs(), supplied) +
                          (term.bootstrap || term.weighting != Weighting::kPlain ? 1 : 0);
  return planes * (term.dataset->row_count + 1) * sizeof(double);
}

// A pass holds the made planes of all its terms at once. That pays only for small ones on a device,
// where each would otherwise cost a launch and a wait.
bool MayShare(const backends::Backend& backend, const SumTask& term) {
  constexpr uint64_t kSmallBytes = 256 << 10;
  return !term.moments && BytesOfMadePlanes(term) <= (IsDevice(backend) ? kSmallBytes : 0);
}

// Neighbouring terms whose event loops run together. For the length of one call.
class SharedPass {
 public:
  SharedPass(Runtime& runtime, const Caller& caller, TermSum::Time began)
      : runtime_(runtime),
        caller_(caller),
        began_(began),
        memory_(runtime.call_memory.Of(caller.tenant)) {}

  // Takes in the first term, and as many after it as fit. One that fails is left out, so that it
  // fails in its own turn if it does so alone. So is one that has yet to be compiled, since nothing
  // should be held for that long.
  absl::Status Gather(std::span<const SumTask> terms, uint64_t most_rows) {
    Member& first = members_.emplace_back(runtime_, caller_, terms[0], began_);
    GW_RETURN_IF_ERROR(first.sum.Check());
    GW_ASSIGN_OR_RETURN(first.prepared,
                        runtime_.kernels.Prepare(caller_, terms[0].kernel, terms[0].use));
    GW_RETURN_IF_ERROR(AddLoop(first));
    const uint64_t most_bytes =
        std::min(kMostSharedBytes, memory_.share().capacity() / kPassesInShare);
    const size_t most_terms = IsDevice(runtime_.backend) ? kMostTermsOnDevice : kMostTermsOnHost;
    for (size_t k = 1; k < std::min(terms.size(), most_terms); ++k) {
      const SumTask& term = terms[k];
      if (!MayShare(runtime_.backend, term) || bytes_ > most_bytes) break;
      const bool same = term.kernel.id == terms[k - 1].kernel.id && term.use == terms[k - 1].use;
      std::optional<Prepared> prepared =
          same ? members_.back().prepared
               : runtime_.kernels.FindPrepared(caller_, term.kernel, term.use);
      if (!prepared) break;
      Member& member = members_.emplace_back(runtime_, caller_, term, began_);
      member.prepared = *std::move(prepared);
      const bool fits = !member.LoopsOnce() || rows_ + term.dataset->row_count <= most_rows;
      if (!fits || !member.sum.Check().ok() || !AddLoop(member).ok()) {
        members_.pop_back();
        break;
      }
    }
    return absl::OkStatus();
  }

  size_t size() const { return members_.size(); }

  absl::Status Run(TakeSums take) {
    GW_RETURN_IF_ERROR(caller_.cancellation.Check());
    const absl::Status passed = runtime_.backend.SumInOnePass(parts_, caller_.cancellation);
    // A GPU that has no room for all the terms together may have room for each.
    if (!WaitingMayHelp(passed)) GW_RETURN_IF_ERROR(passed);
    held_.clear();
    GW_RETURN_IF_ERROR(memory_.ResizeBytes(0));
    for (; !members_.empty(); members_.pop_front()) {
      Member& member = members_.front();
      GW_ASSIGN_OR_RETURN(const auto sums,
                          passed.ok() ? Finish(member) : member.sum.Run(member.prepared));
      GW_RETURN_IF_ERROR(take(member.term, sums));
    }
    return absl::OkStatus();
  }

 private:
  struct Member {
    Member(Runtime& runtime, const Caller& caller, const SumTask& term, TermSum::Time began)
        : term(term), sum(runtime, caller, term, began) {}

    bool LoopsOnce() const { return sum.LoopsOnce(prepared); }

    const SumTask& term;
    TermSum sum;
    Prepared prepared{};
    size_t part = 0, input = 0;  // If it loops once.
  };

  // Any other term, such as a collapsed sum, holds nothing until its turn after the pass.
  absl::Status AddLoop(Member& member) {
    if (!member.LoopsOnce()) return absl::OkStatus();
    const backends::Program* program = member.prepared.program.get();
    const backends::Points points = member.sum.PointsOfLoop(*program);
    // Directions, and the results that each of them has.
    if (points.free.data() != member.term.points.free.data())
      bytes_ += 2 * points.free.size_bytes();
    GW_ASSIGN_OR_RETURN(PassInput input, member.sum.InputFor(member.prepared, held_));
    bytes_ += program->WorkingBytes(*input.events, points.count) + BytesOfMadePlanes(member.term);
    GW_RETURN_IF_ERROR(memory_.ResizeBytes(bytes_));
    bytes_ += input.products.size_bytes();  // Held while others are made, even with no room.
    rows_ += member.term.dataset->row_count;
    if (parts_.empty() || parts_.back().program != program ||
        !SamePoints(parts_.back().points, points)) {
      parts_.push_back({program, points});
    }
    member.part = parts_.size() - 1;
    member.input = parts_.back().inputs.size();
    parts_.back().inputs.push_back(std::move(input));
    return absl::OkStatus();
  }

  absl::StatusOr<std::vector<PointSum>> Finish(Member& member) {
    if (!member.LoopsOnce()) return member.sum.Run(member.prepared);
    return member.sum.AfterPass(*member.prepared.program,
                                std::move(parts_[member.part].inputs[member.input].results));
  }

  Runtime& runtime_;
  const Caller& caller_;
  const TermSum::Time began_;
  std::deque<Member> members_;
  Reservation memory_;
  TermSum::Held held_;
  std::vector<PassPart> parts_;
  uint64_t bytes_ = 0, rows_ = 0;
};

absl::StatusOr<std::vector<PointSum>> SumAlone(Runtime& runtime, const Caller& caller,
                                               const SumTask& term, TermSum::Time began) {
  TermSum sum(runtime, caller, term, began);
  GW_RETURN_IF_ERROR(sum.Check());
  return sum.Run();
}

}  // namespace

absl::Status CheckTerm(const SumTask& term, const CallLimits& limits) {
  const ir::Kernel& kernel = *term.kernel.kernel;
  if (kernel.form() == ir::Form::kCache) {
    return absl::InvalidArgumentError("a cache kernel cannot be summed");
  }
  if (term.moments && term.use.order() == 0) {
    return absl::InvalidArgumentError("moments are made of gradients, so ask for the gradient too");
  }
  if (term.moments && kernel.derivative_kind().is_complex()) {
    return absl::InvalidArgumentError("moments need a real gradient, not a complex one");
  }
  if (term.moments && kernel.free_count() > limits.moment_parameters) {
    return absl::ResourceExhaustedError(absl::StrCat(
        "the kernel has ", kernel.free_count(), " free parameters, but the limit for moments is ",
        limits.moment_parameters, " (--max_moment_parameters)"));
  }
  if (!term.matrix_rows) return absl::OkStatus();
  if (!term.moments && term.use.order() < 2) {
    return absl::InvalidArgumentError(
        "matrix_rows is set, but no Hessian or moments are asked for");
  }
  const MatrixRows rows = *term.matrix_rows;
  if (rows.count == 0 || rows.first + rows.count > kernel.free_count()) {
    return absl::InvalidArgumentError(
        absl::StrCat("matrix_rows asks for ", rows.count, " rows from row ", rows.first,
                     ", but must ask for at least 1 within the matrix's ", kernel.free_count()));
  }
  return absl::OkStatus();
}

uint64_t NumbersPerPoint(const SumTask& term) {
  const ir::Kernel& kernel = *term.kernel.kernel;
  const uint64_t row = compiler::GradientParts(kernel);
  const uint64_t rows = RowsOf(term).count;
  return compiler::OutputParts(kernel) + (term.use.order() > 0 ? row : 0) +
         (term.use.order() == 2 ? rows * row : 0) + (term.moments ? 1 + row + rows * row : 0);
}

absl::StatusOr<double> CountedCost(Runtime& runtime, const Caller& caller,
                                   const KnownKernel& kernel, backends::Use use, uint64_t rows) {
  GW_ASSIGN_OR_RETURN(const compiler::SumCost cost, runtime.kernels.Cost(caller, kernel, use));
  return cost.Over(rows);
}

absl::StatusOr<double> WeightSum(Runtime& runtime, const Caller& caller, const SumTask& term) {
  return EventSource(runtime, caller, *term.dataset, term.first_row, term.bootstrap, term.weighting)
      .WeightSum();
}

absl::StatusOr<std::vector<PointSum>> Sum(Runtime& runtime, const Caller& caller,
                                          const SumTask& term) {
  return SumAlone(runtime, caller, term, SharedCache::Clock::now());
}

absl::Status SumEach(Runtime& runtime, const Caller& caller, std::span<const SumTask> terms,
                     TakeSums take) {
  const std::optional<uint64_t> most_rows = runtime.backend.shared_pass_rows();
  const TermSum::Time began = SharedCache::Clock::now();
  while (!terms.empty()) {
    size_t done = 1;
    if (most_rows && terms.size() > 1 && MayShare(runtime.backend, terms[0])) {
      SharedPass pass(runtime, caller, began);
      GW_RETURN_IF_ERROR(pass.Gather(terms, *most_rows));
      done = pass.size();
      GW_RETURN_IF_ERROR(pass.Run(take));
    } else {
      GW_ASSIGN_OR_RETURN(const auto sums, SumAlone(runtime, caller, terms[0], began));
      GW_RETURN_IF_ERROR(take(terms[0], sums));
    }
    terms = terms.subspan(done);
  }
  return absl::OkStatus();
}

}  // namespace gradwire::runtime
