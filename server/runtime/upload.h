// One upload, from its header to its commit.

#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "gradwire/ir/ids.h"
#include "server/runtime/dataset_writer.h"
#include "server/runtime/runtime.h"

namespace gradwire::runtime {

// Destroyed before its commit, it leaves nothing behind. Left idle for HoldLimits::upload_idle, it
// loses its memory, and its next step fails.
class Upload {
 public:
  struct Header {
    std::vector<ir::ColumnSchema> columns;
    bool weighted = false;
    Hold hold;
    std::optional<uint64_t> row_count;
    std::string id;          // Empty if not known.
    uint64_t first_row = 0;  // For messages.
  };

  // Keeps references to the runtime and the caller.
  static absl::StatusOr<Upload> Start(Runtime& runtime, const Caller& caller, Header header);

  absl::Status Append(const Batch& batch);

  // Checks the events against what the header and the commit announced. `id` may be empty.
  absl::StatusOr<std::shared_ptr<const Dataset>> Commit(uint64_t row_count,
                                                        const std::string& id) &&;

 private:
  Upload(Runtime& runtime, const Caller& caller, Header header);

  absl::StatusOr<std::shared_ptr<DatasetWriter>> TakeWriter();

  Runtime& runtime_;
  const Caller& caller_;
  Header header_;
  DatasetStore::Ticket writer_;
  ir::DatasetHasher hasher_;
};

}  // namespace gradwire::runtime
