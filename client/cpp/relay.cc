#include "client/cpp/relay.h"

#include "client/cpp/parcels.h"
#include "gradwire/status_macros.h"

namespace gradwire::internal {

void Relay::Add(const Description& description) {
  for (const auto& kernel : description.kernels) kernels_.try_emplace(kernel->id(), kernel.get());
  for (const Shard* shard : description.shards) {
    shards_.try_emplace({shard->recipe()->id, shard->recipe()->first_row}, shard);
  }
}

absl::StatusOr<std::vector<v1::TermResult>> Relay::Sum(
    const google::protobuf::RepeatedPtrField<v1::Term>& wanted) const {
  std::vector<const Shard*> shards;
  for (const v1::Term& term : wanted) {
    const auto shard = shards_.find({term.dataset().id(), term.first_row()});
    if (shard == shards_.end() ||
        !(term.kernel_id().empty() || kernels_.contains(term.kernel_id()))) {
      return BadAnswer("it wants a sum that is no part of the likelihood");
    }
    shards.push_back(shard->second);
  }
  std::vector<v1::TermResult> results(shards.size());
  const auto sum_on = [&](const Connection& replica, std::span<const Assignment> assignments) {
    Parcels parcels(RoomOf(cluster_));
    for (const auto& [index, holding] : assignments) {
      const v1::Term& term = wanted[index];
      const CompiledKernel* kernel =
          term.kernel_id().empty() ? nullptr : kernels_.at(term.kernel_id());
      parcels.Add(term, kernel, *shards[index], *holding);
    }
    return parcels.Send(replica, [&](size_t k, v1::TermResult& result) {
      results[assignments[k].index] = std::move(result);
      return absl::OkStatus();
    });
  };
  GW_RETURN_IF_ERROR(OnEveryShard(cluster_, shards, sum_on));
  return results;
}

}  // namespace gradwire::internal
