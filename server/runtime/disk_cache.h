// Compiled code on disk, so that a restarted server compiles nothing again.

#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "absl/status/statusor.h"

namespace gradwire::runtime {

// One file an entry, named by its key: a format version, a hash of the key and the code, then the
// code. An entry appears by a rename, so several servers can share the folder. Thread-safe.
class DiskCache {
 public:
  // A key's first digits name its owner.
  static constexpr size_t kOwnerDigits = 16;

  // Creates the folder if need be. It holds code that will be run, so one that another user owns
  // or can write to is refused. One that others can read is closed to them, or else refused.
  static absl::StatusOr<std::unique_ptr<DiskCache>> Open(const std::filesystem::path& folder,
                                                         uint64_t capacity);

  // `key` is 64 hex digits. A damaged entry is removed, and counts as absent.
  std::optional<std::string> Find(const std::string& key);

  // Stays within the capacity by evicting what has lain unused for a week, and then what the owner
  // of the most bytes has used least recently.
  absl::Status Insert(const std::string& key, const std::string& code);

  uint64_t capacity() const { return capacity_; }
  // Of one owner, or of all if it is empty.
  uint64_t bytes(const std::string& owner = "") const;
  uint64_t damaged_entries(const std::string& owner = "") const;

 private:
  DiskCache(std::filesystem::path folder, uint64_t capacity)
      : folder_(std::move(folder)), capacity_(capacity) {}

  std::filesystem::path PathOf(const std::string& key) const;
  void MeasureAndTrim();

  const std::filesystem::path folder_;
  const uint64_t capacity_;
  std::mutex trim_mutex_;
  mutable std::mutex counts_mutex_;
  std::map<std::string, uint64_t> bytes_, damaged_entries_;  // By owner.
};

}  // namespace gradwire::runtime
