// Uploading, deriving and holding datasets.

#include "gradwire/dataset.h"

#include <limits>
#include <random>

#include "absl/strings/str_cat.h"
#include "client/cpp/events.h"
#include "client/cpp/resources.h"
#include "gradwire/ir/ids.h"
#include "gradwire/ir/proto.h"
#include "gradwire/ir/text.h"
#include "gradwire/status_macros.h"

namespace gradwire {
namespace {

using internal::Connection;
using internal::Events;
using internal::HeldDataset;

std::string RandomHolder() {
  std::random_device source;
  std::string holder;
  for (int k = 0; k < 4; ++k) absl::StrAppend(&holder, absl::Hex(source(), absl::kZeroPad8));
  return holder;
}

// The server checks the bytes that arrive against `id`, which is how a change is caught.
absl::Status UploadOnce(const Connection& connection, const Events& events, const std::string& id,
                        const v1::Hold& hold, v1::UploadResponse& response) {
  v1::UploadRequest request;
  v1::UploadHeader& header = *request.mutable_header();
  for (const ir::ColumnSchema& schema : events.schemas()) *header.add_columns() = ToProto(schema);
  header.set_weighted(events.weighted());
  *header.mutable_hold() = hold;
  header.set_row_count(events.row_count());
  header.set_dataset_id(id);

  const auto wire = connection.OpenUpload();
  GW_RETURN_IF_ERROR(wire->Write(request));
  GW_RETURN_IF_ERROR(wire->Read(response));
  if (response.has_dataset()) return wire->Finish();

  for (uint64_t row = 0; row < events.row_count(); row += request.batch().row_count()) {
    events.FillBatch(row, *request.mutable_batch());
    GW_RETURN_IF_ERROR(wire->Write(request));
  }
  request.mutable_commit()->set_row_count(events.row_count());
  request.mutable_commit()->set_dataset_id(id);
  GW_RETURN_IF_ERROR(wire->Write(request));
  GW_RETURN_IF_ERROR(wire->Read(response));
  return wire->Finish();
}

}  // namespace

namespace internal {

HeldDataset::HeldDataset(std::shared_ptr<const Connection> connection,
                         std::shared_ptr<const Recipe> recipe)
    : connection_(std::move(connection)), recipe_(std::move(recipe)) {
  reference_.set_id(recipe_->id);
  reference_.mutable_hold()->set_holder(RandomHolder());
  reference_.mutable_hold()->set_idle_seconds(recipe_->idle_seconds);
}

HeldDataset::~HeldDataset() {
  v1::ReleaseRequest request;
  request.set_dataset_id(reference_.id());
  request.set_holder(reference_.hold().holder());
  connection_->Release(request);
}

absl::StatusOr<std::shared_ptr<const HeldDataset>> HeldDataset::Make(
    std::shared_ptr<const Connection> connection, Recipe recipe) {
  auto held = std::make_shared<HeldDataset>(std::move(connection),
                                            std::make_shared<Recipe>(std::move(recipe)));
  auto info = held->Send();
  if (!info.ok()) return WithContext(held->Label(), info.status());
  held->info_ = *std::move(info);
  for (const auto& column : held->info_.columns()) held->columns_.push_back(ir::FromProto(column));
  return held;
}

absl::StatusOr<v1::DatasetInfo> HeldDataset::Send() const {
  GW_ASSIGN_OR_RETURN(v1::DatasetInfo info, recipe_->send(reference_.hold()));
  if (info.id() != id()) return BadAnswer("it names another dataset");
  return info;
}

absl::Status HeldDataset::Resend() const {
  absl::Status status = Send().status();
  if (status.ok()) return status;
  const char* reason = absl::IsDataLoss(status) ? ", because its events have changed" : "";
  return WithContext(
      absl::StrCat("the server lost ", Label(), ", and it cannot be sent again", reason), status);
}

absl::Status HeldDataset::CheckConnection(const Connection& connection) const {
  if (&connection == connection_.get()) return absl::OkStatus();
  return absl::InvalidArgumentError(Label() + " belongs to another client");
}

std::string HeldDataset::Label() const {
  const std::string short_id = id().substr(0, 12);
  if (recipe_->name.empty()) return "dataset " + short_id;
  return absl::StrCat("dataset ", ir::Quoted(recipe_->name), " (", short_id, ")");
}

}  // namespace internal

absl::StatusOr<Dataset> Client::Upload(const Columns& columns, const UploadOptions& options) const {
  if (options.idle_time.count() < 0) {
    return absl::InvalidArgumentError("a dataset's idle time cannot be negative");
  }
  const uint32_t idle_seconds =
      std::min<int64_t>(options.idle_time.count(), std::numeric_limits<uint32_t>::max());
  GW_ASSIGN_OR_RETURN(const Events events, Events::Of(columns, options.weights));
  const std::string id = events.Id();
  const auto send = [events, id, connection = connection_](
                        const v1::Hold& hold) -> absl::StatusOr<v1::DatasetInfo> {
    v1::UploadResponse response;
    GW_RETURN_IF_ERROR(
        connection->Retry({}, [&] { return UploadOnce(*connection, events, id, hold, response); }));
    if (response.dataset().row_count() != events.row_count()) {
      return internal::BadAnswer("it has another number of events than was sent");
    }
    return response.dataset();
  };
  GW_ASSIGN_OR_RETURN(auto held,
                      HeldDataset::Make(connection_, {id, options.name, idle_seconds, send}));
  return Dataset(std::move(held));
}

// One of the steps of a DeriveRequest.
struct Dataset::Step {
  template <typename Message>
  Step(decltype(&ir::AddColumnsId) id, Message* (v1::DeriveRequest::*field)())
      : id(id), write([field](const std::string& kernel_id, const v1::Points& points) {
          v1::DeriveRequest request;
          Message& message = *(request.*field)();
          message.set_kernel_id(kernel_id);
          *message.mutable_points() = points;
          return request;
        }) {}

