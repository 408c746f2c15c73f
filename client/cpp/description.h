// What a Likelihood is made of, and its message: see fit.proto.
//
// The order of the message's lists fixes the bits of every result, and the Python client follows
// the same rules. The samples come first, as they were added, and then any yields of theirs. Then,
// for each distinct scale, one part holds the sum of the constraints and another that of the other
// terms. Datasets and integrals are listed once each by first appearance in these parts, and an
// integral after those that it reads.

#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "client/cpp/quadrature.h"
#include "client/cpp/resources.h"

namespace gradwire::internal {

// A likelihood whose kernels have been sent, with all that it takes to send them again.
struct Description {
  // Puts the ids of whole datasets in place of those of shards, in what a server said.
  std::string WithWholesNamed(std::string text) const;
  absl::Status WithWholesNamed(const absl::Status& status) const;

  // Whether that dataset is the data of a sample, and not only simulation.
  bool IsData(uint32_t dataset) const;

  std::shared_ptr<const Cluster> cluster;
  // Its shards name no hold, and its parameters have no values or bounds.
  v1::Likelihood message;
  std::vector<std::shared_ptr<const CompiledKernel>> kernels;  // Each once.
  std::vector<Dataset> datasets;                               // Those of the message.
  std::vector<const Shard*> shards;                            // Of those, in order.
  uint64_t sums_per_point = 0;                                 // Each is over one shard.
};

// Makes a copy of a description's message name these holdings, one for each shard. Adds all that
// the server will read to `needs`.
void NameHoldings(const Description& description, const Holdings& holdings, v1::Likelihood& message,
                  std::vector<const Resource*>& needs);

// The one server that has them all. Null if they lie on several, or there are none.
const Connection* HomeOf(const Holdings& holdings);

// A sum over events.
struct Sample {
  v1::PartForm form;
  Kernel kernel;
  Dataset data;
  std::optional<Dataset> mc;
  bool skip_invalid_search = false;
  double scale = 1;

  // These are for a model with observables.
  std::shared_ptr<const Ranged> ranged;
  bool is_extended = false;
  Refinement refinement;
  std::optional<Kernel> expected;  // The yield, if it is extended and has no simulation.
};

// An expression of parameters and integrals. The likelihood's settings override its own.
struct AddedTerm {
  v1::PartForm form;
  Expr expression;
  double scale = 1;
};

struct Addends {
  std::shared_ptr<const Cluster> cluster;
  Kernel first_kernel;
  ParameterList parameters;
  std::vector<Sample> samples;
  std::vector<AddedTerm> terms;
};

// Immutable, and safe to share between threads.
class LikelihoodParts : public Addends {
 public:
  explicit LikelihoodParts(Addends addends) : Addends(std::move(addends)) {}

  // It is written at first use, so that a sum of many constraints sends one kernel and not many.
  absl::StatusOr<std::shared_ptr<const Description>> Describe() const;

 private:
  mutable std::mutex mutex_;
  mutable std::shared_ptr<const Description> description_;  // Guarded by `mutex_`.
};

// Has the servers compile `uses`, or with none only keep the kernel. Its model may hold integrals.
absl::StatusOr<Kernel> SendKernel(const std::shared_ptr<const Cluster>& cluster, const Model& model,
                                  std::vector<Use> uses);

}  // namespace gradwire::internal
