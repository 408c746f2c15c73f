// Uploading, deriving and holding datasets.

#include "gradwire/dataset.h"

#include <algorithm>
#include <limits>
#include <numeric>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "client/cpp/events.h"
#include "client/cpp/node.h"
#include "client/cpp/resources.h"
#include "client/cpp/sharding.h"
#include "gradwire/integral.h"
#include "gradwire/ir/ids.h"
#include "gradwire/ir/proto.h"
#include "gradwire/ir/text.h"
#include "gradwire/status_macros.h"

namespace gradwire {
namespace {

using internal::Connection;
using internal::Events;
using internal::HeldDataset;
using internal::Holding;
using internal::Recipe;

// Up to here the events go with the header, even though the server may have them: on a link of
// 100 Mbit/s they take 20 ms, about as long as asking first would.
constexpr uint64_t kSmallUploadBytes = 256 << 10;

// The server checks the bytes that arrive against `id`, which is how a change is caught.
absl::Status UploadOnce(const Connection& connection, const Events& events, const std::string& id,
                        uint64_t first_row, const v1::Hold& hold, v1::UploadResponse& response) {
  v1::UploadRequest request;
  v1::UploadHeader& header = *request.mutable_header();
  for (const ir::ColumnSchema& schema : events.schemas()) *header.add_columns() = ToProto(schema);
  header.set_weighted(events.weighted());
  *header.mutable_hold() = hold;
  header.set_row_count(events.row_count());
  header.set_dataset_id(id);
  header.set_first_row(first_row);
  const bool small = events.row_count() * events.row_bytes() <= kSmallUploadBytes &&
                     connection.Has("small_upload").value_or(false);
  if (small) events.FillBatch(0, *header.mutable_events());

  const auto wire = connection.OpenUpload();
  GW_RETURN_IF_ERROR(small ? wire->WriteLast(request) : wire->Write(request));
  GW_RETURN_IF_ERROR(wire->Read(response));
  if (response.has_dataset()) return wire->Finish();
  if (small) return internal::BadAnswer("it asks for events that it was sent");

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

// What the servers would hold for us if they were empty. A replica that has yet to answer is taken
// to be as large as the largest.
double Capacity(const internal::Roster& roster) {
  std::vector<uint64_t> limits;
  limits.reserve(roster.replicas.size());
  for (const auto& replica : roster.replicas) {
    limits.push_back(replica->Within("tenant_dataset_memory_bytes", UINT64_MAX));
  }
  const size_t unknown = std::erase(limits, UINT64_MAX);
  if (limits.empty()) return std::numeric_limits<double>::infinity();
  return std::accumulate(limits.begin(), limits.end(), 1.0 * unknown * std::ranges::max(limits));
}

// Refuses events that can never fit, before any time is spent on hashing them.
absl::Status CheckCapacity(const internal::Cluster& cluster, const Events& events) {
  double words = events.weighted() ? 1 : 0;
  for (const ir::ColumnSchema& schema : events.schemas()) words += schema.kind.parts();
  const double needed = words * events.row_count() * sizeof(double);
  double capacity = 0;
  GW_RETURN_IF_ERROR(cluster.Survey([&](const internal::Roster& roster) {
    if (needed > Capacity(roster)) {
      // A server may have been restarted with more memory since it last told us.
      for (const auto& replica : roster.Live()) replica->AskLimits();
    }
    capacity = Capacity(roster);
  }));
  if (needed <= capacity) return absl::OkStatus();
  const bool shared = cluster.Within("tenant_dataset_memory_bytes", UINT64_MAX) <
                      cluster.Within("dataset_memory_bytes", UINT64_MAX);
  return absl::ResourceExhaustedError(absl::StrFormat(
      "the dataset needs %.1f MiB, but the limit is %.1f MiB (--%sdataset_memory_mib)%s",
      needed / (1 << 20), capacity / (1 << 20), shared ? "tenant_" : "",
      cluster.replicated() ? " on all replicas together" : ""));
}

absl::StatusOr<Recipe> UploadRecipe(const Events& events, uint64_t first_row) {
  Recipe recipe{.first_row = first_row};
  GW_ASSIGN_OR_RETURN(recipe.id, events.Id());
  recipe.send = [events, first_row, id = recipe.id](
                    const Connection& replica, const v1::Hold& hold,
                    const Holding*) -> absl::StatusOr<v1::DatasetInfo> {
    v1::UploadResponse response;
    GW_RETURN_IF_ERROR(replica.RetryToStore(
        {}, [&] { return UploadOnce(replica, events, id, first_row, hold, response); }));
    if (response.dataset().row_count() != events.row_count()) {
      return internal::BadAnswer("it has another number of events than was sent");
    }
    return response.dataset();
  };
  return recipe;
}

absl::Status CheckCounts(const Array& counts) {
  GW_ASSIGN_OR_RETURN(const auto numbers, counts.View<double>());
  const auto negative = std::ranges::find_if(numbers, [](double count) { return count < 0; });
  if (negative == numbers.end()) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat("counts cannot be negative, but that of row ",
                                                 negative - numbers.begin(), " is"));
}

// Names the shards, and sends them all. If any fails, the others are released.
absl::StatusOr<std::shared_ptr<const HeldDataset>> Hold(
    std::shared_ptr<const internal::Cluster> cluster, std::vector<Recipe> recipes, std::string id,
    v1::LikelihoodDataset nature, const std::string& name) {
  auto held = std::make_shared<HeldDataset>();
  held->cluster = std::move(cluster);
  held->id = std::move(id);
  held->nature = std::move(nature);
  const std::string short_id = held->id.substr(0, 12);
  held->label = name.empty() ? "dataset " + short_id
                             : absl::StrCat("dataset ", ir::Quoted(name), " (", short_id, ")");

  std::vector<const internal::Shard*> shards;
  for (Recipe& recipe : recipes) {
    recipe.whole_id = held->id;
    recipe.label = recipes.size() == 1 ? held->label
                                       : absl::StrCat("shard ", shards.size(), " of ", held->label);
    held->shards.push_back(std::make_shared<internal::Shard>(std::move(recipe)));
    shards.push_back(held->shards.back().get());
  }
  GW_RETURN_IF_ERROR(internal::SendShards(*held->cluster, shards));

  for (const internal::Shard* shard : shards) {
    held->row_count += shard->info().row_count();
    const double weight = shard->info().weight_sum();
    held->weight_sum = shard == shards.front() ? weight : held->weight_sum + weight;
  }
  for (const auto& column : shards.front()->info().columns()) {
    held->columns.push_back(ir::FromProto(column));
  }
  if (held->nature.origin_size() == 0) {
    held->nature.set_origin_size(held->nature.counts() ? held->weight_sum : held->row_count);
  }
  return held;
}

}  // namespace

absl::Status HeldDataset::CheckCluster(const Cluster& other) const {
  if (&other == cluster.get()) return absl::OkStatus();
  return absl::InvalidArgumentError(label + " belongs to another client");
}

absl::StatusOr<Dataset> Client::Upload(const Columns& columns, const UploadOptions& options) const {
  if (options.idle_time.count() < 0) {
    return absl::InvalidArgumentError("a dataset's idle time cannot be negative");
  }
  if (options.shards > internal::kMostShards) {
    return absl::InvalidArgumentError(absl::StrCat(
        "an upload can name at most ", internal::kMostShards, " shards, not ", options.shards));
  }
  const uint32_t idle_seconds =
      std::min<int64_t>(options.idle_time.count(), std::numeric_limits<uint32_t>::max());
  if (options.weights && options.counts) {
    return absl::InvalidArgumentError("give weights or counts, but not both");
  }
  GW_ASSIGN_OR_RETURN(const Events events,
                      Events::Of(columns, options.counts ? options.counts : options.weights));
  GW_RETURN_IF_ERROR(CheckCapacity(*cluster_, events));
  if (options.counts) GW_RETURN_IF_ERROR(CheckCounts(*options.counts));
  const uint64_t rows = events.row_count();
  if (options.generated != 0 && options.generated < rows && !options.counts) {
    return absl::InvalidArgumentError(
        absl::StrCat("generated is ", options.generated, ", but ", rows, " events were uploaded"));
  }
  uint64_t count = options.shards;
  if (count == 0) count = cluster_->replicated() ? internal::DefaultShardCount(rows) : 1;
  std::vector<Recipe> recipes;
  for (uint64_t k = 0; k < count; ++k) {
    const uint64_t first = internal::Boundary(rows, count, k);
    GW_ASSIGN_OR_RETURN(
        recipes.emplace_back(),
        UploadRecipe(events.Slice(first, internal::Boundary(rows, count, k + 1)), first));
    recipes.back().idle_seconds = idle_seconds;
    recipes.back().slot = internal::FirstSlot(recipes.front().id) + k;
  }
  std::string id = recipes.front().id;
  if (count > 1) {
    GW_ASSIGN_OR_RETURN(id, events.Id());
  }
  v1::LikelihoodDataset nature;
  nature.set_origin(std::stoull(id.substr(0, 16), nullptr, 16));
  nature.set_counts(options.counts.has_value());
  nature.set_origin_size(options.generated);
  if (options.exact) nature.set_exact(*options.exact);
  GW_ASSIGN_OR_RETURN(auto held,
                      Hold(cluster_, std::move(recipes), std::move(id), nature, options.name));
  return Dataset(std::move(held));
}

// One of the steps of a DeriveRequest.
struct Dataset::DerivationCall {
  template <typename Message>
  DerivationCall(decltype(&ir::AddColumnsId) id, Message* (v1::DeriveRequest::*field)())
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

absl::StatusOr<Dataset> Dataset::Take(const DerivationCall& step, const Kernel& cache_kernel,
                                      const DeriveOptions& options) const {
  const internal::CompiledKernel& compiled = internal::Access::Of(cache_kernel);
  GW_RETURN_IF_ERROR(held_->CheckCluster(compiled.cluster()));
  const Point point = options.point.value_or(compiled.model().start_values());
  GW_ASSIGN_OR_RETURN(const auto messages, compiled.ToMessages({&point, 1}, options.fixed));
  const auto& fixed = messages.front().fixed_values();
  const auto send = [cache_kernel, unheld = step.write(compiled.id(), messages.front())](
                        const Connection& replica, const v1::Hold& hold,
                        const Holding* source) -> absl::StatusOr<v1::DatasetInfo> {
    v1::DeriveRequest request = unheld;
    *request.mutable_source() = source->reference();
    *request.mutable_hold() = hold;
    request.set_first_row(source->first_row());
    v1::DeriveResponse response;
    GW_RETURN_IF_ERROR(replica.RetryToStore({source, &internal::Access::Of(cache_kernel)},
                                            [&] { return replica.Call(request, response); }));
    return response.dataset();
  };
  const auto id_from = [&](const std::string& source) {
    return step.id(source, compiled.id(), point, {fixed.data(), static_cast<size_t>(fixed.size())});
  };
  std::vector<Recipe> recipes;
  for (const auto& shard : held_->shards) {
    const Recipe& source = *shard->recipe();
    recipes.push_back({.id = id_from(ir::SourceName(source.id, source.first_row)),
                       .idle_seconds = source.idle_seconds,
                       .first_row = source.first_row,
                       .slot = source.slot,
                       .source = shard->recipe(),
                       .users_source = shard,
                       .send = send});
  }
  GW_ASSIGN_OR_RETURN(auto held, Hold(held_->cluster, std::move(recipes), id_from(held_->id),
                                      held_->nature, options.name));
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
  if (held_->nature.counts()) {
    return absl::InvalidArgumentError(
        "counts cannot be reweighted, since their errors would be lost; put the factor in the "
        "model");
  }
  return Take({ir::ReweightId, &v1::DeriveRequest::mutable_reweight}, cache_kernel, options);
}

const std::string& Dataset::id() const { return held_->id; }
uint64_t Dataset::row_count() const { return held_->row_count; }
const std::vector<ir::ColumnSchema>& Dataset::columns() const { return held_->columns; }
bool Dataset::weighted() const { return held_->shards.front()->info().weighted(); }
double Dataset::weight_sum() const { return held_->weight_sum; }
size_t Dataset::shard_count() const { return held_->shards.size(); }

Expr Integral(const Expr& integrand, const Dataset& dataset) {
  auto node = std::make_shared<internal::Node>();
  node->op = ir::Op::kParameter;
  node->operands = {internal::Node::Of(integrand)};
  node->name = dataset.id();
  node->dataset = std::make_shared<Dataset>(dataset);
  return Expr(std::move(node));
}

}  // namespace gradwire
