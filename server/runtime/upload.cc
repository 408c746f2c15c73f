#include "server/runtime/upload.h"

#include <utility>

#include "gradwire/ir/text.h"
#include "gradwire/status_macros.h"

namespace gradwire::runtime {
namespace {

absl::Status WrongCount(uint64_t announced, uint64_t received) {
  return absl::DataLossError(
      absl::StrCat("the upload announced ", announced, " rows, but ", received, " arrived"));
}

}  // namespace

Upload::Upload(Runtime& runtime, const Caller& caller, Header header)
    : runtime_(runtime),
      caller_(caller),
      header_(std::move(header)),
      hasher_(header_.columns, header_.weighted) {}

absl::StatusOr<Upload> Upload::Start(Runtime& runtime, const Caller& caller, Header header) {
  GW_RETURN_IF_ERROR(CheckColumns(header.columns, runtime.limits));
  GW_RETURN_IF_ERROR(DatasetStore::CheckNewHold(header.hold));
  if (header.columns.empty() && !header.weighted) {
    return absl::InvalidArgumentError("a dataset needs a column or weights");
  }
  runtime.datasets.DropExpired();
  Upload upload(runtime, caller, std::move(header));
  auto writer = std::make_shared<DatasetWriter>(upload.header_.columns, upload.header_.weighted,
                                                runtime.dataset_memory.Of(caller.tenant),
                                                upload.header_.first_row);
  GW_RETURN_IF_ERROR(writer->Reserve(upload.header_.row_count.value_or(0)));
  upload.writer_ = runtime.datasets.Park(std::move(writer));
  return upload;
}

absl::StatusOr<std::shared_ptr<DatasetWriter>> Upload::TakeWriter() {
  if (auto writer = runtime_.datasets.Unpark(writer_)) {
    return std::static_pointer_cast<DatasetWriter>(std::move(writer));
  }
  return absl::AbortedError(absl::StrCat("the upload sent nothing for the limit of ",
                                         runtime_.datasets.limits().upload_idle.count(),
                                         " s (--upload_idle_seconds), so nothing was kept"));
}

absl::Status Upload::Append(const Batch& batch) {
  GW_ASSIGN_OR_RETURN(auto writer, TakeWriter());
  GW_RETURN_IF_ERROR(caller_.cancellation.Check());
  GW_RETURN_IF_ERROR(writer->Append(batch));
  if (header_.row_count && writer->row_count() > *header_.row_count) {
    return WrongCount(*header_.row_count, writer->row_count());
  }
  for (size_t k = 0; k < batch.columns.size(); ++k) {
    GW_RETURN_IF_ERROR(caller_.cancellation.Check());
    hasher_.AddColumn(k, batch.columns[k].data(), batch.columns[k].size());
  }
  hasher_.AddWeights(batch.weights.data(), batch.weights.size());
  writer_ = runtime_.datasets.Park(std::move(writer));
  return absl::OkStatus();
}

absl::StatusOr<std::shared_ptr<const Dataset>> Upload::Commit(uint64_t row_count,
                                                              const std::string& id) && {
  GW_ASSIGN_OR_RETURN(const auto writer, TakeWriter());
  for (const uint64_t announced : {row_count, header_.row_count.value_or(row_count)}) {
    if (announced != writer->row_count()) return WrongCount(announced, writer->row_count());
  }
  Dataset dataset = std::move(*writer).Finish();
  dataset.id = hasher_.Id(row_count);
  for (const std::string& announced : {id, header_.id}) {
    if (!announced.empty() && announced != dataset.id) {
      return absl::DataLossError(absl::StrCat("the upload announced the id ", ir::Quoted(announced),
                                              ", but its events have the id ", dataset.id));
    }
  }
  GW_ASSIGN_OR_RETURN(auto known, runtime_.datasets.Reclaim(caller_, dataset.id, header_.hold));
  if (known != nullptr) return known;
  return runtime_.datasets.Add(caller_, std::move(dataset), header_.hold);
}

}  // namespace gradwire::runtime
