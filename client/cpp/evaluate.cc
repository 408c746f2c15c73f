// Per-event results, for columns in memory and for datasets.
//
// A batch is written, and then answered in full before the next is written. The server reads a
// whole batch before it answers, so neither side ever waits on the other's full buffer. It also
// leaves just one batch to send again after a restart.

#include "client/cpp/assembly.h"
#include "client/cpp/events.h"
#include "client/cpp/resources.h"
#include "gradwire/ir/proto.h"
#include "gradwire/status_macros.h"

namespace gradwire {
namespace {

v1::EvaluateRequest Header(const std::string& kernel_id, const v1::Points& points,
                           Derivatives derivatives) {
  v1::EvaluateRequest request;
  request.mutable_header()->set_kernel_id(kernel_id);
  *request.mutable_header()->mutable_points() = points;
  request.mutable_header()->set_derivatives(static_cast<v1::Derivatives>(derivatives));
  return request;
}

// For a stream whose rows are all answered: a server that has gone since, or a deadline that has
// passed, has cost nothing.
absl::Status FinishAnswered(internal::EvaluateWire& wire) {
  absl::Status status = wire.Finish();
  return internal::WasInterrupted(status) || absl::IsDeadlineExceeded(status) ? absl::OkStatus()
                                                                              : status;
}

absl::StatusOr<Evaluation> Only(absl::StatusOr<std::vector<Evaluation>> results) {
  if (!results.ok()) return results.status();
  return std::move(results->front());
}

}  // namespace

namespace internal {

class BatchEvaluator {
 public:
  BatchEvaluator(std::shared_ptr<const CompiledKernel> kernel, std::vector<v1::Points> runs,
                 Derivatives derivatives)
      : kernel_(std::move(kernel)), runs_(std::move(runs)), derivatives_(derivatives) {
    for (const v1::Points& run : runs_) point_count_ += run.count();
  }

  absl::StatusOr<std::vector<Evaluation>> Next(const Columns& columns) {
    const ir::Kernel& kernel = kernel_->model().kernel();
    GW_ASSIGN_OR_RETURN(const Events events, Events::ReadBy(kernel, columns));
    if (events.schemas() != schemas_ || CurrentDeadline() != deadline_)
      GW_RETURN_IF_ERROR(Finish());
    schemas_ = events.schemas();
    deadline_ = CurrentDeadline();

    Assembly assembly(kernel, derivatives_, {0, point_count_, next_row_, events.row_count()});
    size_t first_point = 0;
    for (const v1::Points& run : runs_) {
      GW_RETURN_IF_ERROR(EvaluateRun(events, run, first_point, assembly));
      first_point += run.count();
      // A header holds one run of points, so many points take one stream after another.
      if (runs_.size() > 1) GW_RETURN_IF_ERROR(Finish());
    }
    next_row_ += events.row_count();
    return std::move(assembly).Take();
  }

  absl::Status Finish() {
    if (CurrentDeadline() != deadline_) wire_.reset();  // Its end could outlast the new deadline.
    const std::unique_ptr<EvaluateWire> wire = std::move(wire_);
    return wire == nullptr ? absl::OkStatus() : FinishAnswered(*wire);
  }

 private:
  absl::Status EvaluateRun(const Events& events, const v1::Points& run, size_t first_point,
                           Assembly& assembly) {
    if (events.row_count() == 0) {
      // Nothing would be answered, so only the end of a stream can show that its header is good.
      GW_RETURN_IF_ERROR(Finish());
      return OnWire(run, next_row_, [&] { return std::exchange(wire_, nullptr)->Finish(); });
    }
    v1::EvaluateRequest request;
    for (uint64_t row = 0; row < events.row_count(); row += request.batch().row_count()) {
      events.FillBatch(row, *request.mutable_batch());
      const Block block{first_point, run.count(), next_row_ + row, request.batch().row_count()};
      GW_RETURN_IF_ERROR(OnWire(run, block.first_row, [&]() -> absl::Status {
        GW_RETURN_IF_ERROR(wire_->Write(request));
        return assembly.Read(*wire_, block);
      }));
    }
    return absl::OkStatus();
  }

  // Runs `exchange` on the open stream, or on a new one that starts at `first_row`.
  absl::Status OnWire(const v1::Points& run, uint64_t first_row,
                      absl::FunctionRef<absl::Status()> exchange) {
    return kernel_->connection().Retry({kernel_.get()}, [&] {
      absl::Status status = wire_ == nullptr ? Open(run, first_row) : absl::OkStatus();
      if (status.ok()) status = exchange();
      if (!status.ok()) wire_.reset();
      return status;
    });
  }

