// Per-event results, for columns in memory and for datasets.
//
// A batch is written, and then answered in full before the next is written. The server reads a
// whole batch before it answers, so neither side ever waits on the other's full buffer. It also
// leaves just one batch to send again after a restart. Replicas each take a part of the events, on
// a stream of their own, since a stream's rows are consecutive.

#include "client/cpp/assembly.h"
#include "client/cpp/events.h"
#include "client/cpp/resources.h"
#include "client/cpp/sharding.h"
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

// What a stream asks about every event.
struct Question {
  std::shared_ptr<const CompiledKernel> kernel;
  std::vector<v1::Points> runs;
  Derivatives derivatives;
};

static absl::Status EvaluateShard(const Question& question, const Holding& shard, Block block,
                                  Assembly& assembly) {
  const Connection& replica = shard.replica();
  for (const v1::Points& run : question.runs) {
    v1::EvaluateRequest request = Header(question.kernel->id(), run, question.derivatives);
    *request.mutable_header()->mutable_dataset() = shard.reference();
    request.mutable_header()->set_first_row(block.first_row);
    block.point_count = run.count();
    GW_RETURN_IF_ERROR(replica.Retry({question.kernel.get(), &shard}, [&]() -> absl::Status {
      const auto wire = replica.OpenEvaluate();
      GW_RETURN_IF_ERROR(wire->Write(request));
      GW_RETURN_IF_ERROR(assembly.Read(*wire, block));
      return block.row_count == 0 ? wire->Finish() : FinishAnswered(*wire);
    }));
    block.first_point += run.count();
  }
  return absl::OkStatus();
}

// Evaluates consecutive events on one server, and keeps the stream open for those that follow.
class Lane {
 public:
  // `question` must outlive the lane.
  Lane(const Question& question, std::shared_ptr<const Connection> server)
      : question_(question), server_(std::move(server)) {}

  // `place` is that of the first event in `assembly`.
  absl::Status Evaluate(const Events& events, uint64_t first_row, uint64_t place,
                        Assembly& assembly) {
    if (events.schemas() != schemas_ || CurrentDeadline() != deadline_)
      GW_RETURN_IF_ERROR(Finish());
    schemas_ = events.schemas();
    deadline_ = CurrentDeadline();

    Block block{0, 0, first_row, events.row_count(), place};
    for (const v1::Points& run : question_.runs) {
      block.point_count = run.count();
      GW_RETURN_IF_ERROR(EvaluateRun(events, run, block, assembly));
      block.first_point += run.count();
      // A header holds one run of points, so many points take one stream after another.
      if (question_.runs.size() > 1) GW_RETURN_IF_ERROR(Finish());
    }
    return absl::OkStatus();
  }

  absl::Status Finish() {
    if (CurrentDeadline() != deadline_) wire_.reset();  // Its end could outlast the new deadline.
    const std::unique_ptr<EvaluateWire> wire = std::move(wire_);
    return wire == nullptr ? absl::OkStatus() : FinishAnswered(*wire);
  }

 private:
  absl::Status EvaluateRun(const Events& events, const v1::Points& run, const Block& all,
                           Assembly& assembly) {
    if (events.row_count() == 0) {
      // Nothing would be answered, so only the end of a stream can show that its header is good.
      GW_RETURN_IF_ERROR(Finish());
      return OnWire(run, all.first_row, [&] { return std::exchange(wire_, nullptr)->Finish(); });
    }
    v1::EvaluateRequest request;
    for (uint64_t row = 0; row < events.row_count(); row += request.batch().row_count()) {
      events.FillBatch(row, *request.mutable_batch());
      const Block block{all.first_point, all.point_count, all.first_row + row,
                        request.batch().row_count(), all.place + row};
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
    return server_->Retry({question_.kernel.get()}, [&] {
      absl::Status status = wire_ == nullptr ? Open(run, first_row) : absl::OkStatus();
      if (status.ok()) status = exchange();
      if (!status.ok()) wire_.reset();
      return status;
    });
  }

  absl::Status Open(const v1::Points& run, uint64_t first_row) {
    v1::EvaluateRequest request = Header(question_.kernel->id(), run, question_.derivatives);
    for (const ir::ColumnSchema& schema : schemas_) {
      *request.mutable_header()->add_columns() = ir::ToProto(schema);
    }
    request.mutable_header()->set_first_row(first_row);
    wire_ = server_->OpenEvaluate();
    return wire_->Write(request);
  }

  const Question& question_;
  const std::shared_ptr<const Connection> server_;
  std::vector<ir::ColumnSchema> schemas_;  // Those in the header of `wire_`.
  Clock::time_point deadline_ = kNever;    // That of `wire_`.
  std::unique_ptr<EvaluateWire> wire_;     // Null, or waiting for the next row.
};

class BatchEvaluator {
 public:
  explicit BatchEvaluator(Question question) : question_(std::move(question)) {
    for (const v1::Points& run : question_.runs) point_count_ += run.count();
  }

