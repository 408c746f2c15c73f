#include "server/runtime/derivation.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

#include "gradwire/ir/ids.h"
#include "gradwire/ir/text.h"
#include "gradwire/status_macros.h"
#include "server/runtime/dataset_writer.h"
#include "server/runtime/evaluation.h"
#include "server/runtime/event_source.h"

namespace gradwire::runtime {
namespace {

using backends::Plane;
using backends::SharedPlane;
using Stored = absl::StatusOr<std::shared_ptr<const Dataset>>;

constexpr int64_t kWordBits = 64;

struct Derivation {
  Runtime& runtime;
  const Caller& caller;
  const Dataset& source;
  const KnownKernel& kernel;
  const backends::Points& points;
  const Hold& hold;
  uint64_t first_row;

  MemoryBudget::Share& memory() const { return runtime.dataset_memory.Of(caller.tenant); }

  // Calls `make` unless the result is here already.
  Stored Store(decltype(ir::AddColumnsId) id_of,
               absl::FunctionRef<absl::StatusOr<Dataset>()> make) const {
    GW_RETURN_IF_ERROR(DatasetStore::CheckNewHold(hold));
    GW_RETURN_IF_ERROR(CheckPoints(*kernel.kernel, points));
    if (points.count != 1) {
      return absl::InvalidArgumentError(
          absl::StrCat("a dataset is derived at one point, but ", points.count, " were given"));
    }
    const std::string id =
        id_of(ir::SourceName(source.id, first_row), kernel.id, points.free, points.fixed);
    GW_ASSIGN_OR_RETURN(auto existing, runtime.datasets.Reclaim(caller, id, hold));
    if (existing) return existing;

    runtime.datasets.DropExpired();
    GW_ASSIGN_OR_RETURN(Dataset derived, make());
    derived.id = id;
    return runtime.datasets.Add(caller, std::move(derived), hold);
  }

