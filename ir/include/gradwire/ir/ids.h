// Content ids. They are part of the wire contract: docs/internals/protocol.md specifies them.

#pragma once

#include <span>
#include <string>
#include <vector>

#include "gradwire/ir/kernel.h"
#include "gradwire/ir/schema.h"
#include "gradwire/ir/sha256.h"

namespace gradwire::ir {

std::string KernelId(const Kernel& kernel);
// The same with every name left blank. It never travels: the server keeps programs under it.
std::string NamelessId(const Kernel& kernel);

// Hashes each column on its own, so that the id depends on neither chunking nor column order.
class DatasetHasher {
 public:
  DatasetHasher(std::vector<ColumnSchema> columns, bool weighted);

  // The next bytes, as on the wire. `column` is an index into the constructor's list.
  void AddColumn(size_t column, const void* data, size_t size);
  void AddWeights(const void* data, size_t size);

  std::string Id(uint64_t row_count) const;

 private:
  std::vector<ColumnSchema> columns_;
  std::vector<Sha256> hashes_;
  bool weighted_;
  Sha256 weights_;
};

// What stands for a source's id in those below, when a step numbers its rows from `first_row`.
std::string SourceName(const std::string& id, uint64_t first_row);

// The id of `source_id` with the outputs of a cache kernel added.
std::string AddColumnsId(const std::string& source_id, const std::string& kernel_id,
                         std::span<const double> free_values, std::span<const double> fixed_values);
// The same for a selection by its output, and for weights multiplied by it.
std::string SelectId(const std::string& source_id, const std::string& kernel_id,
                     std::span<const double> free_values, std::span<const double> fixed_values);
std::string ReweightId(const std::string& source_id, const std::string& kernel_id,
                       std::span<const double> free_values, std::span<const double> fixed_values);

}  // namespace gradwire::ir
