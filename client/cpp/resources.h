// What lies behind a Kernel and a Dataset: all that it takes to send them again.

#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "client/cpp/shard.h"
#include "gradwire/client.h"

namespace gradwire::internal {

// Immutable.
class CompiledKernel final : public Resource {
 public:
  CompiledKernel(std::shared_ptr<const Cluster> cluster, const Model& model, std::vector<Use> uses);

  const Cluster& cluster() const { return *cluster_; }
  const Model& model() const { return model_; }
  const std::string& id() const override { return id_; }

  // To all replicas that are up, at once. Returns whether they all had the code already.
  absl::StatusOr<bool> Send() const;
  absl::Status Resend(const Connection& connection) const override {
    return SendTo(connection).status();
  }

  // Fails for a Hessian that the server would refuse.
  absl::Status CheckUse(const Use& use) const;

  // Checks the points, and cuts them into runs that fit a message, and whose sums do.
  absl::StatusOr<std::vector<v1::Points>> ToMessages(std::span<const Point> points,
                                                     const NamedValues& fixed,
                                                     uint64_t longest_run = UINT64_MAX) const;
  // Bounds the bytes that one point adds to a request, or to a response of sums, matrices aside.
  uint64_t bytes_per_point() const;

 private:
  absl::StatusOr<bool> SendTo(const Connection& connection) const;

  const std::shared_ptr<const Cluster> cluster_;
  const Model model_;
  const std::vector<Use> uses_;
  const std::string id_;
};

// A dataset whose shards have all been sent. Immutable, though they move.
struct HeldDataset {
  // Fails unless the dataset was made through `other`.
  absl::Status CheckCluster(const Cluster& other) const;

  std::shared_ptr<const Cluster> cluster;  // First, so that it outlives the shards' releases.
  std::vector<std::shared_ptr<const Shard>> shards;
  std::string id, label;
  uint64_t row_count = 0;
  double weight_sum = 0;
  std::vector<ir::ColumnSchema> columns;
};

struct Access {
  static Client ClientOf(std::shared_ptr<const Cluster> cluster) {
    return Client(std::move(cluster));
  }
  static const CompiledKernel& Of(const Kernel& kernel) { return *kernel.compiled_; }
  static const HeldDataset& Of(const Dataset& dataset) { return *dataset.held_; }
};

}  // namespace gradwire::internal