  absl::Status ForEachRun(
      absl::FunctionRef<absl::Status(const Evaluation&, const Run&)> take) const {
    GW_ASSIGN_OR_RETURN(const backends::Events events,
                        EventSource(runtime, caller, source, first_row).For(*kernel.kernel));
    GW_ASSIGN_OR_RETURN(Evaluation evaluation,
                        Evaluation::Prepare(runtime, caller, kernel, backends::Yield::kValue));
    return evaluation.ForEachRun(events, points,
                                 [&](const Run& run) { return take(evaluation, run); });
  }
};

absl::StatusOr<std::vector<ir::ColumnSchema>> NewColumns(const ir::Kernel& kernel,
                                                         const Dataset& source) {
  if (kernel.form() != ir::Form::kCache) {
    return absl::InvalidArgumentError("only a cache kernel can add columns to a dataset");
  }
  std::vector<ir::ColumnSchema> columns;
  for (const ir::Output& output : kernel.outputs()) {
    if (source.columns.contains(output.name)) {
      return absl::InvalidArgumentError("the dataset already has a column " +
                                        ir::Quoted(output.name));
    }
    const ir::Kind kind = kernel.KindOf(output.value);
    columns.push_back({output.name, kind, ir::WidestEncoding(kind)});
    GW_RETURN_IF_ERROR(ir::CheckSchema(columns.back()));
  }
  return columns;
}

absl::Status CheckOneOutput(const char* step, const ir::Kernel& kernel, ir::Kind kind) {
  std::string found;
  if (kernel.form() != ir::Form::kCache) {
    found = "this is no cache kernel";
  } else if (kernel.outputs().size() != 1) {
    found = absl::StrCat("this has ", kernel.outputs().size());
  } else if (const ir::Kind actual = kernel.KindOf(kernel.outputs()[0].value); actual != kind) {
    found = "this one's is " + ir::ToString(actual);
  } else {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(absl::StrCat(step, " needs a cache kernel with one ",
                                                 ir::ToString(kind), " output, but ", found));
}

void SetWeights(Dataset& dataset, SharedPlane weights) {
  const std::span<const double> all(weights->data(), weights->size());
  long double sum = 0;
  for (const double weight : all) sum += weight;
  dataset.weight_sum = static_cast<double>(sum);
  dataset.has_zero_weight = std::ranges::find(all, 0.0) != all.end();
  dataset.weights = std::move(weights);
}

// The `count` events whose bits are set in `kept`.
absl::StatusOr<Dataset> Gather(const Derivation& step, const std::vector<uint64_t>& kept,
                               int64_t count) {
  const Dataset& source = step.source;
  MemoryBudget::Share& budget = step.memory();
  size_t parts = 0;
  for (const auto& [name, column] : source.columns) parts += column->planes().size();
  const auto reservation = std::make_shared<Reservation>(budget);
  GW_RETURN_IF_ERROR(reservation->Resize(count, 1 + parts + (source.weights ? 1 : 0)));

  std::vector<Plane> planes;
  const auto gather = [&](const auto& word_of) {
    double* out = planes.emplace_back(count).data();
    for (int64_t k = 0; k < std::ssize(kept); ++k) {
      for (uint64_t bits = kept[k]; bits != 0; bits &= bits - 1) {
        *out++ = word_of(k * kWordBits + std::countr_zero(bits));
      }
    }
  };
  gather([&](int64_t event) { return std::bit_cast<double>(source.RowOf(event, 0)); });
  for (const auto& [name, column] : source.columns) {
    for (const SharedPlane& plane : column->planes()) {
      GW_RETURN_IF_ERROR(step.caller.cancellation.Check());
      gather([words = plane->data()](int64_t event) { return words[event]; });
    }
  }
  if (source.weights) gather([&](int64_t event) { return source.weights->data()[event]; });

  const std::vector<SharedPlane> shared = SharePlanes(std::move(planes), reservation);
  auto next = shared.begin();
  Dataset selection{
      .row_count = count, .weight_sum = static_cast<double>(count), .source_rows = *next++};
  for (const auto& [name, column] : source.columns) {
    const auto first = std::exchange(next, next + std::ssize(column->planes()));
    selection.columns[name] =
        std::make_shared<Column>(column->schema(), std::vector(first, next), budget);
  }
  if (source.weights) SetWeights(selection, *next);
  return selection;
}

}  // namespace

Stored AddColumns(Runtime& runtime, const Caller& caller, const Dataset& source,
                  const KnownKernel& kernel, const backends::Points& points, const Hold& hold,
                  uint64_t first_row) {
  GW_ASSIGN_OR_RETURN(auto columns, NewColumns(*kernel.kernel, source));
  const Derivation step{runtime, caller, source, kernel, points, hold, first_row};
  return step.Store(ir::AddColumnsId, [&]() -> absl::StatusOr<Dataset> {
    DatasetWriter writer(std::move(columns), /*weighted=*/false, step.memory());
    GW_RETURN_IF_ERROR(writer.Reserve(source.row_count));
    GW_RETURN_IF_ERROR(step.ForEachRun([&](const Evaluation& evaluation, const Run& run) {
      const std::vector<std::string> encoded = evaluation.Encode(run, 0, run.rows.count);
      return writer.Append(
          {static_cast<uint64_t>(run.rows.count), {encoded.begin(), encoded.end() - 1}});
    }));
    Dataset derived = source;
    derived.columns.merge(std::move(writer).Finish().columns);
    return derived;
  });
}

Stored Select(Runtime& runtime, const Caller& caller, const Dataset& source,
              const KnownKernel& kernel, const backends::Points& points, const Hold& hold,
              uint64_t first_row) {
  GW_RETURN_IF_ERROR(CheckOneOutput("a selection", *kernel.kernel, ir::Kind::Bool()));
  const Derivation step{runtime, caller, source, kernel, points, hold, first_row};
  return step.Store(ir::SelectId, [&]() -> absl::StatusOr<Dataset> {
    const int64_t words = backends::CeilDiv(source.row_count, kWordBits);
    Reservation for_bits(step.memory());
    GW_RETURN_IF_ERROR(for_bits.Resize(words, 1));
    std::vector<uint64_t> kept(words);
    int64_t count = 0;
    GW_RETURN_IF_ERROR(step.ForEachRun([&](const Evaluation&, const Run& run) {
      for (int64_t k = 0; k < run.rows.count; ++k) {
        const int64_t event = run.rows.first + k;
        const int64_t bit = std::bit_cast<uint64_t>(run.parts[0][k]) != 0 ? 1 : 0;
        kept[event / kWordBits] |= static_cast<uint64_t>(bit) << event % kWordBits;
        count += bit;
      }
      return absl::OkStatus();
    }));
    if (count == source.row_count) return source;
    return Gather(step, kept, count);
  });
}

Stored Reweight(Runtime& runtime, const Caller& caller, const Dataset& source,
                const KnownKernel& kernel, const backends::Points& points, const Hold& hold,
                uint64_t first_row) {
  GW_RETURN_IF_ERROR(CheckOneOutput("a reweighting", *kernel.kernel, ir::Kind::Real()));
  const Derivation step{runtime, caller, source, kernel, points, hold, first_row};
  return step.Store(ir::ReweightId, [&]() -> absl::StatusOr<Dataset> {
    const auto reservation = std::make_shared<Reservation>(step.memory());
    GW_RETURN_IF_ERROR(reservation->Resize(source.row_count, 1));
    std::vector<Plane> planes;
    double* weights = planes.emplace_back(source.row_count).data();
    GW_RETURN_IF_ERROR(step.ForEachRun([&](const Evaluation&, const Run& run) {
      for (int64_t k = 0; k < run.rows.count; ++k) {
        const int64_t event = run.rows.first + k;
        const double old = source.weights ? source.weights->data()[event] : 1.0;
        const double factor = run.parts[0][k];
        weights[event] = old == 0 ? 0.0 : old * factor;
        if (std::isfinite(weights[event])) continue;
        return absl::InvalidArgumentError(absl::StrCat("weights must be finite, but that of ",
                                                       source.NameRow(event, first_row),
                                                       " would be ", old, " times ", factor));
      }
      return absl::OkStatus();
    }));
    Dataset derived = source;
    SetWeights(derived, SharePlanes(std::move(planes), reservation)[0]);
    return derived;
  });
}

}  // namespace gradwire::runtime
