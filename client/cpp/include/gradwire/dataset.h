// Events that stay on the server.

#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "gradwire/calls.h"
#include "gradwire/columns.h"

namespace gradwire {

class Kernel;

namespace internal {
struct HeldDataset;
struct Access;
}  // namespace internal

struct UploadOptions {
  // One finite double for each event. Without them, each event counts as 1.
  std::optional<Array> weights;
  // In place of weights, where each row stands for that many events, as in a histogram.
  std::optional<Array> counts;
  // Whether, as a simulation, it is a quadrature rule with no noise. Absent, a fit judges.
  std::optional<bool> exact;
  // How many events a simulation had before its acceptance. Zero means those that are uploaded.
  uint64_t generated = 0;
  // What messages call the dataset, beside its id. It is not sent.
  std::string name;
  // How long the server keeps the dataset unused. Zero means for as long as this process holds it.
  std::chrono::seconds idle_time{0};
  // How many shards to cut it into, up to 65,536. Zero leaves it whole on a single server, and on
  // replicas goes by the number of events: see docs/operations/replicas.md.
  uint32_t shards = 0;
};

struct DeriveOptions {
  // Absent means the model's start values.
  std::optional<Point> point;
  // Values for fixed parameters, in place of the model's.
  NamedValues fixed;
  // What messages call the dataset, beside its id. It is not sent.
  std::string name;
};

// A hold on a dataset, made by Client::Upload or from another, and released when its last copy
// goes. It keeps its arrays or its recipe, to send again if the server loses them. Cheap to copy,
// and safe to share between threads.
class Dataset {
 public:
  // There is no move, so that no Dataset is ever empty.
  Dataset(const Dataset&) = default;
  Dataset& operator=(const Dataset&) = default;

  const std::string& id() const;
  uint64_t row_count() const;
  // In order of name.
  const std::vector<ir::ColumnSchema>& columns() const;
  bool weighted() const;
  double weight_sum() const;
  // That of the upload that it came from.
  size_t shard_count() const;

  // The results of the next three may outlive this dataset, and their events keep their rows.

  // These events, with the outputs of a cache kernel as more columns.
  absl::StatusOr<Dataset> Derive(const Kernel& cache_kernel,
                                 const DeriveOptions& options = {}) const;
  // The events for which the kernel's one output, a bool, is true.
  absl::StatusOr<Dataset> Where(const Kernel& cache_kernel,
                                const DeriveOptions& options = {}) const;
  // These events, with their weights multiplied by the kernel's one output, a real. A weight of 0
  // stays 0, and any other product that is not finite is an error. Counts cannot be reweighted.
  absl::StatusOr<Dataset> Reweight(const Kernel& cache_kernel,
                                   const DeriveOptions& options = {}) const;

 private:
  friend class Client;
  friend struct internal::Access;
  explicit Dataset(std::shared_ptr<const internal::HeldDataset> held) : held_(std::move(held)) {}

  struct DerivationCall;
  absl::StatusOr<Dataset> Take(const DerivationCall& step, const Kernel& cache_kernel,
                               const DeriveOptions& options) const;

  std::shared_ptr<const internal::HeldDataset> held_;
};

}  // namespace gradwire
