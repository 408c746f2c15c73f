#include "server/runtime/disk_cache.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cstdlib>
#include <tuple>
#include <vector>

#include "absl/strings/str_cat.h"
#include "gradwire/ir/sha256.h"
#include "gradwire/status_macros.h"
#include "server/runtime/file.h"

namespace gradwire::runtime {
namespace {

namespace fs = std::filesystem;

constexpr char kFormat[] = "gradwire code 1\n";
constexpr char kExtension[] = ".code";
constexpr size_t kHashDigits = 64;
constexpr size_t kHeaderBytes = sizeof(kFormat) - 1 + kHashDigits;

// The hash covers the key, so a whole entry under the wrong name is damaged too.
std::string Header(const std::string& key, const std::string& code) {
  return kFormat + ir::Sha256().Text(key).Text(code).Hex();
}

// An entry, or one that was being written. Nothing else in the folder is ours to remove.
bool IsOurs(const std::string& name) {
  return name.find_first_not_of("0123456789abcdef") == kHashDigits &&
         name.find(kExtension) == kHashDigits;
}

bool HoldsOnlyOurs(const fs::path& folder) {
  std::error_code error;
  for (fs::directory_iterator it(folder, error), end; !error && it != end; it.increment(error)) {
    if (!IsOurs(it->path().filename())) return false;
  }
  return !error;
}

bool OthersCanWrite(const struct stat& info) {
  return info.st_uid != geteuid() || (info.st_mode & (S_IWGRP | S_IWOTH)) != 0;
}

absl::Status MakePrivateFolder(const fs::path& folder) {
  std::error_code error;
  fs::create_directories((folder / "").parent_path().parent_path(), error);  // mkdir says why not.
  if (mkdir(folder.c_str(), S_IRWXU) != 0 && errno != EEXIST) return LastSystemError(folder);
  struct stat info = {};
  if (stat(folder.c_str(), &info) != 0) return LastSystemError(folder);
  if (!S_ISDIR(info.st_mode))
    return absl::FailedPreconditionError(folder.string() + " is no folder");
  if (OthersCanWrite(info)) {
    return absl::PermissionDeniedError(folder.string() + " can be written by another user");
  }
  // A folder with other things in it is not ours to close.
  const bool is_private = (info.st_mode & (S_IRWXG | S_IRWXO)) == 0;
  if (is_private || (HoldsOnlyOurs(folder) && chmod(folder.c_str(), S_IRWXU) == 0)) {
    return absl::OkStatus();
  }
  return absl::PermissionDeniedError(folder.string() +
                                     " is open to other users: make its mode 700");
}

// The folder may have been removed since it was checked, and made again by someone else.
bool IsTrusted(const File& file) {
  struct stat info = {};
  return fstat(file.descriptor(), &info) == 0 && S_ISREG(info.st_mode) && !OthersCanWrite(info);
}

std::string OwnerOf(const std::string& key) { return key.substr(0, DiskCache::kOwnerDigits); }

uint64_t Total(const std::map<std::string, uint64_t>& counts, const std::string& owner) {
  uint64_t total = 0;
  for (const auto& [other, count] : counts) total += other.starts_with(owner) ? count : 0;
  return total;
}

}  // namespace

absl::StatusOr<std::unique_ptr<DiskCache>> DiskCache::Open(const fs::path& folder,
                                                           uint64_t capacity) {
  GW_RETURN_IF_ERROR(MakePrivateFolder(folder));
  std::unique_ptr<DiskCache> cache(new DiskCache(folder, capacity));
  cache->MeasureAndTrim();
  return cache;
}

fs::path DiskCache::PathOf(const std::string& key) const { return folder_ / (key + kExtension); }

std::optional<std::string> DiskCache::Find(const std::string& key) {
  const fs::path path = PathOf(key);
  const File file = File::OpenToRead(path);
  if (!file.is_open()) return std::nullopt;

  std::error_code ignored;
  const absl::StatusOr<std::string> entry = file.ReadAll(capacity_);
  if (IsTrusted(file) && entry.ok() && entry->size() >= kHeaderBytes) {
    std::string code = entry->substr(kHeaderBytes);
    if (entry->starts_with(Header(key, code))) {
      fs::last_write_time(path, fs::file_time_type::clock::now(), ignored);
      return code;
    }
  }
  fs::remove(path, ignored);
  const std::lock_guard lock(counts_mutex_);
  ++damaged_entries_[OwnerOf(key)];
  return std::nullopt;
}

absl::Status DiskCache::Insert(const std::string& key, const std::string& code) {
  if (kHeaderBytes + code.size() > capacity_) return absl::OkStatus();
  GW_RETURN_IF_ERROR(MakePrivateFolder(folder_));  // It can be deleted at any time.
  const fs::path path = PathOf(key);
  std::string draft = path.string() + ".XXXXXX";
  const File file = File::CreateUnique(draft);
  if (!file.is_open()) return LastSystemError(draft);

  // No fsync: what a power cut leaves half written fails its hash.
  absl::Status status = file.WriteAll(Header(key, code) + code);
  std::error_code ignored;
  // The file system's own stamps are too coarse to order entries by.
  fs::last_write_time(draft, fs::file_time_type::clock::now(), ignored);
  if (status.ok() && rename(draft.c_str(), path.c_str()) != 0) {
    status = LastSystemError(path.string());
  }
  if (!status.ok()) unlink(draft.c_str());
  MeasureAndTrim();
  return status;
}

// Reads the folder afresh, since other servers may write to it. That costs less than a compile.
void DiskCache::MeasureAndTrim() {
  struct Entry {
    fs::file_time_type used;
    uint64_t bytes;
    fs::path path;
  };
  struct Owner {
    uint64_t bytes = 0;
    std::vector<Entry> entries;  // The most recently used first.
  };
  const std::lock_guard lock(trim_mutex_);
  std::map<std::string, Owner> owners;
  uint64_t total = 0;
  std::error_code error;
  for (fs::directory_iterator it(folder_, error), end; !error && it != end; it.increment(error)) {
    if (!IsOurs(it->path().filename())) continue;
    std::error_code gone;
    const uint64_t bytes = it->file_size(gone);
    if (gone) continue;
    Owner& owner = owners[OwnerOf(it->path().filename())];
    owner.entries.push_back({it->last_write_time(gone), bytes, it->path()});
    owner.bytes += bytes;
    total += bytes;
  }
  for (auto& [name, owner] : owners) std::ranges::sort(owner.entries, std::greater(), &Entry::used);

  const auto now = fs::file_time_type::clock::now();
  const auto rank = [&](const auto& named) {
    const Owner& owner = named.second;
    const bool any = !owner.entries.empty();
    const auto idle = now - (any ? owner.entries.back().used : now);
    return std::tuple(any, idle > std::chrono::weeks(1), owner.bytes, idle);
  };
  while (total > capacity_) {
    Owner& owner = std::ranges::max_element(owners, {}, rank)->second;
    if (owner.entries.empty()) break;
    if (const Entry& entry = owner.entries.back(); fs::remove(entry.path, error) || !error) {
      total -= entry.bytes;
      owner.bytes -= entry.bytes;
    }
    owner.entries.pop_back();
  }

  const std::lock_guard counts_lock(counts_mutex_);
  bytes_.clear();
  for (const auto& [name, owner] : owners) bytes_[name] = owner.bytes;
}

uint64_t DiskCache::bytes(const std::string& owner) const {
  const std::lock_guard lock(counts_mutex_);
  return Total(bytes_, owner);
}

uint64_t DiskCache::damaged_entries(const std::string& owner) const {
  const std::lock_guard lock(counts_mutex_);
  return Total(damaged_entries_, owner);
}

}  // namespace gradwire::runtime
