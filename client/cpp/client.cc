// Connecting, and asking about the servers.

#include "gradwire/client.h"

#include <algorithm>

#include "client/cpp/cluster.h"
#include "gradwire/status_macros.h"

namespace gradwire {
namespace {

absl::StatusOr<ServerStatus> StatusOf(const internal::Connection& connection) {
  v1::StatusResponse response;
  GW_RETURN_IF_ERROR(
      connection.Retry({}, [&] { return connection.Call(v1::StatusRequest(), response); }));
  ServerStatus status{response.server_instance(), response.version(), response.backend(),
                      response.backend_reason()};
  for (const v1::Device& device : response.devices()) {
    status.devices.push_back(
        {device.name(), device.target(), device.compute_units(), device.memory_bytes()});
  }
  const v1::MemoryStatus& memory = response.memory();
  status.memory = {memory.dataset_count(), memory.dataset_bytes(), memory.dataset_capacity_bytes(),
                   memory.stored_column_bytes(), memory.stored_column_capacity_bytes()};
  const v1::CacheStatus& cache = response.cache();
  status.cache = {cache.compiles(),     cache.memory_hits(),
                  cache.disk_hits(),    cache.damaged_entries(),
                  cache.memory_bytes(), cache.memory_capacity_bytes(),
                  cache.disk_bytes(),   cache.disk_capacity_bytes()};
  for (const auto& limit : response.limits()) status.limits[limit.first] = limit.second;
  status.features.assign(response.features().begin(), response.features().end());
  status.tenant = response.tenant();
  return status;
}

std::vector<ReplicaStatus> AskAll(const internal::Roster& roster) {
  std::vector<ReplicaStatus> replicas(roster.replicas.size());
  internal::Together(replicas.size(), [&](size_t seat) {
    const internal::Connection& replica = *roster.replicas[seat];
    replicas[seat] = {replica.address(), roster.up[seat] ? StatusOf(replica) : replica.WhyDown()};
    return absl::OkStatus();
  });
  return replicas;
}

void KeepWhatBothAllow(const ServerStatus& other, ServerStatus& common) {
  for (const auto& [name, limit] : other.limits) {
    uint64_t& least = common.limits.try_emplace(name, limit).first->second;
    least = std::min(least, limit);
  }
  std::erase_if(common.features, [&](const std::string& feature) {
    return std::ranges::find(other.features, feature) == other.features.end();
  });
}

}  // namespace

absl::StatusOr<Client> Client::Connect(const std::string& address, const ConnectOptions& options) {
  GW_ASSIGN_OR_RETURN(auto cluster, internal::Cluster::Open({address}, /*listed=*/false, options,
                                                            internal::AskSystem));
  return Client(std::move(cluster));
}

absl::StatusOr<Client> Client::Connect(const std::vector<std::string>& addresses,
                                       const ConnectOptions& options) {
  GW_ASSIGN_OR_RETURN(auto cluster, internal::Cluster::Open(addresses, /*listed=*/true, options,
                                                            internal::AskSystem));
  return Client(std::move(cluster));
}

absl::StatusOr<ServerStatus> Client::Status() const {
  std::optional<ServerStatus> common;
  GW_RETURN_IF_ERROR(cluster_->Persist([&](const internal::Roster& roster) {
    absl::Status loss;
    for (const ReplicaStatus& replica : AskAll(roster)) {
      if (!replica.status.ok()) {
        loss = replica.status.status();
        if (!internal::WasInterrupted(loss)) return loss;
      } else if (common) {
        KeepWhatBothAllow(*replica.status, *common);
      } else {
        common = *replica.status;
      }
    }
    return common ? absl::OkStatus() : loss;
  }));
  return *std::move(common);
}

absl::StatusOr<std::vector<ReplicaStatus>> Client::Replicas() const {
  std::vector<ReplicaStatus> replicas;
  GW_RETURN_IF_ERROR(
      cluster_->Survey([&](const internal::Roster& roster) { replicas = AskAll(roster); }));
  return replicas;
}

}  // namespace gradwire
