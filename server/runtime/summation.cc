#include "server/runtime/summation.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <deque>
#include <utility>

#include "gradwire/status_macros.h"
#include "server/runtime/event_source.h"
#include "server/runtime/invalid_events.h"

namespace gradwire::runtime {
namespace {

using backends::PassInput;
using backends::Points;
using backends::Program;
using backends::StoredColumns;
using backends::Use;
using Numbers = std::vector<double>;
using Held = std::vector<std::shared_ptr<const StoredColumns>>;
using Kept = LruCache<StoredColumns>::Made;

constexpr size_t kMostDirections = 64;  // In one pass.
// A shared pass holds the stored columns and the memory of all its terms. Past these it gains
// little.
constexpr size_t kMostSharingTerms = 64;
constexpr uint64_t kMostSharedBytes = 16 << 20;

bool AllFinite(std::span<const double> numbers) {
  return std::ranges::all_of(numbers, [](double number) { return std::isfinite(number); });
}

MatrixRows RowsOf(const Term& term) {
  return term.matrix_rows.value_or(MatrixRows{0, term.kernel.kernel->free_count()});
}

// What a factorised sum keeps of a dataset.
struct Reduced : StoredColumns {
  explicit Reduced(Numbers words) : words(std::move(words)) {}
  const Numbers words;
};

EventSource SourceOf(Runtime& runtime, const Caller& caller, const Term& term) {
  return {runtime, caller, *term.dataset, term.first_row, term.bootstrap_seed};
}

class Summation {
 public:
  Summation(Runtime& runtime, const Caller& caller, const Term& term)
      : runtime_(runtime),
        caller_(caller),
        term_(term),
        kernel_(*term.kernel.kernel),
        source_(SourceOf(runtime, caller, term)),
        memory_(runtime.call_memory.Of(caller.tenant)) {}

  absl::StatusOr<std::vector<PointSum>> Run() {
    GW_RETURN_IF_ERROR(Check());
    if (term_.use.order() == 2) return Finish({});
    GW_ASSIGN_OR_RETURN(const Numbers results, Results(term_.use, term_.points));
    return Finish(results);
  }

  // Comes first, so that a missing column is refused before anything is compiled.
  absl::Status Check() {
    GW_RETURN_IF_ERROR(CheckTerm(term_, runtime_.call_limits));
    GW_RETURN_IF_ERROR(CheckPoints(kernel_, term_.points));
    return term_.bootstrap_seed ? absl::OkStatus() : NeedEvents();
  }

  // The result lasts as long as this does and `held` is kept.
  absl::StatusOr<PassInput> InputFor(const KernelCache::Prepared& prepared, Held& held) {
    PassInput input{&events_};
    if (prepared.basis) {
      GW_ASSIGN_OR_RETURN(const auto reduced, Reduce(*prepared.basis));
      input.products = static_cast<const Reduced&>(*held.emplace_back(reduced)).words;
    }
    if (!prepared.collapsed) GW_RETURN_IF_ERROR(NeedEvents());
    GW_ASSIGN_OR_RETURN(const auto stored, Store(*prepared.program));
    input.stored = held.emplace_back(stored).get();
    GW_RETURN_IF_ERROR(memory_.ResizeBytes(0));
    return input;
  }

  // A point at which a rewritten program cannot be trusted is run as written.
  absl::Status Mend(const Program& program, Use use, Points points, Numbers& results) {
    if (!program.rewritten()) return absl::OkStatus();
    const size_t width = results.size() / points.count;
    std::vector<size_t> doubtful;
    Numbers free;
    for (size_t k = 0; k < points.count; ++k) {
      if (AllFinite({&results[k * width], width})) continue;
      doubtful.push_back(k);
      free.insert(free.end(), points[k].free.begin(), points[k].free.end());
    }
    if (doubtful.empty()) return absl::OkStatus();
    use.as_written = true;
    GW_ASSIGN_OR_RETURN(const Numbers plain, Results(use, {doubtful.size(), free, points.fixed}));
    for (size_t k = 0; k < doubtful.size(); ++k) {
      std::copy_n(&plain[k * width], width, &results[doubtful[k] * width]);
    }
    return absl::OkStatus();
  }

