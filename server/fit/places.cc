#include "server/fit/places.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "absl/strings/str_format.h"
#include "gradwire/status_macros.h"
#include "server/runtime/evaluation.h"
#include "server/runtime/event_source.h"

namespace gradwire::fit {
namespace {

bool Has(std::span<const Observable> observables, const std::string& column) {
  return std::ranges::find(observables, column, &Observable::column) != observables.end();
}

}  // namespace

std::string Space::Name(const Places& places, size_t k) const {
  std::string name;
  for (size_t axis = 0; axis < observables.size(); ++axis) {
    const std::string quoted = Parameter{observables[axis].column}.Quoted();
    absl::StrAppendFormat(&name, "%s%s = %.6g", axis > 0 ? ", " : "", quoted,
                          places.values[axis][k]);
  }
  if (source == nullptr) return name;
  return name + (name.empty() ? "" : ", with ") + source->NameRow(places.rows[k], 0);
}

absl::StatusOr<runtime::Dataset> Space::Events(const Places& places, const ir::Kernel* reader,
                                               std::span<const double> weights,
                                               runtime::MemoryBudget::Share& budget) const {
  std::vector<const runtime::Column*> copied;
  size_t count = observables.size();
  if (source != nullptr) {
    for (const auto& [name, column] : source->columns) {
      if ((reader != nullptr && !Reads(*reader, name)) || Has(observables, name)) continue;
      count += copied.emplace_back(column.get())->planes().size();
    }
  }
  const auto size = static_cast<int64_t>(places.size());
  const auto memory = std::make_shared<runtime::Reservation>(budget);
  GW_RETURN_IF_ERROR(memory->Resize(size, count));

  std::vector<backends::Plane> planes;
  planes.reserve(count);
  for (const Vector& values : places.values) {
    std::ranges::copy(values, planes.emplace_back(size).data());
  }
  for (const runtime::Column* column : copied) {
    for (const backends::SharedPlane& plane : column->planes()) {
      std::ranges::transform(places.rows, planes.emplace_back(size).data(),
                             [words = plane->data()](int64_t row) { return words[row]; });
    }
  }

  const auto shared = runtime::SharePlanes(std::move(planes), memory);
  runtime::Dataset events{.row_count = size, .weight_sum = static_cast<double>(size)};
  auto next = shared.begin();
  const auto add = [&](const ir::ColumnSchema& schema) {
    const auto first = std::exchange(next, next + static_cast<ptrdiff_t>(schema.kind.parts()));
    events.columns[schema.name] =
        std::make_shared<runtime::Column>(schema, std::vector(first, next), budget);
  };
  for (const Observable& x : observables) add({x.column, ir::Kind::Real(), ir::Encoding::kFloat64});
  for (const runtime::Column* column : copied) add(column->schema());
  if (!weights.empty()) GW_RETURN_IF_ERROR(SetWeights(events, weights, budget));
  return events;
}

absl::Status SetWeights(runtime::Dataset& events, std::span<const double> weights,
                        runtime::MemoryBudget::Share& budget) {
  const auto memory = std::make_shared<runtime::Reservation>(budget);
  GW_RETURN_IF_ERROR(memory->Resize(weights.size(), 1));
  std::vector<backends::Plane> planes;
  std::ranges::copy(weights, planes.emplace_back(std::ssize(weights)).data());
  events.weights = runtime::SharePlanes(std::move(planes), memory)[0];
  events.weight_sum = static_cast<double>(std::accumulate(weights.begin(), weights.end(), 0.0L));
  events.has_zero_weight = std::ranges::find(weights, 0.0) != weights.end();
  return absl::OkStatus();
}

bool Reads(const ir::Kernel& kernel, const std::string& column) {
  return std::ranges::find(kernel.inputs(), column, &ir::Input::name) != kernel.inputs().end();
}

bool IsConditional(const ir::Kernel& kernel, std::span<const Observable> observables) {
  return std::ranges::any_of(kernel.inputs(),
                             [&](const ir::Input& input) { return !Has(observables, input.name); });
}

absl::StatusOr<Matrix> ValuesOn(Sums& sums, const Sum& at, const runtime::Dataset& events) {
  const ir::Kernel& kernel = *at.kernel->kernel;
  runtime::Reservation memory(sums.memory());
  GW_RETURN_IF_ERROR(memory.Resize(events.row_count, kernel.outputs().size()));
  GW_ASSIGN_OR_RETURN(const backends::Events bound,
                      runtime::EventSource(sums.runtime(), sums.caller(), events).For(kernel));
  GW_ASSIGN_OR_RETURN(auto evaluation,
                      runtime::Evaluation::Prepare(sums.runtime(), sums.caller(), *at.kernel,
                                                   backends::Yield::kValue));
  Matrix values(kernel.outputs().size(), events.row_count);
  const auto take = [&](const runtime::Run& run) {
    for (size_t k = 0; k < values.rows; ++k) {
      std::copy_n(run.parts[k], run.rows.count, values[k].begin() + run.rows.first);
    }
    return absl::OkStatus();
  };
  GW_RETURN_IF_ERROR(evaluation.ForEachRun(bound, {1, at.points[0], at.fixed}, take));
  return values;
}

absl::StatusOr<Matrix> ValuesAt(Sums& sums, const Sum& at, const Space& space,
                                const Places& places) {
  GW_ASSIGN_OR_RETURN(const runtime::Dataset events,
                      space.Events(places, at.kernel->kernel.get(), {}, sums.memory()));
  return ValuesOn(sums, at, events);
}

}  // namespace gradwire::fit
