// Sums over shards that other servers hold. Servers never call each other, so the client fetches
// each term's result for the one that leads.

#pragma once

#include <functional>
#include <span>

#include "gradwire/v1/service.pb.h"
#include "server/fit/sums.h"

namespace gradwire::service {

class RelayedSums final : public fit::Sums {
 public:
  using Terms = google::protobuf::RepeatedPtrField<v1::Term>;
  // Gives a result for each term, or the refusal of one. It may take the terms.
  using Fetch = std::function<absl::StatusOr<v1::RelayedSums>(Terms&)>;

  // One term: some of a sum's points, over one of its shards.
  struct Piece {
    fit::Sum* sum;
    const fit::Shard* shard;
    size_t first, count;
  };

  RelayedSums(runtime::Runtime& runtime, const runtime::Caller& caller, Fetch fetch)
      : Sums(runtime, caller), fetch_(std::move(fetch)) {}

  absl::Status Survey(std::span<fit::WantedSurvey* const> surveys) override;

 private:
  absl::StatusOr<v1::RelayedSums> Ask(Terms& terms);
  absl::Status AddShards(std::span<fit::Sum* const> sums) override;
  absl::Status AddAtOnce(std::span<const Piece> pieces);

  const Fetch fetch_;
};

}  // namespace gradwire::service
