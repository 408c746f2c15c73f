#include "server/runtime/derivation.h"

#include <utility>

#include "gradwire/ir/ids.h"
#include "gradwire/ir/text.h"
#include "gradwire/status_macros.h"
#include "server/runtime/dataset_writer.h"
#include "server/runtime/evaluation.h"

namespace gradwire::runtime {
namespace {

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
  }
  return columns;
}

}  // namespace

absl::StatusOr<std::shared_ptr<const Dataset>> AddColumns(Runtime& runtime, const Caller& caller,
                                                          const Dataset& source,
                                                          const KnownKernel& kernel,
                                                          const backends::Points& points,
                                                          const Hold& hold) {
  GW_RETURN_IF_ERROR(DatasetStore::CheckNewHold(hold));
  GW_ASSIGN_OR_RETURN(auto columns, NewColumns(*kernel.kernel, source));
  GW_RETURN_IF_ERROR(CheckPoints(*kernel.kernel, points));
  if (points.count != 1) {
    return absl::InvalidArgumentError(
        absl::StrCat("columns are derived at one point, but ", points.count, " were given"));
  }
  GW_ASSIGN_OR_RETURN(const backends::Events events, Bind(*kernel.kernel, source, 0));

  const std::string id = ir::AddColumnsId(source.id, kernel.id, points.free, points.fixed);
  GW_ASSIGN_OR_RETURN(auto existing, runtime.datasets.Use(caller, id, hold));
  if (existing) return existing;

  runtime.datasets.DropExpired();
  DatasetWriter writer(std::move(columns), /*weighted=*/false, runtime.dataset_memory);
  GW_RETURN_IF_ERROR(writer.Reserve(source.row_count));
  GW_ASSIGN_OR_RETURN(Evaluation evaluation,
                      Evaluation::Prepare(runtime, caller, kernel, backends::Yield::kValue));
  GW_RETURN_IF_ERROR(evaluation.ForEachRun(events, points, [&](const Run& run) {
    const std::vector<std::string> encoded = evaluation.Encode(run, 0, run.rows.count);
    return writer.Append(
        {static_cast<uint64_t>(run.rows.count), {encoded.begin(), encoded.end() - 1}});
  }));

  Dataset derived = source;
  derived.id = id;
  derived.columns.merge(std::move(writer).Finish().columns);
  return runtime.datasets.Add(caller, std::move(derived), hold);
}

}  // namespace gradwire::runtime