  decltype(&ir::AddColumnsId) id;
  std::function<v1::DeriveRequest(const std::string& kernel_id, const v1::Points&)> write;
};

absl::StatusOr<Dataset> Dataset::Take(const Step& step, const Kernel& cache_kernel,
                                      const DeriveOptions& options) const {
  const internal::CompiledKernel& compiled = internal::Access::Of(cache_kernel);
  GW_RETURN_IF_ERROR(held_->CheckConnection(compiled.connection()));
  const Point point = options.point.value_or(compiled.model().start_values());
  GW_ASSIGN_OR_RETURN(const auto messages, compiled.ToMessages({&point, 1}, options.fixed));
  const auto& fixed = messages.front().fixed_values();
  const std::string derived_id =
      step.id(id(), compiled.id(), point, {fixed.data(), static_cast<size_t>(fixed.size())});

  // The result keeps its source's recipe but not its hold, so the server can drop the source.
  const auto send =
      [cache_kernel, unheld = step.write(compiled.id(), messages.front()),
       connection = held_->connection_, recipe = held_->recipe_,
       users_hold = std::weak_ptr(held_)](const v1::Hold& hold) -> absl::StatusOr<v1::DatasetInfo> {
    std::shared_ptr<const HeldDataset> source = users_hold.lock();
    if (source == nullptr) source = std::make_shared<HeldDataset>(connection, recipe);
    v1::DeriveRequest request = unheld;
    *request.mutable_source() = source->reference();
    *request.mutable_hold() = hold;
    v1::DeriveResponse response;
    GW_RETURN_IF_ERROR(connection->Retry({source.get(), &internal::Access::Of(cache_kernel)},
                                         [&] { return connection->Call(request, response); }));
    return response.dataset();
  };
  GW_ASSIGN_OR_RETURN(
      auto held, HeldDataset::Make(held_->connection_,
                                   {derived_id, options.name, held_->recipe_->idle_seconds, send}));
  return Dataset(std::move(held));
}

absl::StatusOr<Dataset> Dataset::Derive(const Kernel& cache_kernel,
                                        const DeriveOptions& options) const {
  return Take({ir::AddColumnsId, &v1::DeriveRequest::mutable_add_columns}, cache_kernel, options);
}

absl::StatusOr<Dataset> Dataset::Where(const Kernel& cache_kernel,
                                       const DeriveOptions& options) const {
  return Take({ir::SelectId, &v1::DeriveRequest::mutable_select}, cache_kernel, options);
}

absl::StatusOr<Dataset> Dataset::Reweight(const Kernel& cache_kernel,
                                          const DeriveOptions& options) const {
  return Take({ir::ReweightId, &v1::DeriveRequest::mutable_reweight}, cache_kernel, options);
}

const std::string& Dataset::id() const { return held_->id(); }
uint64_t Dataset::row_count() const { return held_->info_.row_count(); }
const std::vector<ir::ColumnSchema>& Dataset::columns() const { return held_->columns_; }
bool Dataset::weighted() const { return held_->info_.weighted(); }
double Dataset::weight_sum() const { return held_->info_.weight_sum(); }

}  // namespace gradwire
