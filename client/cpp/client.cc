// Connecting, and asking about the server.

#include "gradwire/client.h"

#include "client/cpp/connection.h"
#include "gradwire/status_macros.h"

namespace gradwire {

absl::StatusOr<Client> Client::Connect(const std::string& address, const ConnectOptions& options) {
  if (address.empty()) {
    return absl::InvalidArgumentError("the address is empty: give host:port or unix:/path");
  }
  GW_ASSIGN_OR_RETURN(auto connection, internal::Connection::Open(address, options));
  return Client(std::move(connection));
}

absl::StatusOr<ServerStatus> Client::Status() const {
  v1::StatusResponse response;
  GW_RETURN_IF_ERROR(
      connection_->Retry({}, [&] { return connection_->Call(v1::StatusRequest(), response); }));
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

}  // namespace gradwire
