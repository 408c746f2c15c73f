#include "server/runtime/term_sum.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "gradwire/status_macros.h"
#include "server/compiler/centres.h"
#include "server/overload.h"
#include "server/runtime/invalid_events.h"

namespace gradwire::runtime {
namespace {

using backends::PassInput;
using backends::Points;
using backends::Program;
using backends::Use;
using Numbers = TermSum::Numbers;
using Kept = LruCache<backends::StoredColumns>::Made;

// In one pass. A device takes more if they are short, since it must be waited for.
constexpr size_t kMostDirections = 64, kMostDirectedWordsOnDevice = 64 << 10;

bool AllFinite(std::span<const double> numbers) {
  return std::ranges::all_of(numbers, [](double number) { return std::isfinite(number); });
}

// What a factorised sum keeps of a dataset.
struct Reduced : backends::StoredColumns {
  explicit Reduced(Numbers words) : words(std::move(words)) {}
  const Numbers words;
};

// With the rows that it wants of a Hessian.
Points PointsOf(const SumTask& term) {
  Points points = term.points;
  if (term.use.order() == 2) points.hessian_rows = RowsOf(term);
  return points;
}

// A row of a Hessian is its product with a unit vector, so each row of each point is a point with a
// direction. The value needs one even if no row is asked for.
size_t RowsAPoint(const Points& points) { return std::max<size_t>(points.hessian_rows.count, 1); }

// So many of those from `first` on, each with `size` free values and then its direction.
Numbers Directed(const Points& points, size_t size, size_t first, size_t count) {
  const size_t rows = RowsAPoint(points);
  Numbers free(count * 2 * size);
  for (size_t k = 0; size > 0 && k < count; ++k) {
    std::ranges::copy(points[(first + k) / rows].free, &free[k * 2 * size]);
    free[k * 2 * size + size + points.hessian_rows.first + (first + k) % rows] = 1;
  }
  return free;
}

// `products` are the results of those from `first` on. All but a point's first give only their row.
void AppendRows(const ir::Kernel& kernel, Use use, const Points& points, size_t first,
                const Numbers& products, Numbers& results) {
  const size_t width = compiler::ResultParts(kernel, use);
  const size_t head = width - compiler::GradientParts(kernel);
  for (size_t k = 0; k < products.size() / width; ++k) {
    const double* own = &products[k * width];
    results.insert(results.end(), own + ((first + k) % RowsAPoint(points) == 0 ? 0 : head),
                   own + width);
  }
}

}  // namespace

MatrixRows RowsOf(const SumTask& term) {
  return term.matrix_rows.value_or(MatrixRows{0, term.kernel.kernel->free_count()});
}

TermSum::TermSum(Runtime& runtime, const Caller& caller, const SumTask& term, Time began)
    : runtime_(runtime),
      caller_(caller),
      term_(term),
      began_(began),
      kernel_(*term.kernel.kernel),
      source_(runtime, caller, *term.dataset, term.first_row, term.bootstrap, term.weighting),
      memory_(runtime.call_memory.Of(caller.tenant)) {}

absl::Status TermSum::Check() {
  GW_RETURN_IF_ERROR(CheckTerm(term_, runtime_.call_limits));
  GW_RETURN_IF_ERROR(CheckPoints(kernel_, term_.points));
  return term_.bootstrap ? absl::OkStatus() : NeedEvents();
}

absl::StatusOr<std::vector<PointSum>> TermSum::Run() {
  if (term_.moments && term_.only_moments) {
    const size_t matrix = PointsOf(term_).hessian_rows.count * compiler::GradientParts(kernel_);
    const size_t head = compiler::OutputParts(kernel_) + compiler::GradientParts(kernel_);
    return Finish(Numbers(term_.points.count * (head + matrix)));
  }
  GW_ASSIGN_OR_RETURN(const Numbers results, Results(term_.use, PointsOf(term_)));
  return Finish(results);
}

absl::StatusOr<std::vector<PointSum>> TermSum::Run(const KernelCache::Prepared& prepared) {
  GW_ASSIGN_OR_RETURN(const Numbers results, Results(prepared, term_.use, PointsOf(term_)));
  return Finish(results);
}

absl::StatusOr<PassInput> TermSum::InputFor(const KernelCache::Prepared& prepared, Held& held) {
  PassInput input{&events_};
  if (prepared.basis) {
    GW_ASSIGN_OR_RETURN(const auto reduced, Reduce(*prepared.basis));
    input.products = static_cast<const Reduced&>(*held.emplace_back(reduced)).words;
  }
  if (!prepared.collapsed()) GW_RETURN_IF_ERROR(NeedEvents());
  GW_ASSIGN_OR_RETURN(const auto stored, Store(*prepared.program));
  input.stored = held.emplace_back(stored).get();
  GW_RETURN_IF_ERROR(memory_.ResizeBytes(0));
  return input;
}

absl::StatusOr<std::vector<PointSum>> TermSum::AfterPass(const Program& program, Numbers results) {
  GW_RETURN_IF_ERROR(Mend(program, term_.use, PointsOfLoop(program), results));
  if (!GoesByRows(program)) return Finish(results);
  Numbers matrices;
  AppendRows(kernel_, term_.use, PointsOf(term_), 0, results, matrices);
  return Finish(matrices);
}

bool TermSum::GoesByRows(const Program& program) const {
  return term_.use.order() == 2 && !program.whole_hessian();
}

size_t TermSum::MostDirections() const {
  if (runtime_.backend.host_threads() > 0) return kMostDirections;
  return std::max(kMostDirections, kMostDirectedWordsOnDevice / (2 * kernel_.free_count() + 1));
}

// On the host, the rows of one Hessian are work enough for a pass.
bool TermSum::LoopsOnce(const KernelCache::Prepared& prepared) const {
  if (!prepared.has_code || !GoesByRows(*prepared.program)) return prepared.has_code;
  return runtime_.backend.host_threads() == 0 &&
         term_.points.count * RowsAPoint(PointsOf(term_)) <= MostDirections();
}

Points TermSum::PointsOfLoop(const Program& program) {
  const Points points = PointsOf(term_);
  if (!GoesByRows(program)) return points;
  const size_t count = points.count * RowsAPoint(points);
  if (directed_.empty()) directed_ = Directed(points, kernel_.free_count(), 0, count);
  return {count, directed_, points.fixed};
}

// A collapsed sum whose matrix is kept never calls this, and so resamples nothing.
absl::Status TermSum::NeedEvents() {
  if (has_events_) return absl::OkStatus();
  GW_ASSIGN_OR_RETURN(events_, source_.For(kernel_));
  has_events_ = true;
  return absl::OkStatus();
}

absl::StatusOr<Numbers> TermSum::Results(Use use, Points points) {
  GW_ASSIGN_OR_RETURN(const auto prepared, runtime_.kernels.Prepare(caller_, term_.kernel, use));
  return Results(prepared, use, points);
}

absl::StatusOr<Numbers> TermSum::Results(const KernelCache::Prepared& prepared, Use use,
                                         Points points) {
  const bool by_rows = use.order() == 2 && !prepared.program->whole_hessian();
  return by_rows ? RowByRow(prepared, use, points) : Pass(prepared, use, points);
}

absl::StatusOr<Numbers> TermSum::RowByRow(const KernelCache::Prepared& prepared, Use use,
                                          Points points) {
  const size_t all = points.count * RowsAPoint(points), row = compiler::GradientParts(kernel_);
  Numbers results;
  results.reserve(points.count * (compiler::OutputParts(kernel_) + row) + all * row);
  for (size_t done = 0; done < all; done += MostDirections()) {
    const size_t count = std::min(all - done, MostDirections());
    const Numbers free = Directed(points, kernel_.free_count(), done, count);
    GW_ASSIGN_OR_RETURN(const Numbers products, Pass(prepared, use, {count, free, points.fixed}));
    AppendRows(kernel_, use, points, done, products, results);
  }
  return results;
}

absl::StatusOr<Numbers> TermSum::Pass(const KernelCache::Prepared& prepared, Use use,
                                      Points points) {
  const Program& program = *prepared.program;
  Held held;
  GW_ASSIGN_OR_RETURN(const PassInput input, InputFor(prepared, held));
  points.products = input.products;
  GW_RETURN_IF_ERROR(StartPass(program, points.count));
  absl::StatusOr<Numbers> results =
      program.Sum(events_, input.stored, points, caller_.cancellation);
  if (input.stored != nullptr && WaitingMayHelp(results.status())) {
    held.pop_back();  // The stored columns may have taken the last of a GPU's memory.
    results = program.Sum(events_, nullptr, points, caller_.cancellation);
  }
  GW_RETURN_IF_ERROR(results.status());
  GW_RETURN_IF_ERROR(Mend(program, use, points, *results));
  return results;
}

// A point at which a rewritten program cannot be trusted is run as written.
absl::Status TermSum::Mend(const Program& program, Use use, Points points, Numbers& results) {
  if (!program.rewritten()) return absl::OkStatus();
  const size_t width = results.size() / points.count;
  std::vector<size_t> doubtful;
  Numbers free;
  Fallbacks& fallbacks = term_.kernel.FallbacksOf(use);
  fallbacks.points += points.count;
  for (size_t k = 0; k < points.count; ++k) {
    if (AllFinite({&results[k * width], width})) continue;
    ++fallbacks.as_written;
    if (caller_.usage != nullptr) ++caller_.usage->fallbacks;
    if (program.whole_hessian()) {
      GW_RETURN_IF_ERROR(MendHessian({1, points[k].free, points.fixed, {}, points.hessian_rows},
                                     {&results[k * width], width}));
      continue;
    }
    doubtful.push_back(k);
    free.insert(free.end(), points[k].free.begin(), points[k].free.end());
  }
  if (doubtful.empty()) return absl::OkStatus();
  use.as_written = true;
  GW_ASSIGN_OR_RETURN(const auto prepared, runtime_.kernels.Prepare(caller_, term_.kernel, use));
  GW_ASSIGN_OR_RETURN(const Numbers plain,
                      Pass(prepared, use, {doubtful.size(), free, points.fixed}));
  for (size_t k = 0; k < doubtful.size(); ++k) {
    std::copy_n(&plain[k * width], width, &results[doubtful[k] * width]);
  }
  return absl::OkStatus();
}

// Only what failed is run again, so that a row's bits do not depend on which others are asked for.
// A row takes a pass of its own then, which is not spent on a point whose value is invalid.
absl::Status TermSum::MendHessian(Points point, std::span<double> result) {
  const size_t row_parts = compiler::GradientParts(kernel_);
  const size_t head = compiler::OutputParts(kernel_) + row_parts;
  Use use = term_.use;
  use.as_written = true;
  use.yield = backends::Yield::kGradient;
  if (!AllFinite(result.first(head))) {
    GW_ASSIGN_OR_RETURN(const Numbers plain, Results(use, {1, point.free, point.fixed}));
    std::ranges::copy(plain, result.begin());
  }
  const std::span<double> matrix = result.subspan(head);
  if (!AllFinite(result.first(head - row_parts))) {
    std::ranges::fill(matrix, std::numeric_limits<double>::quiet_NaN());
    return absl::OkStatus();
  }

  use.yield = backends::Yield::kHessianProduct;
  const MatrixRows rows = point.hessian_rows;
  for (size_t first = 0, end = 0; first < rows.count; first = ++end) {
    while (end < rows.count && !AllFinite(matrix.subspan(end * row_parts, row_parts))) ++end;
    if (end == first) continue;
    point.hessian_rows = {rows.first + first, end - first};
    GW_ASSIGN_OR_RETURN(const Numbers plain, Results(use, point));
    std::ranges::copy(std::span(plain).subspan(head), &matrix[first * row_parts]);
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<PointSum>> TermSum::Finish(const Numbers& results) {
  std::vector<PointSum> sums(term_.points.count);
  const size_t width = results.size() / sums.size();
  const size_t matrix = PointsOf(term_).hessian_rows.count * compiler::GradientParts(kernel_);
  for (size_t k = 0; k < sums.size(); ++k) {
    const double* end = results.data() + (k + 1) * width;
    sums[k].parts.assign(end - width, end - matrix);
    sums[k].hessian.assign(end - matrix, end);
    const backends::Point point = term_.points[k];
    if (term_.moments) GW_RETURN_IF_ERROR(AddMoments(point, sums[k]));
    if (term_.skip_invalid_search) continue;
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

absl::Status TermSum::AddMoments(backends::Point point, PointSum& sum) {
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

absl::StatusOr<Numbers> TermSum::Products(const Program& program, backends::Point point) {
  GW_RETURN_IF_ERROR(NeedEvents());
  GW_ASSIGN_OR_RETURN(const auto stored, Store(program));
  GW_RETURN_IF_ERROR(StartPass(program, 1));
  return program.Products(events_, stored.get(), point, caller_.cancellation);
}

// Each piece but the last has a fixed length, given the kind, so no two keys run together.
std::string TermSum::Key(const char* kind, const std::string& storage, bool with_weights) const {
  std::string key = absl::StrCat(caller_.Key(term_.dataset->id), term_.kernel.id, kind, storage,
                                 source_.Key(kernel_, with_weights));
  const std::span<const double> fixed = term_.points.fixed;
  return key.append(reinterpret_cast<const char*>(fixed.data()), fixed.size_bytes());
}

TermSum::Stored TermSum::Store(const Program& program) {
  const uint64_t bytes = program.StoredBytes(events_);
  if (bytes == 0 || term_.once) return nullptr;
  const std::string key = Key("/columns/", program.StorageKey(), runtime_.backend.stores_weights());
  const auto fill = [&] {
    return program.Store(events_, term_.points.fixed, caller_.cancellation);
  };
  Stored stored =
      runtime_.stored_columns.FindOrFill(caller_, key, bytes + key.size(), fill, began_);
  // Another process may hold what the budget promised. The events then pass through.
  if (WaitingMayHelp(stored.status())) return nullptr;
  return stored;
}

TermSum::Stored TermSum::Reduce(const Program& basis) {
  const std::string key = Key("/reduced/", "", /*with_weights=*/true);
  return runtime_.kept_on_host().FindOrMake(caller_, key, [&]() -> absl::StatusOr<Kept> {
    Numbers fixed(term_.points.fixed.begin(), term_.points.fixed.end());
    fixed.resize(fixed.size() + basis.centre_count());
    GW_ASSIGN_OR_RETURN(Numbers words, Products(basis, {{}, fixed}));
    if (basis.centre_count() > 0) {
      const std::span<double> centres = std::span(fixed).last(basis.centre_count());
      compiler::FindCentres(words, centres);
      GW_ASSIGN_OR_RETURN(words, Products(basis, {{}, fixed}));
      words.insert(words.end(), centres.begin(), centres.end());
    }
    const uint64_t bytes = words.size() * sizeof(double) + key.size();
    return Kept{std::make_shared<Reduced>(std::move(words)), bytes};
  });
}

// Comes before each pass, and after whatever may have made the call wait.
absl::Status TermSum::StartPass(const Program& program, size_t points) {
  GW_RETURN_IF_ERROR(caller_.cancellation.Check());
  return memory_.ResizeBytes(program.WorkingBytes(events_, points));
}

}  // namespace gradwire::runtime
