#include "server/runtime/released_datasets.h"

#include <algorithm>

namespace gradwire::runtime {
namespace {

// A guess, since other threads come and go. A wrong one costs a record or a copy.
bool SeemsShared(const Dataset& dataset) {
  return dataset.weights.use_count() != 1 &&
         std::ranges::none_of(dataset.columns,
                              [](const auto& named) { return named.second.use_count() == 1; });
}

}  // namespace

WeakDataset::WeakDataset(const Dataset& dataset) : bare_(dataset) {
  for (const auto& [name, column] : dataset.columns) columns_.emplace_back(column);
  bare_.columns.clear();
  if (bare_.weights) weights_ = std::exchange(bare_.weights, nullptr);
  if (bare_.source_rows) source_rows_ = std::exchange(bare_.source_rows, nullptr);
}

std::optional<Dataset> WeakDataset::Lock() const {
  Dataset dataset = bare_;
  for (const auto& weak : columns_) {
    const std::shared_ptr<const Column> column = weak.lock();
    if (column == nullptr) return std::nullopt;
    dataset.columns[column->schema().name] = column;
  }
  if (weights_) dataset.weights = weights_->lock();
  if (source_rows_) dataset.source_rows = source_rows_->lock();
  if ((weights_ && !dataset.weights) || (source_rows_ && !dataset.source_rows)) return std::nullopt;
  return dataset;
}

void ReleasedDatasets::Remember(const Dataset& dataset, uint64_t record_bytes,
                                uint64_t most_bytes) {
  if (const auto known = by_id_.find(dataset.id); known != by_id_.end()) Forget(known->second);
  if (!SeemsShared(dataset)) return;
  by_id_[dataset.id] = by_age_.insert(
      by_age_.end(), {dataset.id, std::make_shared<WeakDataset>(dataset), record_bytes});
  bytes_ += record_bytes;
  while (bytes_ > most_bytes) Forget(by_age_.begin());
}

std::shared_ptr<const WeakDataset> ReleasedDatasets::Find(const std::string& id) const {
  const auto found = by_id_.find(id);
  return found == by_id_.end() ? nullptr : found->second->dataset;
}

void ReleasedDatasets::Forget(std::list<Record>::iterator record) {
  bytes_ -= record->bytes;
  by_id_.erase(record->id);
  by_age_.erase(record);
}

}  // namespace gradwire::runtime