  // `results` is empty for a Hessian, which brings its own.
  absl::StatusOr<std::vector<PointSum>> Finish(const Numbers& results) {
    std::vector<PointSum> sums(term_.points.count);
    const size_t width = results.size() / sums.size();
    for (size_t k = 0; k < sums.size(); ++k) {
      sums[k].parts.assign(results.begin() + k * width, results.begin() + (k + 1) * width);
      const backends::Point point = term_.points[k];
      if (term_.use.order() == 2) GW_RETURN_IF_ERROR(AddHessian(point, sums[k]));
      if (term_.moments) GW_RETURN_IF_ERROR(AddMoments(point, sums[k]));
      if (AllFinite(sums[k].parts) && AllFinite(sums[k].hessian) && AllFinite(sums[k].moments)) {
        continue;
      }
      GW_RETURN_IF_ERROR(NeedEvents());
      GW_ASSIGN_OR_RETURN(sums[k].invalid, FindInvalidEvents(runtime_, caller_, term_.kernel,
                                                             term_.use, events_, point));
    }
    caller_.CountEvents(term_.dataset->row_count * sums.size());
    return sums;
  }

 private:
  // A collapsed sum whose matrix is kept never calls this, and so resamples nothing.
  absl::Status NeedEvents() {
    if (has_events_) return absl::OkStatus();
    GW_ASSIGN_OR_RETURN(events_, source_.For(kernel_));
    has_events_ = true;
    return absl::OkStatus();
  }

  // One after another.
  absl::StatusOr<Numbers> Results(Use use, Points points) {
    GW_ASSIGN_OR_RETURN(const auto prepared, runtime_.kernels.Prepare(caller_, term_.kernel, use));
    const Program& program = *prepared.program;
    Held held;
    GW_ASSIGN_OR_RETURN(const PassInput input, InputFor(prepared, held));
    points.products = input.products;
    GW_RETURN_IF_ERROR(StartPass(program, points.count));
    GW_ASSIGN_OR_RETURN(Numbers results,
                        program.Sum(events_, input.stored, points, caller_.cancellation));
    GW_RETURN_IF_ERROR(Mend(program, use, points, results));
    return results;
  }

  // Each row is the product with a unit vector, and the rows are the points of one pass.
  absl::Status AddHessian(backends::Point point, PointSum& sum) {
    const size_t size = kernel_.free_count();
    const size_t row_parts = compiler::GradientParts(kernel_);
    const size_t width = compiler::ResultParts(kernel_, term_.use);
    const MatrixRows rows = RowsOf(term_);
    for (size_t done = 0; done == 0 || done < rows.count; done += kMostDirections) {
      const size_t count = std::clamp<size_t>(rows.count - done, 1, kMostDirections);
      Numbers free(count * 2 * size);
      for (size_t k = 0; size > 0 && k < count; ++k) {
        std::ranges::copy(point.free, &free[k * 2 * size]);
        free[k * 2 * size + size + rows.first + done + k] = 1;
      }
      GW_ASSIGN_OR_RETURN(const Numbers results, Results(term_.use, {count, free, point.fixed}));
      if (done == 0) sum.parts.assign(results.begin(), results.begin() + width - row_parts);
      for (size_t k = 1; k <= count; ++k) {
        const auto end = results.begin() + k * width;
        sum.hessian.insert(sum.hessian.end(), end - row_parts, end);
      }
    }
    return absl::OkStatus();
  }

  absl::Status AddMoments(backends::Point point, PointSum& sum) {
    const Use use{term_.use.reduction, backends::Yield::kMoments};
    GW_ASSIGN_OR_RETURN(const auto prepared, runtime_.kernels.Prepare(caller_, term_.kernel, use));
    GW_ASSIGN_OR_RETURN(const Numbers words, Products(*prepared.program, point));
    const size_t size = 1 + kernel_.free_count();
    sum.moments.assign(words.begin(), words.begin() + size);
    const MatrixRows rows = RowsOf(term_);
    for (size_t row = 1 + rows.first; row <= rows.first + rows.count; ++row) {
      const auto start = words.begin() + row * size;
      sum.moments.insert(sum.moments.end(), start + 1, start + size);
    }
    return absl::OkStatus();
  }

