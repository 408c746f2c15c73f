#include "server/fit/survey.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <functional>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "gradwire/status_macros.h"
#include "server/fit/hashing.h"
#include "server/fit/spacing.h"

namespace gradwire::fit {
namespace {

using google::protobuf::RepeatedField;

constexpr int64_t kRowsBetweenChecks = 1 << 20;

struct Kept : backends::StoredColumns {
  v1::Survey survey;
};

// Keeps the first distinct values in some order. Returns whether `value` became the very first.
template <typename Before>
bool KeepOutermost(double value, RepeatedField<double>& kept, Before before) {
  if (kept.size() == kEndsKept && !before(value, kept[kEndsKept - 1])) return false;
  const auto is_same = [&](double other) {
    return std::abs(other - value) <= 1e-9 * std::abs(value);
  };
  if (!std::isfinite(value) || std::any_of(kept.begin(), kept.end(), is_same)) return false;
  kept.Add(value);
  std::sort(kept.begin(), kept.end(), before);
  kept.Truncate(std::min(kept.size(), kEndsKept));
  return kept[0] == value;
}

void AddToEnds(double value, uint64_t row, v1::ColumnEnds& ends) {
  if (KeepOutermost(value, *ends.mutable_lowest(), std::less())) ends.set_lowest_row(row);
  if (KeepOutermost(value, *ends.mutable_highest(), std::greater())) ends.set_highest_row(row);
}

int SketchSize(const v1::SurveyRequest& request) {
  return static_cast<int>(std::min(request.sketch_size(), kMostSketchSize));
}

void Trim(int size, RepeatedField<uint64_t>& sketch) {
  std::sort(sketch.begin(), sketch.end());
  sketch.Truncate(std::min(sketch.size(), size));
}

// Past the first trim, the entry before those added since is the largest that can stay.
void AddToSketch(uint64_t hash, int size, RepeatedField<uint64_t>& sketch) {
  if (sketch.size() >= size && hash > sketch[size - 1]) return;
  sketch.Add(hash);
  if (sketch.size() == size || sketch.size() == 2 * size) Trim(size, sketch);
}

class Surveyor {
 public:
  Surveyor(const runtime::Caller& caller, const runtime::Dataset& events, uint64_t first_row)
      : caller_(caller), events_(events), first_row_(first_row) {}

  absl::Status Fill(const v1::SurveyRequest& request, v1::Survey& survey) const {
    std::vector<const runtime::Column*> columns;
    for (const std::string& name : request.columns()) {
      v1::ColumnEnds& ends = *survey.add_ends();
      const auto found = events_.columns.find(name);
      if (found == events_.columns.end()) continue;
      const runtime::Column& column = *columns.emplace_back(found->second.get());
      if (!request.ends() || !column.schema().kind.is_real()) continue;
      const double* values = column.planes()[0]->data();
      GW_RETURN_IF_ERROR(ForEachEvent(
          [&](int64_t k) { AddToEnds(values[k], events_.RowOf(k, first_row_), ends); }));
    }
    GW_RETURN_IF_ERROR(AddWeights(survey));
    if (request.sketch_size() > 0)
      GW_RETURN_IF_ERROR(AddSketches(columns, SketchSize(request), survey));
    if (!request.spacing()) return absl::OkStatus();
    if (columns.empty()) {
      for (const auto& [name, column] : events_.columns) columns.push_back(column.get());
    }
    GW_ASSIGN_OR_RETURN(const bool even, AreEven(columns));
    survey.set_even(even);
    survey.set_ordered(std::ranges::any_of(columns, [&](const runtime::Column* column) {
      if (!column->schema().kind.is_real()) return false;
      const std::span values(column->planes()[0]->data(), events_.row_count);
      return std::ranges::adjacent_find(values, std::less_equal()) == values.end() ||
             std::ranges::adjacent_find(values, std::greater_equal()) == values.end();
    }));
    return absl::OkStatus();
  }

 private:
  // Those whose weight is not 0.
  template <typename Take>
  absl::Status ForEachEvent(Take take) const {
    const double* weights = events_.weights ? events_.weights->data() : nullptr;
    for (int64_t k = 0; k < events_.row_count; ++k) {
      if (k % kRowsBetweenChecks == 0) GW_RETURN_IF_ERROR(caller_.cancellation.Check());
      if (weights == nullptr || weights[k] != 0) take(k);
    }
    return absl::OkStatus();
  }

  absl::Status AddWeights(v1::Survey& survey) const {
    double squares = events_.weights ? 0 : events_.row_count, largest = std::min(squares, 1.0);
    bool whole = true;
    if (events_.weights) {
      GW_RETURN_IF_ERROR(ForEachEvent([&, weights = events_.weights->data()](int64_t k) {
        squares += weights[k] * weights[k];
        largest = std::max(largest, weights[k]);
        whole = whole && weights[k] > 0 && weights[k] == std::floor(weights[k]);
      }));
    }
    survey.set_weight_squares(squares);
    survey.set_largest_weight(largest);
    survey.set_whole_weights(whole);
    return absl::OkStatus();
  }

