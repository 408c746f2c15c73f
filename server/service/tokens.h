// The bearer tokens of a file whose lines are "tenant token".
//
// Only hashes are kept, and no message quotes the file: on a damaged line any word may be a token.

#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"

namespace gradwire::service {

// Thread-safe, except that only one thread may call Refresh.
class Tokens {
 public:
  using Hash = std::array<uint64_t, 4>;

  static Hash HashOf(std::string_view token);
  static absl::StatusOr<std::unique_ptr<Tokens>> Load(const std::string& path);

  // Takes the same time whichever token matches, or if none does.
  std::optional<std::string> TenantOf(const Hash& hash) const;

  // Changes whenever TenantOf's answers may have.
  uint64_t version() const { return version_; }

  // Takes up a change once two calls in a row have seen it, so as to miss a half-written file. Only
  // the sound lines of the file as it then is are in force, so no fault can keep a token alive.
  void Refresh();

 private:
  struct Entry {
    Hash hash;
    std::string tenant;
  };
  using Entries = std::vector<Entry>;

  explicit Tokens(std::string path) : path_(std::move(path)) {}

  // Sets `fault` to that of the first line that it leaves out.
  static Entries Parse(const std::string& text, absl::Status& fault);
  // Even if it fails, it has replaced the entries.
  absl::Status Adopt(const absl::StatusOr<std::string>& text);

  const std::string path_;
  Hash last_seen_{}, last_tried_{};  // Of the whole file.
  std::atomic<uint64_t> version_ = 0;
  mutable std::mutex mutex_;
  Entries entries_;
};

}  // namespace gradwire::service
