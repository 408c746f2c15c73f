// What lies behind a Kernel and a Dataset: all that it takes to send them again.

#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "client/cpp/connection.h"
#include "gradwire/client.h"

namespace gradwire::internal {

// Immutable.
class CompiledKernel final : public Resource {
 public:
  CompiledKernel(std::shared_ptr<const Connection> connection, const Model& model,
                 std::vector<Use> uses);

  const Connection& connection() const { return *connection_; }
  const Model& model() const { return model_; }
  const std::string& id() const override { return id_; }

  // Returns whether the server already had the code.
  absl::StatusOr<bool> Send() const;
  absl::Status Resend() const override { return Send().status(); }

  // Fails for a Hessian that the server would refuse.
  absl::Status CheckUse(const Use& use) const;

  // Checks the points, and cuts them into runs that fit a message, and whose sums do.
  absl::StatusOr<std::vector<v1::Points>> ToMessages(std::span<const Point> points,
                                                     const NamedValues& fixed,
                                                     uint64_t longest_run = UINT64_MAX) const;
  // Bounds the bytes that one point adds to a request, or to a response of sums, matrices aside.
  uint64_t bytes_per_point() const;

 private:
  const std::shared_ptr<const Connection> connection_;
  const Model model_;
  const std::vector<Use> uses_;
  const std::string id_;
};

// How to put a dataset on the server, under any hold. Immutable.
struct Recipe {
  std::string id;
  std::string name;
  uint32_t idle_seconds;
  std::function<absl::StatusOr<v1::DatasetInfo>(const v1::Hold&)> send;
};

// One holder's claim on a dataset, dropped on destruction. Immutable once it is shared.
class HeldDataset final : public Resource {
 public:
  // Sends nothing yet.
  HeldDataset(std::shared_ptr<const Connection> connection, std::shared_ptr<const Recipe> recipe);
  HeldDataset(const HeldDataset&) = delete;
  HeldDataset& operator=(const HeldDataset&) = delete;
  ~HeldDataset() override;

  static absl::StatusOr<std::shared_ptr<const HeldDataset>> Make(
      std::shared_ptr<const Connection> connection, Recipe recipe);

  const std::string& id() const override { return recipe_->id; }
  const v1::DatasetReference& reference() const { return reference_; }
  absl::Status Resend() const override;

  // Fails unless the dataset was made through `connection`.
  absl::Status CheckConnection(const Connection& connection) const;

 private:
  friend class gradwire::Dataset;

  absl::StatusOr<v1::DatasetInfo> Send() const;
  std::string Label() const;

  const std::shared_ptr<const Connection> connection_;
  const std::shared_ptr<const Recipe> recipe_;
  v1::DatasetReference reference_;
  v1::DatasetInfo info_;
  std::vector<ir::ColumnSchema> columns_;
};

struct Access {
  static const CompiledKernel& Of(const Kernel& kernel) { return *kernel.compiled_; }
  static const HeldDataset& Of(const Dataset& dataset) { return *dataset.held_; }
};

}  // namespace gradwire::internal
