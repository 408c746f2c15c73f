#include <algorithm>
#include <utility>

#include "gradwire/status_macros.h"
#include "server/runtime/event_source.h"
#include "server/runtime/work.h"
#include "server/service/calls.h"
#include "server/service/lookup.h"
#include "server/service/messages.h"

namespace gradwire::service {
namespace {

class Answerer {
 public:
  Answerer(runtime::Runtime& runtime, const runtime::Caller& caller, EvaluateStream& stream,
           const ir::Kernel& kernel, runtime::Evaluation evaluation,
           const v1::EvaluateHeader& header)
      : runtime_(runtime),
        caller_(caller),
        stream_(stream),
        kernel_(kernel),
        evaluation_(std::move(evaluation)),
        points_(ReadPoints(header.points())),
        next_row_(header.first_row()) {}

  absl::Status Answer(const runtime::Dataset& dataset) {
    const runtime::EventSource source(runtime_, caller_, dataset, next_row_);
    GW_ASSIGN_OR_RETURN(const backends::Events events, source.For(kernel_));
    GW_RETURN_IF_ERROR(evaluation_.ForEachRun(
        events, points_, [&](const runtime::Run& run) { return Send(dataset, run); }));
    next_row_ += events.count;
    return absl::OkStatus();
  }

  absl::Status Answer(const std::vector<ir::ColumnSchema>& columns, const runtime::Batch& batch) {
    GW_RETURN_IF_ERROR(caller_.cancellation.Check());
    runtime::DatasetWriter writer(columns, /*weighted=*/false,
                                  runtime_.call_memory.Of(caller_.tenant), next_row_);
    GW_RETURN_IF_ERROR(writer.Append(batch));
    return Answer(std::move(writer).Finish());
  }

 private:
  absl::Status Send(const runtime::Dataset& dataset, const runtime::Run& run) {
    const int64_t step = evaluation_.rows_per_message();
    for (int64_t from = 0; from < run.rows.count; from += step) {
      GW_RETURN_IF_ERROR(caller_.cancellation.Check());
      const int64_t count = std::min(step, run.rows.count - from);
      v1::EvaluateResponse response;
      response.set_point(run.point);
      response.set_first_row(next_row_ + run.rows.first + from);
      response.set_row_count(count);
      std::vector<std::string> columns = evaluation_.Encode(run, from, count);
      response.set_gradients(std::move(columns.back()));
      columns.pop_back();
      for (std::string& column : columns) response.add_outputs(std::move(column));
      WriteInvalid(evaluation_.FindInvalid(run, from, count), dataset, next_row_, response);
      GW_RETURN_IF_ERROR(caller_.cancellation.Rest());
      GW_RETURN_IF_ERROR(stream_.Write(response));
    }
    return absl::OkStatus();
  }

  runtime::Runtime& runtime_;
  const runtime::Caller& caller_;
  EvaluateStream& stream_;
  const ir::Kernel& kernel_;
  runtime::Evaluation evaluation_;
  const backends::Points points_;
  uint64_t next_row_;
};

}  // namespace

absl::Status Handle(const Call& call, EvaluateStream& stream) {
  v1::EvaluateRequest first;
  GW_ASSIGN_OR_RETURN(const bool started, stream.Read(first));
  if (!started || !first.has_header()) {
    return absl::InvalidArgumentError("an evaluation must start with a header");
  }
  const v1::EvaluateHeader& header = first.header();
  if (header.has_dataset() && !header.columns().empty()) {
    return absl::InvalidArgumentError("the header names a dataset, so it cannot declare columns");
  }
  GW_RETURN_IF_ERROR(CheckPointCount(header.points().count(), call.runtime.call_limits));
  GW_ASSIGN_OR_RETURN(const auto columns, ReadColumns(header.columns(), call.runtime.limits));
  GW_RETURN_IF_ERROR(runtime::CheckColumns(columns, call.runtime.limits));

  Lookup lookup(call.runtime, call.caller);
  const runtime::KnownKernel known = lookup.Kernel(header.kernel_id());
  const auto dataset = header.has_dataset() ? lookup.Dataset(header.dataset()) : nullptr;
  GW_RETURN_IF_ERROR(lookup.status());
  GW_RETURN_IF_ERROR(runtime::CheckPoints(*known.kernel, ReadPoints(header.points())));
  GW_ASSIGN_OR_RETURN(const backends::Use use, ReadEventUse(header.derivatives()));
  const runtime::Work work(call.runtime.backend, call.caller);
  const runtime::Caller& caller = work.caller();
  GW_ASSIGN_OR_RETURN(runtime::Evaluation evaluation,
                      runtime::Evaluation::Prepare(call.runtime, caller, known, use.yield));
  Answerer answerer(call.runtime, caller, stream, *known.kernel, std::move(evaluation), header);
  if (dataset != nullptr) return answerer.Answer(*dataset);

  // An empty batch, so that a missing column is refused even if no events follow.
  GW_RETURN_IF_ERROR(answerer.Answer(columns, {0, std::vector<std::string_view>(columns.size())}));
  for (v1::EvaluateRequest request;;) {
    GW_RETURN_IF_ERROR(caller.cancellation.Rest());
    GW_ASSIGN_OR_RETURN(const bool more, stream.Read(request));
    if (!more) return absl::OkStatus();
    if (!request.has_batch()) {
      return absl::InvalidArgumentError("after its header, an evaluation takes only batches");
    }
    GW_RETURN_IF_ERROR(answerer.Answer(columns, ReadBatch(request.batch())));
  }
}

}  // namespace gradwire::service