  absl::Status Open(const v1::Points& run, uint64_t first_row) {
    v1::EvaluateRequest request = Header(kernel_->id(), run, derivatives_);
    for (const ir::ColumnSchema& schema : schemas_) {
      *request.mutable_header()->add_columns() = ir::ToProto(schema);
    }
    request.mutable_header()->set_first_row(first_row);
    wire_ = kernel_->connection().OpenEvaluate();
    return wire_->Write(request);
  }

  const std::shared_ptr<const CompiledKernel> kernel_;
  const std::vector<v1::Points> runs_;
  const Derivatives derivatives_;
  uint32_t point_count_ = 0;
  uint64_t next_row_ = 0;
  std::vector<ir::ColumnSchema> schemas_;  // Those in the header of `wire_`.
  Clock::time_point deadline_ = kNever;    // That of `wire_`.
  std::unique_ptr<EvaluateWire> wire_;     // Null, or waiting for the next row.
};

}  // namespace internal

EvaluateStream::EvaluateStream(std::unique_ptr<internal::BatchEvaluator> evaluator)
    : evaluator_(std::move(evaluator)) {}
EvaluateStream::EvaluateStream(EvaluateStream&&) noexcept = default;
EvaluateStream& EvaluateStream::operator=(EvaluateStream&&) noexcept = default;
EvaluateStream::~EvaluateStream() = default;

absl::StatusOr<std::vector<Evaluation>> EvaluateStream::Next(const Columns& batch) {
  return evaluator_->Next(batch);
}

absl::Status EvaluateStream::Finish() { return evaluator_->Finish(); }

absl::StatusOr<EvaluateStream> Kernel::Stream(const std::vector<Point>& points,
                                              const EvaluateOptions& options) const {
  GW_RETURN_IF_ERROR(compiled_->CheckUse({.derivatives = options.derivatives}));
  GW_ASSIGN_OR_RETURN(auto runs, compiled_->ToMessages(points, options.fixed));
  return EvaluateStream(
      std::make_unique<internal::BatchEvaluator>(compiled_, std::move(runs), options.derivatives));
}

absl::StatusOr<std::vector<Evaluation>> Kernel::EvaluateMany(const Columns& columns,
                                                             const std::vector<Point>& points,
                                                             const EvaluateOptions& options) const {
  GW_ASSIGN_OR_RETURN(EvaluateStream stream, Stream(points, options));
  GW_ASSIGN_OR_RETURN(auto results, stream.Next(columns));
  GW_RETURN_IF_ERROR(stream.Finish());
  return results;
}

absl::StatusOr<std::vector<Evaluation>> Kernel::EvaluateMany(const Dataset& dataset,
                                                             const std::vector<Point>& points,
                                                             const EvaluateOptions& options) const {
  const internal::Connection& connection = compiled_->connection();
  const internal::HeldDataset& held = internal::Access::Of(dataset);
  GW_RETURN_IF_ERROR(held.CheckConnection(connection));
  GW_RETURN_IF_ERROR(compiled_->CheckUse({.derivatives = options.derivatives}));
  GW_ASSIGN_OR_RETURN(const auto runs, compiled_->ToMessages(points, options.fixed));
  internal::Block block{0, static_cast<uint32_t>(points.size()), 0, dataset.row_count()};
  internal::Assembly assembly(model().kernel(), options.derivatives, block);
  for (const v1::Points& run : runs) {
    v1::EvaluateRequest request = Header(id(), run, options.derivatives);
    *request.mutable_header()->mutable_dataset() = held.reference();
    block.point_count = run.count();
    GW_RETURN_IF_ERROR(connection.Retry({compiled_.get(), &held}, [&]() -> absl::Status {
      const auto wire = connection.OpenEvaluate();
      GW_RETURN_IF_ERROR(wire->Write(request));
      GW_RETURN_IF_ERROR(assembly.Read(*wire, block));
      return block.row_count == 0 ? wire->Finish() : FinishAnswered(*wire);
    }));
    block.first_point += run.count();
  }
  return std::move(assembly).Take();
}

absl::StatusOr<Evaluation> Kernel::Evaluate(const Columns& columns, const Point& point,
                                            const EvaluateOptions& options) const {
  return Only(EvaluateMany(columns, {point}, options));
}

absl::StatusOr<Evaluation> Kernel::Evaluate(const Dataset& dataset, const Point& point,
                                            const EvaluateOptions& options) const {
  return Only(EvaluateMany(dataset, {point}, options));
}

}  // namespace gradwire
