// The way in to a gradwire server, or to many replicas. docs/reference/cpp.md is the manual.
//
// Every call blocks until it is answered. It sends again whatever the server has lost, and waits
// for a server that is restarting or overloaded, so those cost only time.

#pragma once

#include <chrono>
#include <cstdint>
#include <initializer_list>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "gradwire/calls.h"
#include "gradwire/columns.h"
#include "gradwire/dataset.h"
#include "gradwire/deadline.h"
#include "gradwire/expression.h"
#include "gradwire/kernel.h"

namespace gradwire {

namespace internal {
class Cluster;
struct Access;
}  // namespace internal

struct ConnectOptions {
  // Each of these that is left out is read from its variable, such as GRADWIRE_TOKEN: see
  // docs/reference/connecting.md.
  std::optional<std::string> token;  // Says who is calling. An empty one means none.
  std::string token_file;
  std::optional<bool> tls;        // Any of the PEM files below turns it on too.
  std::string tls_ca;             // The authority to check the server by, in place of the system's.
  std::string tls_cert, tls_key;  // For mutual TLS.
  // Lets a token go to another machine without TLS.
  std::optional<bool> allow_plaintext_token;

  // How long Connect waits for a server to answer.
  std::chrono::milliseconds connect_wait = std::chrono::seconds(10);
  // How long a later call waits for a server that has gone, before it fails with UNAVAILABLE.
  std::chrono::milliseconds restart_wait = std::chrono::seconds(60);
  // How long a call is repeated while the server is too busy or too full: see WaitingMayHelp.
  std::chrono::milliseconds overload_wait = std::chrono::seconds(60);
  // How long a replica may be silent before its work goes to the others: see
  // docs/operations/replicas.md.
  std::chrono::milliseconds replica_timeout = std::chrono::seconds(10);
};

struct CompileOptions {
  // What to compile now. Empty means per-event values. Any other is compiled when first called.
  std::vector<Use> uses;
};

// A weighted sum of a kernel over a dataset, at each of its points.
struct Term {
  Kernel kernel;
  Dataset dataset;
  std::vector<Point> points;
  SumOptions options;
};

// StatusResponse in service.proto describes each field.
struct ServerStatus {
  struct Device {
    std::string name, target;
    uint32_t compute_units = 0;
    uint64_t memory_bytes = 0;
  };
  struct Memory {
    uint64_t dataset_count = 0, dataset_bytes = 0, dataset_capacity_bytes = 0;
    uint64_t stored_column_bytes = 0, stored_column_capacity_bytes = 0;
  };
  struct Cache {
    uint64_t compiles = 0, memory_hits = 0, disk_hits = 0, damaged_entries = 0;
    uint64_t memory_bytes = 0, memory_capacity_bytes = 0, disk_bytes = 0, disk_capacity_bytes = 0;
  };

  std::string server_instance, version, backend, backend_reason;
  std::vector<Device> devices;
  Memory memory;
  Cache cache;
  std::map<std::string, uint64_t> limits;
  std::vector<std::string> features;
  std::string tenant;
};

struct ReplicaStatus {
  std::string address;
  absl::StatusOr<ServerStatus> status;  // Or why it gave none.
};

// Cheap to copy, and safe to share between threads. Its kernels and datasets may outlive it, but
// cannot be mixed with those of another Connect.
class Client {
 public:
  // `address` is "host:port" or "unix:/path". A host that has several addresses stands for as many
  // replicas.
  static absl::StatusOr<Client> Connect(const std::string& address,
                                        const ConnectOptions& options = {});
  // Connects to replicas, of which one must answer. Datasets are sharded even if there is just one,
  // so that no result depends on their number: see docs/operations/replicas.md.
  static absl::StatusOr<Client> Connect(const std::vector<std::string>& addresses,
                                        const ConnectOptions& options = {});
  // Without this, {"a:1", "b:1"} could also be a string's two iterators.
  static absl::StatusOr<Client> Connect(std::initializer_list<std::string> addresses,
                                        const ConnectOptions& options = {}) {
    return Connect(std::vector(addresses), options);
  }

  // There is no move, so that no Client is ever empty.
  Client(const Client&) = default;
  Client& operator=(const Client&) = default;

  // Costs no round trip if this client has lately compiled the same kernel for these uses. A kernel
  // that the server refuses carries a diagnostic: see ir::DiagnosticOf.
  absl::StatusOr<Kernel> Compile(const Model& model, const CompileOptions& options = {}) const;

  absl::StatusOr<Dataset> Upload(const Columns& columns, const UploadOptions& options = {}) const;

  // For each term, one sum for each of its points. Takes one request to each replica, or more if
  // it is very large.
  absl::StatusOr<std::vector<std::vector<PointSum>>> Sum(const std::vector<Term>& terms) const;

  // Of the replicas that are up, it gives the least of each limit and the features that all have.
  // The rest is the first one's.
  absl::StatusOr<ServerStatus> Status() const;

  // Each replica, up or down, in the order of their seats. A single server is the only one.
  absl::StatusOr<std::vector<ReplicaStatus>> Replicas() const;

 private:
  friend struct internal::Access;
  explicit Client(std::shared_ptr<const internal::Cluster> cluster)
      : cluster_(std::move(cluster)) {}

  std::shared_ptr<const internal::Cluster> cluster_;
};

// Whether a call refused with RESOURCE_EXHAUSTED could succeed once other calls end, or once memory
// is let go.
bool WaitingMayHelp(const absl::Status& status);

// Names a failed call in the log of the server that refused it. Empty if no server did.
std::string RequestIdOf(const absl::Status& status);

}  // namespace gradwire
