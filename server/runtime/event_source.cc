#include "server/runtime/event_source.h"

#include <algorithm>
#include <bit>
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

struct Total : backends::StoredColumns {
  explicit Total(double value) : value(value) {}
  const double value;
};

bool Reads(const ir::Kernel& kernel, const char* name) {
  return std::ranges::any_of(kernel.inputs(),
                             [&](const ir::Input& input) { return input.name == name; });
}

}  // namespace

struct EventSource::Made : backends::StoredColumns {
  explicit Made(int64_t size) : plane(size) {}
  backends::Plane plane;
  double sum = 0;  // Of resampled weights.
};

absl::StatusOr<std::shared_ptr<const EventSource::Made>> EventSource::Find(const std::string& name,
                                                                           Fill fill) const {
  const auto make = [&] {
    auto made = std::make_shared<Made>(dataset_.row_count);
    fill(*made);
    return made;
  };
  if (dataset_.id.empty()) return make();
  LruCache<backends::StoredColumns>& cache = runtime_.stored_columns;
  const uint64_t bytes = backends::Padded(dataset_.row_count) * sizeof(double) + kEntryBytes;
  GW_ASSIGN_OR_RETURN(const auto found,
                      cache.FindOrMake(caller_.Key(dataset_.id) + name, caller_.cancellation, [&] {
                        if (bytes <= cache.capacity()) cache.MakeRoom(bytes);
                        return Kept{make(), bytes};
                      }));
  return std::static_pointer_cast<const Made>(found);
}

absl::StatusOr<std::shared_ptr<const EventSource::Made>> EventSource::Resampled() const {
  return Find(absl::StrCat("/resampled/", *seed_, "/", first_row_), [&](Made& made) {
    PoissonCounts counts(*seed_);
    const double* weights = dataset_.weights ? dataset_.weights->data() : nullptr;
    double* out = made.plane.data();
    long double sum = 0;
    for (int64_t k = 0; k < dataset_.row_count; ++k) {
      out[k] = (weights != nullptr ? weights[k] : 1.0) * counts.Of(dataset_.RowOf(k, first_row_));
    }
    for (int64_t k = 0; k < dataset_.row_count; ++k) sum += out[k];
    made.sum = static_cast<double>(sum);
  });
}

absl::StatusOr<SharedPlane> EventSource::Ones() const {
  GW_ASSIGN_OR_RETURN(const auto made, Find("/ones", [](Made& ones) {
                        std::fill_n(ones.plane.data(), ones.plane.size(), 1.0);
                      }));
  return SharedPlane(made, &made->plane);
}

absl::StatusOr<SharedPlane> EventSource::RowNumbers() const {
  if (dataset_.source_rows && first_row_ == 0) return dataset_.source_rows;
  GW_ASSIGN_OR_RETURN(const auto made, Find(absl::StrCat("/rows/", first_row_), [&](Made& rows) {
                        for (int64_t k = 0; k < dataset_.row_count; ++k) {
                          rows.plane.data()[k] =
                              std::bit_cast<double>(dataset_.RowOf(k, first_row_));
                        }
                      }));
  return SharedPlane(made, &made->plane);
}

absl::StatusOr<backends::Events> EventSource::For(const ir::Kernel& kernel) const {
  SuppliedInputs supplied{.weights = dataset_.weights};
  if (seed_) {
    GW_ASSIGN_OR_RETURN(const auto made, Resampled());
    supplied.weights = SharedPlane(made, &made->plane);
  } else if (!supplied.weights && Reads(kernel, ir::kWeightInput)) {
    GW_ASSIGN_OR_RETURN(supplied.weights, Ones());
  }
  if (Reads(kernel, ir::kRowInput)) {
    GW_ASSIGN_OR_RETURN(supplied.rows, RowNumbers());
  }
  GW_ASSIGN_OR_RETURN(backends::Events events, Bind(kernel, dataset_, first_row_, supplied));
  if (seed_) {
    events.weights = supplied.weights;
    events.has_zero_weight = true;
  }
  return events;
}

// It is kept apart from the weights, which a factorised sum does not need once it has its matrix.
absl::StatusOr<double> EventSource::WeightSum() const {
  if (!seed_) return dataset_.weight_sum;
  const std::string key =
      absl::StrCat(caller_.Key(dataset_.id), "/weight sum/", *seed_, "/", first_row_);
  const auto make = [&]() -> absl::StatusOr<Kept> {
    GW_ASSIGN_OR_RETURN(const auto made, Resampled());
    return Kept{std::make_shared<Total>(made->sum), kEntryBytes};
  };
  GW_ASSIGN_OR_RETURN(const auto total,
                      runtime_.stored_columns.FindOrMake(key, caller_.cancellation, make));
  return static_cast<const Total&>(*total).value;
}

std::string EventSource::Key(const ir::Kernel& kernel, bool with_weights) const {
  const bool resampled = seed_ && (with_weights || Reads(kernel, ir::kWeightInput));
  const bool numbered = resampled || Reads(kernel, ir::kRowInput);
  const uint64_t words[] = {resampled ? 1U : 0U, resampled ? *seed_ : 0, numbered ? first_row_ : 0};
  return {reinterpret_cast<const char*>(words), sizeof(words)};
}

}  // namespace gradwire::runtime
