#include "server/runtime/event_source.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>
#include <utility>

#include "absl/strings/str_cat.h"
#include "gradwire/status_macros.h"
#include "server/runtime/poisson_counts.h"

namespace gradwire::runtime {
namespace {

using backends::SharedPlane;
using Kept = LruCache<backends::StoredColumns>::Made;

// What the cache's own records take, which matters when there are very many small entries.
constexpr uint64_t kEntryBytes = 512;
constexpr int64_t kRowsBetweenChecks = 64 << 10;

struct Total : backends::StoredColumns {
  explicit Total(double value) : value(value) {}
  const double value;
};

bool Reads(const ir::Kernel& kernel, const char* name) {
  return std::ranges::any_of(kernel.inputs(),
                             [&](const ir::Input& input) { return input.name == name; });
}

double Apply(Weighting weighting, double weight) {
  if (weighting == Weighting::kPlain) return weight;
  if (weighting == Weighting::kNegative) return std::min(weight, 0.0);
  return weighting == Weighting::kSquare ? weight * weight : std::sqrt(std::abs(weight));
}

}  // namespace

struct EventSource::Made : backends::StoredColumns {
  std::optional<Reservation> memory;  // If it is not in the cache.
  backends::Plane plane{0};
  long double sum = 0;  // Of weights.
};

absl::StatusOr<std::shared_ptr<const EventSource::Made>> EventSource::Find(const std::string& name,
                                                                           Fill fill) const {
  const int64_t rows = dataset_.row_count;
  const auto make = [&](bool cached) -> absl::StatusOr<std::shared_ptr<const Made>> {
    auto made = std::make_shared<Made>();
    if (!cached) {
      made->memory.emplace(runtime_.call_memory.Of(caller_.tenant));
      GW_RETURN_IF_ERROR(made->memory->Resize(rows, 1));
    }
    made->plane.Resize(rows);
    for (int64_t first = 0; first < rows; first += kRowsBetweenChecks) {
      GW_RETURN_IF_ERROR(caller_.cancellation.Check());
      fill(*made, first, std::min(rows, first + kRowsBetweenChecks));
    }
    return made;
  };
  if (dataset_.id.empty()) return make(/*cached=*/false);
  const uint64_t bytes = backends::Padded(rows) * sizeof(double) + kEntryBytes;
  GW_ASSIGN_OR_RETURN(const auto found, runtime_.kept_on_host().FindOrFill(
                                            caller_, caller_.Key(dataset_.id) + name, bytes,
                                            [&] { return make(/*cached=*/true); }));
  if (found == nullptr) return make(/*cached=*/false);
  return std::static_pointer_cast<const Made>(found);
}

std::string EventSource::NameOfWeights(Weighting weighting) const {
  std::string name = absl::StrCat("/weights/", static_cast<int>(weighting));
  if (!bootstrap_) return name;
  return absl::StrCat(name, bootstrap_->counts ? "/counts/" : "/", bootstrap_->seed, "/",
                      first_row_);
}

absl::StatusOr<std::shared_ptr<const EventSource::Made>> EventSource::Weights(
    Weighting weighting) const {
  const auto fill = [&](Made& made, int64_t first, int64_t end) {
    PoissonCounts counts(bootstrap_ ? bootstrap_->seed : 0);
    const double* weights = dataset_.weights ? dataset_.weights->data() : nullptr;
    double* out = made.plane.data();
    for (int64_t k = first; k < end; ++k) {
      double weight = weights != nullptr ? weights[k] : 1.0;
      if (bootstrap_) {
        const uint64_t row = dataset_.RowOf(k, first_row_);
        weight = bootstrap_->counts ? counts.InPlaceOf(weight, row) : weight * counts.Of(row);
      }
      out[k] = Apply(weighting, weight);
    }
    made.sum = std::accumulate(out + first, out + end, made.sum);
  };
  return Find(NameOfWeights(weighting), fill);
}

absl::StatusOr<SharedPlane> EventSource::Ones() const {
  const auto fill = [](Made& ones, int64_t first, int64_t end) {
    std::fill(ones.plane.data() + first, ones.plane.data() + end, 1.0);
  };
  GW_ASSIGN_OR_RETURN(const auto made, Find("/ones", fill));
  return SharedPlane(made, &made->plane);
}

absl::StatusOr<SharedPlane> EventSource::RowNumbers() const {
  if (dataset_.source_rows && first_row_ == 0) return dataset_.source_rows;
  const auto fill = [&](Made& rows, int64_t first, int64_t end) {
    for (int64_t k = first; k < end; ++k) {
      rows.plane.data()[k] = std::bit_cast<double>(dataset_.RowOf(k, first_row_));
    }
  };
  GW_ASSIGN_OR_RETURN(const auto made, Find(absl::StrCat("/rows/", first_row_), fill));
  return SharedPlane(made, &made->plane);
}

absl::StatusOr<backends::Events> EventSource::For(const ir::Kernel& kernel) const {
  SuppliedInputs supplied{.weights = dataset_.weights};
  if (bootstrap_ && Reads(kernel, ir::kWeightInput)) {
    GW_ASSIGN_OR_RETURN(const auto made, Weights(Weighting::kPlain));
    supplied.weights = SharedPlane(made, &made->plane);
  } else if (!supplied.weights && Reads(kernel, ir::kWeightInput)) {
    GW_ASSIGN_OR_RETURN(supplied.weights, Ones());
  }
  if (Reads(kernel, ir::kRowInput)) {
    GW_ASSIGN_OR_RETURN(supplied.rows, RowNumbers());
  }
  GW_ASSIGN_OR_RETURN(backends::Events events, Bind(kernel, dataset_, first_row_, supplied));
  if (!changes_weights()) return events;
  events.has_zero_weight = true;
  if (weighting_ == Weighting::kPlain && Reads(kernel, ir::kWeightInput)) {
    events.weights = supplied.weights;
  } else {
    GW_ASSIGN_OR_RETURN(const auto made, Weights(weighting_));
    events.weights = SharedPlane(made, &made->plane);
  }
  return events;
}

// It is kept apart from the weights, which a factorised sum does not need once it has its matrix.
absl::StatusOr<double> EventSource::WeightSum() const {
  if (!changes_weights()) return dataset_.weight_sum;
  const std::string key =
      absl::StrCat(caller_.Key(dataset_.id), "/sum of", NameOfWeights(weighting_));
  const auto make = [&]() -> absl::StatusOr<Kept> {
    GW_ASSIGN_OR_RETURN(const auto made, Weights(weighting_));
    return Kept{std::make_shared<Total>(static_cast<double>(made->sum)), kEntryBytes};
  };
  GW_ASSIGN_OR_RETURN(const auto total, runtime_.kept_on_host().FindOrMake(caller_, key, make));
  return static_cast<const Total&>(*total).value;
}

std::string EventSource::Key(const ir::Kernel& kernel, bool with_weights) const {
  const bool resampled = bootstrap_ && (with_weights || Reads(kernel, ir::kWeightInput));
  const bool numbered = resampled || Reads(kernel, ir::kRowInput);
  const uint64_t words[] = {resampled ? (bootstrap_->counts ? 2U : 1U) : 0U,
                            resampled ? bootstrap_->seed : 0, numbered ? first_row_ : 0,
                            with_weights ? static_cast<uint64_t>(weighting_) : 0};
  return {reinterpret_cast<const char*>(words), sizeof(words)};
}

}  // namespace gradwire::runtime
