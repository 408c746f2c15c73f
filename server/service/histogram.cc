#include "server/service/histogram.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "gradwire/status_macros.h"

namespace gradwire::service {
namespace {

constexpr int kMostAxes = 8;
constexpr double kInfinity = std::numeric_limits<double>::infinity();

class Axis {
 public:
  explicit Axis(const v1::HistogramAxis& axis) : edges_(axis.edges().data(), axis.edges_size()) {
    if (edges_.size() > 1) density_ = (edges_.size() - 1.0) / (edges_.back() - edges_.front());
  }

  size_t size() const { return edges_.size() + 1; }

  // `x` is not NaN. Most bins are even, so it first tries the one that x would then be in.
  size_t BinOf(double x) const {
    if (edges_.empty() || x < edges_.front()) return 0;
    if (x >= edges_.back()) return edges_.size() - (x == edges_.back() ? 1 : 0);
    if (const double place = (x - edges_.front()) * density_; place < edges_.size() - 1.0) {
      const auto guess = static_cast<size_t>(place);
      if (edges_[guess] <= x && x < edges_[guess + 1]) return guess + 1;
    }
    return std::ranges::upper_bound(edges_, x) - edges_.begin();
  }

 private:
  std::span<const double> edges_;
  double density_ = 0;
};

size_t PartCount(const runtime::SumTask& term) {
  const bool derivatives = term.kernel.kernel != nullptr && term.use.order() > 0;
  return 1 + (derivatives ? term.kernel.kernel->free_count() : 0);
}

absl::Status Check(const runtime::SumTask& term, const ir::Kernel& places,
                   const v1::HistogramRequest& request) {
  if (term.use.reduction != backends::Reduction::kSum || term.use.order() > 1 || term.moments ||
      term.bootstrap || term.weighting != runtime::Weighting::kPlain) {
    return absl::InvalidArgumentError(
        "a histogram takes SUMMAND_VALUE, and no Hessian, moments, bootstrap or weighting");
  }
  if (const ir::Kernel* kernel = term.kernel.kernel.get()) {
    GW_RETURN_IF_ERROR(runtime::CheckPoints(*kernel, term.points));
    if (term.points.count != 1 || kernel->form() == ir::Form::kCache ||
        !kernel->KindOf(kernel->root()).is_real()) {
      return absl::InvalidArgumentError("a histogram takes a real root, at one point");
    }
  }
  const auto is_real = [&](const ir::Output& out) { return places.KindOf(out.value).is_real(); };
  if (places.form() != ir::Form::kCache || std::ssize(places.outputs()) != request.axes_size() ||
      request.axes_size() > kMostAxes || !std::ranges::all_of(places.outputs(), is_real)) {
    return absl::InvalidArgumentError(
        absl::StrCat("a histogram's places must be a cache kernel with one real output for each of "
                     "at most ",
                     kMostAxes, " axes"));
  }
  for (const v1::HistogramAxis& axis : request.axes()) {
    for (int k = 0; k < axis.edges_size(); ++k) {
      if (std::isfinite(axis.edges(k)) && (k == 0 || axis.edges(k - 1) < axis.edges(k))) continue;
      return absl::InvalidArgumentError("a histogram's edges must be finite and rising");
    }
  }
  return absl::OkStatus();
}

// The parts of a kernel's results for a run of events.
class Parts {
 public:
  Parts(size_t count, int64_t stride) : plane_(stride * static_cast<int64_t>(count)) {
    parts_.reserve(count);
    for (size_t k = 0; k < count; ++k) parts_.push_back(plane_.data() + k * stride);
  }

  std::span<double* const> parts() const { return parts_; }

 private:
  backends::Plane plane_;
  std::vector<double*> parts_;
};

class Filler {
 public:
  Filler(const v1::HistogramRequest& request, const runtime::SumTask& term)
      : term_(term), counts_(request.counts()), part_count_(PartCount(term)) {
    axes_.reserve(request.axes_size());
    for (const v1::HistogramAxis& axis : request.axes()) size_ *= axes_.emplace_back(axis).size();
    sums_.resize(size_ * part_count_);
    variances_.resize(size_);
    events_.resize(size_);
    lowest_.resize(axes_.size(), kInfinity);
    highest_.resize(axes_.size(), -kInfinity);
  }

  void Add(backends::Rows rows, const double* weights, std::span<double* const> places,
           std::span<double* const> values) {
    for (int64_t k = 0; k < rows.count; ++k) {
      const double weight = weights == nullptr ? 1 : weights[rows.first + k];
      if (weight == 0) continue;
      const std::optional<size_t> bin = BinOf(places, k);
      if (!bin) {
        Note(*result_.mutable_unplaced(), rows.first + k);
        continue;
      }
      const auto fails = [&](const double* part) { return !std::isfinite(weight * part[k]); };
      if (const auto bad = std::ranges::find_if(values, fails); bad != values.end()) {
        if (!result_.has_invalid()) result_.set_invalid_part(bad - values.begin());
        Note(*result_.mutable_invalid(), rows.first + k);
        continue;
      }
      double* sums = &sums_[*bin * part_count_];
      for (size_t part = 0; part < part_count_; ++part) sums[part] += weight * values[part][k];
      const double value = values[0][k];
      variances_[*bin] += weight * value * (counts_ ? value : weight * value);
      ++events_[*bin];
    }
  }