  absl::Status AddSketches(const std::vector<const runtime::Column*>& columns, int size,
                           v1::Survey& survey) const {
    GW_RETURN_IF_ERROR(ForEachEvent([&](int64_t k) {
      uint64_t hash = 0;
      for (const runtime::Column* column : columns) {
        for (const auto& plane : column->planes()) hash = MixReal(hash, plane->data()[k]);
      }
      AddToSketch(hash, size, *survey.mutable_value_sketch());
      AddToSketch(Mix(events_.RowOf(k, first_row_)), size, *survey.mutable_row_sketch());
    }));
    Trim(size, *survey.mutable_value_sketch());
    Trim(size, *survey.mutable_row_sketch());
    return absl::OkStatus();
  }

  absl::StatusOr<bool> AreEven(const std::vector<const runtime::Column*>& columns) const {
    bool some_even = events_.row_count <= 1;
    for (const runtime::Column* column : columns) {
      const ir::Kind kind = column->schema().kind;
      const bool holds_ints = kind.is_int() || kind.is_bool();
      for (const auto& plane : column->planes()) {
        GW_RETURN_IF_ERROR(caller_.cancellation.Check());
        const Spacing spacing = SpacingOf(events_.row_count, [&, words = plane->data()](size_t k) {
          return holds_ints ? static_cast<double>(std::bit_cast<int64_t>(words[k])) : words[k];
        });
        if (spacing == Spacing::kUneven) return false;
        some_even |= spacing == Spacing::kEven;
      }
    }
    return some_even;
  }

  const runtime::Caller& caller_;
  const runtime::Dataset& events_;
  const uint64_t first_row_;
};

}  // namespace

double MostSurveyBytes(const v1::SurveyRequest& request) {
  constexpr double kFramingBytes = 96, kWord = 8;
  return kFramingBytes + request.columns_size() * (kFramingBytes + 2 * kEndsKept * kWord) +
         2 * SketchSize(request) * kWord;
}

absl::StatusOr<v1::Survey> SurveyOf(runtime::Runtime& runtime, const runtime::Caller& caller,
                                    const runtime::Dataset& events, uint64_t first_row,
                                    const v1::SurveyRequest& request) {
  using Made = runtime::LruCache<backends::StoredColumns>::Made;
  const std::string key =
      absl::StrCat(caller.Key(events.id), "/survey/", first_row, "/", request.SerializeAsString());
  const auto make = [&]() -> absl::StatusOr<Made> {
    runtime::Reservation memory(runtime.call_memory.Of(caller.tenant));
    if (request.spacing()) GW_RETURN_IF_ERROR(memory.Resize(events.row_count, 1));
    auto kept = std::make_shared<Kept>();
    GW_RETURN_IF_ERROR(Surveyor(caller, events, first_row).Fill(request, kept->survey));
    const uint64_t bytes = kept->survey.SpaceUsedLong() + key.size();
    return Made{std::move(kept), bytes};
  };
  GW_ASSIGN_OR_RETURN(const auto kept, runtime.kept_on_host().FindOrMake(caller, key, make));
  return static_cast<const Kept&>(*kept).survey;
}

void Merge(const v1::SurveyRequest& request, v1::Survey& survey, const v1::Survey& later) {
  const int size = SketchSize(request);
  survey.set_even(survey.even() && later.even());
  survey.set_ordered(survey.ordered() && later.ordered());
  survey.set_weight_squares(survey.weight_squares() + later.weight_squares());
  survey.set_largest_weight(std::max(survey.largest_weight(), later.largest_weight()));
  survey.set_whole_weights(survey.whole_weights() && later.whole_weights());
  for (int k = 0; k < later.ends_size(); ++k) {
    const v1::ColumnEnds& ends = later.ends(k);
    v1::ColumnEnds& both = *survey.mutable_ends(k);
    for (const double value : ends.lowest()) {
      if (KeepOutermost(value, *both.mutable_lowest(), std::less()))
        both.set_lowest_row(ends.lowest_row());
    }
    for (const double value : ends.highest()) {
      if (KeepOutermost(value, *both.mutable_highest(), std::greater()))
        both.set_highest_row(ends.highest_row());
    }
  }
  survey.mutable_row_sketch()->MergeFrom(later.row_sketch());
  survey.mutable_value_sketch()->MergeFrom(later.value_sketch());
  Trim(size, *survey.mutable_row_sketch());
  Trim(size, *survey.mutable_value_sketch());
}

}  // namespace gradwire::fit