  absl::StatusOr<Numbers> Products(const Program& program, backends::Point point) {
    GW_RETURN_IF_ERROR(NeedEvents());
    GW_ASSIGN_OR_RETURN(const auto stored, Store(program));
    GW_RETURN_IF_ERROR(StartPass(program, 1));
    return program.Products(events_, stored.get(), point, caller_.cancellation);
  }

  // Each piece but the last has a fixed length, given the kind, so no two keys run together.
  std::string Key(const char* kind, const std::string& storage, bool with_weights) const {
    std::string key = absl::StrCat(caller_.Key(term_.dataset->id), term_.kernel.id, kind, storage,
                                   source_.Key(kernel_, with_weights));
    const std::span<const double> fixed = term_.points.fixed;
    return key.append(reinterpret_cast<const char*>(fixed.data()), fixed.size_bytes());
  }

  // Null if there is nothing to store, or no room for it.
  absl::StatusOr<std::shared_ptr<const StoredColumns>> Store(const Program& program) {
    const uint64_t bytes = program.StoredBytes(events_);
    if (bytes == 0) return nullptr;
    const std::string key =
        Key("/columns/", program.StorageKey(), runtime_.backend.stores_weights());
    return runtime_.stored_columns.FindOrFill(caller_, key, bytes + key.size(), [&] {
      return program.Store(events_, term_.points.fixed, caller_.cancellation);
    });
  }

  absl::StatusOr<std::shared_ptr<const StoredColumns>> Reduce(const Program& basis) {
    const std::string key = Key("/reduced/", "", /*with_weights=*/true);
    return runtime_.kept_on_host().FindOrMake(caller_, key, [&]() -> absl::StatusOr<Kept> {
      GW_ASSIGN_OR_RETURN(Numbers words, Products(basis, {{}, term_.points.fixed}));
      const uint64_t bytes = words.size() * sizeof(double) + key.size();
      return Kept{std::make_shared<Reduced>(std::move(words)), bytes};
    });
  }

  // Comes before each pass, and after whatever may have made the call wait.
  absl::Status StartPass(const Program& program, size_t points) {
    GW_RETURN_IF_ERROR(caller_.cancellation.Check());
    return memory_.ResizeBytes(program.WorkingBytes(events_, points));
  }

