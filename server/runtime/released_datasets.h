// Datasets that nobody holds, but whose events live on in those derived from them.
//
// After a restart, a client rebuilds a derived dataset from a source that it holds only meanwhile.
// If that were forgotten, each sibling would get a copy of the columns that they all used to share.

#pragma once

#include <cstdint>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "server/runtime/dataset.h"

namespace gradwire::runtime {

// Keeps no events alive. Immutable.
class WeakDataset {
 public:
  explicit WeakDataset(const Dataset& dataset);

  // Nothing if any part has gone.
  std::optional<Dataset> Lock() const;

 private:
  Dataset bare_;  // With no planes.
  std::vector<std::weak_ptr<const Column>> columns_;
  std::optional<std::weak_ptr<const backends::Plane>> weights_, source_rows_;
};

// One tenant's. Not thread-safe.
class ReleasedDatasets {
 public:
  // Does nothing unless all its parts are shared. The oldest go, so that the sum of `record_bytes`
  // stays within `most_bytes`.
  void Remember(const Dataset& dataset, uint64_t record_bytes, uint64_t most_bytes);

  // Null if there is none.
  std::shared_ptr<const WeakDataset> Find(const std::string& id) const;

 private:
  struct Record {
    std::string id;
    std::shared_ptr<const WeakDataset> dataset;
    uint64_t bytes;
  };

  void Forget(std::list<Record>::iterator record);

  std::list<Record> by_age_;
  std::map<std::string, std::list<Record>::iterator> by_id_;
  uint64_t bytes_ = 0;
};

}  // namespace gradwire::runtime
