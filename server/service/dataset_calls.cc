#include <utility>

#include "gradwire/ir/sha256.h"
#include "gradwire/status_macros.h"
#include "server/fit/local_sums.h"
#include "server/fit/pseudo_data.h"
#include "server/runtime/derivation.h"
#include "server/runtime/upload.h"
#include "server/runtime/work.h"
#include "server/service/calls.h"
#include "server/service/lookup.h"
#include "server/service/messages.h"

namespace gradwire::service {
namespace {

absl::Status Answer(UploadStream& stream, const runtime::Dataset* dataset) {
  v1::UploadResponse response;
  if (dataset != nullptr) *response.mutable_dataset() = InfoOf(*dataset);
  return stream.Write(response);
}

absl::Status ReadOrAbort(UploadStream& stream, v1::UploadRequest& request) {
  GW_ASSIGN_OR_RETURN(const bool more, stream.Read(request));
  return more ? absl::OkStatus()
              : absl::AbortedError("the upload ended with no commit, so nothing was kept");
}

absl::Status Generate(const Call& call, const v1::DeriveRequest& request,
                      v1::DeriveResponse& response) {
  if (request.has_source()) return absl::InvalidArgumentError("generated events have no source");
  const v1::Generate& recipe = request.generate();
  const runtime::Hold hold = ReadHold(request.hold());
  GW_RETURN_IF_ERROR(runtime::DatasetStore::CheckNewHold(hold));
  const std::string id =
      ir::Sha256().Text("gradwire.generate.v1").Text(recipe.SerializeAsString()).Hex();
  GW_ASSIGN_OR_RETURN(auto dataset, call.runtime.datasets.Reclaim(call.caller, id, hold));
  if (dataset == nullptr) {
    Lookup lookup(call.runtime, call.caller);
    const auto kernel = [&](const std::string& wanted) { return lookup.Kernel(wanted); };
    const auto events = [&](const v1::DatasetReference& wanted) { return lookup.Dataset(wanted); };
    GW_ASSIGN_OR_RETURN(const fit::Likelihood likelihood,
                        fit::ReadLikelihood(recipe.likelihood(), {kernel, events}));
    GW_RETURN_IF_ERROR(lookup.status());
    call.runtime.datasets.DropExpired();
    const runtime::Work work(call.runtime.backend, call.caller);
    fit::LocalSums sums(call.runtime, work.caller());
    const fit::Wanted wanted{recipe.has_draw() ? &recipe.draw() : nullptr,
                             recipe.has_count() ? std::optional(recipe.count()) : std::nullopt,
                             recipe.distinct(), /*all_columns=*/true};
    GW_ASSIGN_OR_RETURN(
        runtime::Dataset made,
        fit::GenerateEvents(sums, likelihood,
                            {recipe.values().data(), recipe.values().data() + recipe.values_size()},
                            recipe.part(), !recipe.unnormalised(), wanted));
    made.id = id;
    GW_ASSIGN_OR_RETURN(dataset, call.runtime.datasets.Add(call.caller, std::move(made), hold));
  }
  *response.mutable_dataset() = InfoOf(*dataset);
  return absl::OkStatus();
}

}  // namespace

absl::Status Handle(const Call& call, UploadStream& stream) {
  v1::UploadRequest request;
  GW_RETURN_IF_ERROR(ReadOrAbort(stream, request));
  if (!request.has_header())
    return absl::InvalidArgumentError("an upload must start with a header");
  const v1::UploadHeader& sent = request.header();
  GW_ASSIGN_OR_RETURN(auto columns, ReadColumns(sent.columns(), call.runtime.limits));
  runtime::Upload::Header header{std::move(columns), sent.weighted(),   ReadHold(sent.hold()),
                                 std::nullopt,       sent.dataset_id(), sent.first_row()};
  if (sent.has_row_count()) header.row_count = sent.row_count();

  GW_RETURN_IF_ERROR(runtime::DatasetStore::CheckNewHold(header.hold));
  GW_ASSIGN_OR_RETURN(auto dataset,
                      call.runtime.datasets.Reclaim(call.caller, header.id, header.hold));
  if (dataset != nullptr) return Answer(stream, dataset.get());

  const runtime::Work work(call.runtime.backend, call.caller);
  const runtime::Caller& caller = work.caller();
  GW_ASSIGN_OR_RETURN(runtime::Upload upload,
                      runtime::Upload::Start(call.runtime, caller, std::move(header)));
  if (sent.has_events()) {
    GW_RETURN_IF_ERROR(upload.Append(ReadBatch(sent.events())));
    GW_ASSIGN_OR_RETURN(dataset,
                        std::move(upload).Commit(sent.events().row_count(), sent.dataset_id()));
    return Answer(stream, dataset.get());
  }
  GW_RETURN_IF_ERROR(Answer(stream, nullptr));
  while (true) {
    GW_RETURN_IF_ERROR(ReadOrAbort(stream, request));
    if (request.has_commit()) break;
    if (!request.has_batch()) {
      return absl::InvalidArgumentError("after its header, an upload takes batches and a commit");
    }
    GW_RETURN_IF_ERROR(upload.Append(ReadBatch(request.batch())));
    request = {};  // So that a stalled upload holds no batch.
    GW_RETURN_IF_ERROR(caller.cancellation.Rest());
  }
  GW_ASSIGN_OR_RETURN(dataset, std::move(upload).Commit(request.commit().row_count(),
                                                        request.commit().dataset_id()));
  return Answer(stream, dataset.get());
}

absl::Status Handle(const Call& call, const v1::ReleaseRequest& request, v1::ReleaseResponse&) {
  call.runtime.datasets.Release(call.caller, request.dataset_id(), request.holder());
  return absl::OkStatus();
}

absl::Status Handle(const Call& call, const v1::RenewRequest& request,
                    v1::RenewResponse& response) {
  runtime::DatasetStore& datasets = call.runtime.datasets;
  for (const v1::DatasetReference& reference : request.datasets()) {
    datasets.Prolong(call.caller, reference.id(), ReadHold(reference.hold()));
  }
  response.set_idle_seconds(datasets.limits().idle.count());
  return absl::OkStatus();
}

absl::Status Handle(const Call& call, const v1::DeriveRequest& request,
                    v1::DeriveResponse& response) {
  const auto run = [&](const auto& step, const auto& derive) -> absl::Status {
    Lookup lookup(call.runtime, call.caller);
    const runtime::KnownKernel kernel = lookup.Kernel(step.kernel_id());
    const auto source = lookup.Dataset(request.source());
    GW_RETURN_IF_ERROR(lookup.status());
    const runtime::Work work(call.runtime.backend, call.caller);
    GW_ASSIGN_OR_RETURN(const auto derived, derive(call.runtime, work.caller(), *source, kernel,
                                                   ReadPoints(step.points()),
                                                   ReadHold(request.hold()), request.first_row()));
    *response.mutable_dataset() = InfoOf(*derived);
    return absl::OkStatus();
  };
  if (request.has_add_columns()) return run(request.add_columns(), runtime::AddColumns);
  if (request.has_select()) return run(request.select(), runtime::Select);
  if (request.has_reweight()) return run(request.reweight(), runtime::Reweight);
  if (request.has_generate()) return Generate(call, request, response);
  return absl::InvalidArgumentError("the recipe has no step");
}

}  // namespace gradwire::service