  absl::StatusOr<std::vector<Evaluation>> Next(const Columns& columns) {
    const ir::Kernel& kernel = question_.kernel->model().kernel();
    const Cluster& cluster = question_.kernel->cluster();
    GW_ASSIGN_OR_RETURN(const Events events, Events::ReadBy(kernel, columns));
    Assembly assembly(kernel, question_.derivatives,
                      {0, point_count_, next_row_, events.row_count()});
    std::vector<absl::Status> parts;
    GW_RETURN_IF_ERROR(cluster.Persist([&](const Roster& roster) {
      if (cluster.replicated()) return Spread(events, roster, parts, assembly);
      if (!lane_) lane_.emplace(question_, roster.replicas.front());
      absl::Status status = lane_->Evaluate(events, next_row_, 0, assembly);
      if (!status.ok()) lane_.reset();  // Its stream may be past `next_row_`.
      return status;
    }));
    next_row_ += events.row_count();
    return std::move(assembly).Take();
  }

  absl::Status Finish() { return lane_ ? lane_->Finish() : absl::OkStatus(); }

 private:
  // `parts` has the outcome of each part so far. The first round cuts them, and later ones give
  // those that failed, whole, to other replicas.
  absl::Status Spread(const Events& events, const Roster& roster, std::vector<absl::Status>& parts,
                      Assembly& assembly) const {
    const auto live = roster.Live();
    const uint64_t rows = events.row_count(), turn = question_.kernel->cluster().NextTurn();
    if (parts.empty())
      parts.resize(rows < kLeastRowsToCut ? 1 : live.size(), absl::UnknownError(""));
    parts = Together(parts.size(), [&](size_t k) -> absl::Status {
      if (parts[k].ok()) return absl::OkStatus();
      const uint64_t first = Boundary(rows, parts.size(), k);
      const Events part = events.Slice(first, Boundary(rows, parts.size(), k + 1));
      Lane lane(question_, live[(turn + k) % live.size()]);
      GW_RETURN_IF_ERROR(lane.Evaluate(part, next_row_ + first, first, assembly));
      return lane.Finish();
    });
    return FirstFailure(parts);
  }

  const Question question_;
  uint32_t point_count_ = 0;
  uint64_t next_row_ = 0;
  std::optional<Lane> lane_;  // A single server's, which lasts from batch to batch.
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
  return EvaluateStream(std::make_unique<internal::BatchEvaluator>(
      internal::Question{compiled_, std::move(runs), options.derivatives}));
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
  const internal::HeldDataset& held = internal::Access::Of(dataset);
  GW_RETURN_IF_ERROR(held.CheckCluster(compiled_->cluster()));
  GW_RETURN_IF_ERROR(compiled_->CheckUse({.derivatives = options.derivatives}));
  GW_ASSIGN_OR_RETURN(auto runs, compiled_->ToMessages(points, options.fixed));
  const internal::Question question{compiled_, std::move(runs), options.derivatives};
  std::vector<const internal::Shard*> shards;
  std::vector<internal::Block> blocks;
  uint64_t place = 0;
  for (const auto& shard : held.shards) {
    shards.push_back(shard.get());
    blocks.push_back({0, 0, shard->recipe()->first_row, shard->info().row_count(), place});
    place += blocks.back().row_count;
  }
  internal::Assembly assembly(model().kernel(), options.derivatives,
                              {0, static_cast<uint32_t>(points.size()), 0, held.row_count});
  const auto evaluate = [&](const internal::Connection&,
                            std::span<const internal::Assignment> assignments) -> absl::Status {
    for (const auto& [index, holding] : assignments) {
      GW_RETURN_IF_ERROR(internal::EvaluateShard(question, *holding, blocks[index], assembly));
    }
    return absl::OkStatus();
  };
  GW_RETURN_IF_ERROR(internal::OnEveryShard(*held.cluster, shards, evaluate));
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