  v1::Histogram Finish() && {
    for (size_t part = 0; part < part_count_; ++part) {
      for (size_t bin = 0; bin < size_; ++bin) result_.add_sums(sums_[bin * part_count_ + part]);
    }
    result_.mutable_variances()->Add(variances_.begin(), variances_.end());
    result_.mutable_event_counts()->Add(events_.begin(), events_.end());
    result_.mutable_lowest()->Add(lowest_.begin(), lowest_.end());
    result_.mutable_highest()->Add(highest_.begin(), highest_.end());
    return std::move(result_);
  }

 private:
  std::optional<size_t> BinOf(std::span<double* const> places, int64_t k) {
    size_t bin = 0;
    for (size_t axis = 0; axis < axes_.size(); ++axis) {
      const double x = places[axis][k];
      if (std::isnan(x)) return std::nullopt;
      bin = bin * axes_[axis].size() + axes_[axis].BinOf(x);
      if (std::isinf(x)) continue;
      lowest_[axis] = std::min(lowest_[axis], x);
      highest_[axis] = std::max(highest_[axis], x);
    }
    return bin;
  }

  void Note(v1::InvalidEvents& events, int64_t event) const {
    if (events.count() == 0) events.set_first_row(term_.dataset->RowOf(event, term_.first_row));
    events.set_count(events.count() + 1);
  }

  const runtime::SumTask& term_;
  const bool counts_;
  const size_t part_count_;
  std::vector<Axis> axes_;
  size_t size_ = 1;
  std::vector<double> sums_;  // Bin after bin.
  std::vector<double> variances_, lowest_, highest_;
  std::vector<uint64_t> events_;
  v1::Histogram result_;
};

}  // namespace

double HistogramBytes(const v1::HistogramRequest& request, const runtime::SumTask& term) {
  constexpr double kOtherBytes = 256;
  double bins = 1;
  for (const v1::HistogramAxis& axis : request.axes()) bins *= axis.edges_size() + 1.0;
  return kOtherBytes + std::min(bins, 1e18) * (PartCount(term) + 2.0) * sizeof(double);
}

absl::StatusOr<v1::Histogram> FillHistogram(runtime::Runtime& runtime,
                                            const runtime::Caller& caller,
                                            const runtime::SumTask& term,
                                            const runtime::KnownKernel& places,
                                            const v1::HistogramRequest& request) {
  GW_RETURN_IF_ERROR(Check(term, *places.kernel, request));
  const backends::Points at{
      .fixed = {request.fixed_values().data(), static_cast<size_t>(request.fixed_values_size())}};
  GW_RETURN_IF_ERROR(runtime::CheckPoints(*places.kernel, at));
  const runtime::EventSource source(runtime, caller, *term.dataset, term.first_row);
  GW_ASSIGN_OR_RETURN(const backends::Events events, source.For(*places.kernel));
  GW_ASSIGN_OR_RETURN(const auto placing, runtime.kernels.Prepare(caller, places, {}));
  backends::Events read;
  runtime::KernelCache::Prepared weighing{};
  if (term.kernel.kernel != nullptr) {
    GW_ASSIGN_OR_RETURN(read, source.For(*term.kernel.kernel));
    GW_ASSIGN_OR_RETURN(weighing,
                        runtime.kernels.Prepare(caller, term.kernel, {.yield = term.use.yield}));
  }

  // A run's results stay in the cache, and yet have enough events for many threads.
  constexpr int64_t kRunWords = 1 << 18;
  const size_t part_count = PartCount(term) + request.axes_size();
  const int64_t stride =
      backends::Padded(std::min<int64_t>(events.count, kRunWords / part_count) + 1);
  runtime::Reservation memory(runtime.call_memory.Of(caller.tenant));
  GW_RETURN_IF_ERROR(memory.ResizeBytes(stride * part_count * sizeof(double)));
  const Parts coordinates(request.axes_size(), stride), values(PartCount(term), stride);
  std::fill_n(values.parts()[0], stride, 1.0);

  Filler filler(request, term);
  for (int64_t first = 0; first < events.count; first += stride) {
    GW_RETURN_IF_ERROR(caller.cancellation.Check());
    const backends::Rows rows{first, std::min(stride, events.count - first)};
    GW_RETURN_IF_ERROR(
        placing.program->Evaluate(events, rows, at[0], coordinates.parts(), caller.cancellation));
    if (weighing.program != nullptr) {
      GW_RETURN_IF_ERROR(weighing.program->Evaluate(read, rows, term.points[0], values.parts(),
                                                    caller.cancellation));
    }
    filler.Add(rows, events.weights ? events.weights->data() : nullptr, coordinates.parts(),
               values.parts());
    caller.CountEvents(rows.count);
  }
  return std::move(filler).Finish();
}

}  // namespace gradwire::service
