// Terms for one replica, in as few Sum requests as its limits allow.

#pragma once

#include <cstdint>
#include <vector>

#include "client/cpp/resources.h"

namespace gradwire::internal {

// What a request asks for, or the most that it may.
struct Load {
  uint64_t bytes = 0, matrix_bytes = 0, points = 0, terms = 0;
};

// The most that every replica takes.
Load RoomOf(const Cluster& cluster);

// One thread at a time may use it. All that it is given must outlive it.
class Parcels {
 public:
  explicit Parcels(const Load& room) : room_(room) {}

  // Makes `term` name the kernel, and the shard under this holding. A term that is larger than the
  // room travels alone. The kernel is null for a survey, and for a term that has its own.
  void Add(v1::Term term, const CompiledKernel* kernel, const Shard& shard, const Holding& holding);

  // Gives `read` each result, with the number of its term, in order. A result is first checked to
  // cover all of its shard, at all of its points.
  absl::Status Send(const Connection& replica,
                    absl::FunctionRef<absl::Status(size_t, v1::TermResult&)> read) const;

 private:
  struct Parcel {
    v1::SumRequest request;
    std::vector<const Shard*> shards;  // One for each term.
    std::vector<const Resource*> needs;
    Load load;
  };

  const Load room_;
  std::vector<Parcel> parcels_;
};

}  // namespace gradwire::internal
