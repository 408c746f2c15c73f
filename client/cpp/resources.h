// What lies behind a Kernel and a Dataset: all that it takes to send them again.

#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "client/cpp/shard.h"
#include "gradwire/likelihood.h"

namespace gradwire::internal {

// Checks the points, and cuts them into messages of `run` points, or of one if that is zero.
// `owner` is what an error calls the parameters' owner.
absl::StatusOr<std::vector<v1::Points>> ToMessages(const char* owner,
                                                   const ParameterList& parameters,
                                                   std::span<const Point> points,
                                                   const NamedValues& fixed, uint64_t run);

// Immutable.
class CompiledKernel final : public Resource {
 public:
  // To all replicas that are up, at once, unless this client has sent it lately. With no `uses`,
  // they keep the kernel and compile nothing.
  static absl::StatusOr<Kernel> Send(std::shared_ptr<const Cluster> cluster, const Model& model,
                                     std::vector<Use> uses);

  const Cluster& cluster() const { return *cluster_; }
  const Model& model() const { return model_; }
  const std::vector<Use>& uses() const { return uses_; }
  const std::string& id() const override { return id_; }

  absl::Status Resend(const Connection& connection) const override {
    return SendTo(connection).status();
  }

  // The same kernel, for a model that differs only in the datasets of its integrals.
  Kernel WithModel(const Model& model) const;

  // Fails for a Hessian that the server would refuse.
  absl::Status CheckUse(const Use& use) const;

  // Checks the points, and cuts them into runs that fit a message, and whose sums do.
  absl::StatusOr<std::vector<v1::Points>> ToMessages(std::span<const Point> points,
                                                     const NamedValues& fixed,
                                                     uint64_t longest_run = UINT64_MAX) const;
  // Bounds the bytes that one point adds to a request, or to a response of sums, matrices aside.
  uint64_t bytes_per_point() const;
  // Of one row of the matrices that are asked for, together.
  uint64_t BytesPerMatrixRow(bool hessian, bool moments) const;

 private:
  CompiledKernel(std::shared_ptr<const Cluster> cluster, const Model& model, std::vector<Use> uses);

  // These return whether the code was there already.
  absl::StatusOr<bool> SendToAll() const;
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
  v1::LikelihoodDataset nature;  // All that is the same for the datasets of one upload.
  uint64_t row_count = 0;
  double weight_sum = 0;
  std::vector<ir::ColumnSchema> columns;
};

struct Access {
  static Client ClientOf(std::shared_ptr<const Cluster> cluster) {
    return Client(std::move(cluster));
  }
  static Kernel KernelOf(std::shared_ptr<const CompiledKernel> compiled, bool was_cached) {
    return {std::move(compiled), was_cached};
  }
  static Dataset DatasetOf(std::shared_ptr<const HeldDataset> held) {
    return Dataset(std::move(held));
  }
  static Likelihood LikelihoodOf(std::shared_ptr<const LikelihoodParts> parts) {
    return Likelihood(std::move(parts));
  }
  static const std::shared_ptr<const Cluster>& Of(const Client& client) { return client.cluster_; }
  static const LikelihoodParts& Of(const Likelihood& likelihood) { return *likelihood.parts_; }
  static const CompiledKernel& Of(const Kernel& kernel) { return *kernel.compiled_; }
  static const std::shared_ptr<const CompiledKernel>& Shared(const Kernel& kernel) {
    return kernel.compiled_;
  }
  static const HeldDataset& Of(const Dataset& dataset) { return *dataset.held_; }
};

}  // namespace gradwire::internal
