// Sums for a server that leads the work on a likelihood, but does not hold all of its shards.

#pragma once

#include <map>
#include <string>
#include <utility>
#include <vector>

#include "client/cpp/description.h"

namespace gradwire::internal {

// All that it is given must outlive it.
class Relay {
 public:
  explicit Relay(const Cluster& cluster) : cluster_(cluster) {}

  // Lets the leader ask for sums of this likelihood's kernels over its shards.
  void Add(const Description& description);

  // Has each term summed where its shard is. The results are in the order of the terms.
  absl::StatusOr<std::vector<v1::TermResult>> Sum(
      const google::protobuf::RepeatedPtrField<v1::Term>& wanted) const;

 private:
  const Cluster& cluster_;
  std::map<std::string, const CompiledKernel*> kernels_;
  std::map<std::pair<std::string, uint64_t>, const Shard*> shards_;  // By id and first row.
};

}  // namespace gradwire::internal
