#include "server/fit/made_dataset.h"

#include <atomic>
#include <utility>

#include "absl/strings/str_format.h"

namespace gradwire::fit {

void Install(Sums& sums, runtime::Dataset events, Dataset& dataset) {
  static std::atomic<uint64_t> serial = 0;
  events.id = absl::StrFormat("pseudo-data %016x", serial++);
  const auto forget = [runtime = &sums.runtime(),
                       key = sums.caller().Key(events.id)](const runtime::Dataset* owned) {
    runtime->stored_columns.EraseWithPrefix(key);
    runtime->host_columns.EraseWithPrefix(key);
    delete owned;
  };
  Shard shard;
  shard.sent.mutable_dataset()->set_id(events.id);
  dataset.weighted = events.weights != nullptr;
  shard.events = {new runtime::Dataset(std::move(events)), forget};
  dataset.shards = {std::move(shard)};
}

}  // namespace gradwire::fit