  Runtime& runtime_;
  const Caller& caller_;
  const Term& term_;
  const ir::Kernel& kernel_;
  const EventSource source_;
  Reservation memory_;  // For the pass in progress.
  backends::Events events_;
  bool has_events_ = false;
};

bool SameBits(std::span<const double> a, std::span<const double> b) {
  const auto bits = [](double number) { return std::bit_cast<uint64_t>(number); };
  return std::ranges::equal(a, b, {}, bits, bits);
}

// How many terms, from the first, may share a pass. None may that needs a plane made for it, since
// the call would have to hold all those planes at once.
size_t CountAlike(std::span<const Term> terms, uint64_t most_rows) {
  const Term& first = terms[0];
  const auto supplied = [](const ir::Input& input) { return ir::IsSupplied(input.name); };
  if (first.use.order() == 2 || std::ranges::any_of(first.kernel.kernel->inputs(), supplied)) {
    return 1;
  }
  size_t count = 0;
  uint64_t rows = 0;
  for (const Term& term : terms.first(std::min(terms.size(), kMostSharingTerms))) {
    rows += term.dataset->row_count;
    if (rows > most_rows || term.bootstrap_seed || term.moments ||
        term.kernel.id != first.kernel.id || term.use != first.use ||
        term.points.count != first.points.count || !SameBits(term.points.free, first.points.free) ||
        !SameBits(term.points.fixed, first.points.fixed)) {
      break;
    }
    ++count;
  }
  return std::max<size_t>(count, 1);
}

// Returns how many it has summed, which is at least one. A later term that fails before the pass is
// left out with those after it, so that it fails in its own turn if it does so alone.
absl::StatusOr<size_t> SumInOnePass(Runtime& runtime, const Caller& caller,
                                    std::span<const Term> terms, TakeSums take) {
  const Term& first = terms[0];
  std::deque<Summation> summations;
  GW_RETURN_IF_ERROR(summations.emplace_back(runtime, caller, first).Check());
  GW_ASSIGN_OR_RETURN(const auto prepared,
                      runtime.kernels.Prepare(caller, first.kernel, first.use));
  const Program& program = *prepared.program;

  std::vector<Numbers> results;
  {
    Reservation memory(runtime.call_memory.Of(caller.tenant));
    uint64_t bytes = 0;
    Held held;
    std::vector<PassInput> inputs;
    const auto add = [&](Summation& summation) -> absl::Status {
      GW_ASSIGN_OR_RETURN(const PassInput input, summation.InputFor(prepared, held));
      bytes += program.WorkingBytes(*input.events, first.points.count);
      GW_RETURN_IF_ERROR(memory.ResizeBytes(bytes));
      inputs.push_back(input);
      bytes += input.products.size_bytes();  // Held while others are made, even with no room.
      return absl::OkStatus();
    };
    GW_RETURN_IF_ERROR(add(summations[0]));
    for (const Term& term : terms.subspan(1)) {
      if (bytes > kMostSharedBytes) break;
      Summation& summation = summations.emplace_back(runtime, caller, term);
      if (!summation.Check().ok() || !add(summation).ok()) {
        summations.pop_back();
        break;
      }
    }
    GW_RETURN_IF_ERROR(caller.cancellation.Check());
    GW_ASSIGN_OR_RETURN(results, program.SumEach(inputs, first.points, caller.cancellation));
  }

  for (size_t k = 0; k < results.size(); ++k, summations.pop_front()) {
    GW_RETURN_IF_ERROR(summations.front().Mend(program, first.use, first.points, results[k]));
    GW_ASSIGN_OR_RETURN(const auto sums, summations.front().Finish(results[k]));
    GW_RETURN_IF_ERROR(take(terms[k], sums));
  }
  return results.size();
}

}  // namespace

absl::Status CheckTerm(const Term& term, const CallLimits& limits) {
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

uint64_t NumbersPerPoint(const Term& term) {
  const ir::Kernel& kernel = *term.kernel.kernel;
  const uint64_t row = compiler::GradientParts(kernel);
  const uint64_t rows = RowsOf(term).count;
  return compiler::OutputParts(kernel) + (term.use.order() > 0 ? row : 0) +
         (term.use.order() == 2 ? rows * row : 0) + (term.moments ? 1 + row + rows * row : 0);
}

absl::StatusOr<double> WeightSum(Runtime& runtime, const Caller& caller, const Term& term) {
  return SourceOf(runtime, caller, term).WeightSum();
}

absl::StatusOr<std::vector<PointSum>> Sum(Runtime& runtime, const Caller& caller,
                                          const Term& term) {
  return Summation(runtime, caller, term).Run();
}

absl::Status SumEach(Runtime& runtime, const Caller& caller, std::span<const Term> terms,
                     TakeSums take) {
  const std::optional<uint64_t> most_rows = runtime.backend.shared_pass_rows();
  while (!terms.empty()) {
    size_t done = most_rows ? CountAlike(terms, *most_rows) : 1;
    if (done > 1) {
      GW_ASSIGN_OR_RETURN(done, SumInOnePass(runtime, caller, terms.first(done), take));
    } else {
      GW_ASSIGN_OR_RETURN(const auto sums, Sum(runtime, caller, terms[0]));
      GW_RETURN_IF_ERROR(take(terms[0], sums));
    }
    terms = terms.subspan(done);
  }
  return absl::OkStatus();
}

}  // namespace gradwire::runtime
