// Fuzzes the disk cache with a series of insertions, lookups, restarts and damage to its folder.

#include <sys/stat.h>

#include <filesystem>
#include <fstream>
#include <map>
#include <memory>
#include <set>
#include <sstream>
#include <string>

#include "server/runtime/disk_cache.h"
#include "tests/fuzz/choices.h"
#include "tests/server/temporary_folder.h"

namespace gradwire::fuzz {
namespace {

namespace fs = std::filesystem;

constexpr int kMostSteps = 32;
constexpr uint64_t kAmple = 1 << 20;

// Empty unless it is a plain file, and a small one.
std::string Read(const fs::path& path) {
  if (!fs::is_regular_file(fs::symlink_status(path)) || fs::file_size(path) > kAmple) return "";
  std::ostringstream bytes;
  bytes << std::ifstream(path).rdbuf();
  return bytes.str();
}

void Replace(const fs::path& path, const std::string& bytes) {
  fs::remove_all(path);
  std::ofstream(path) << bytes;
}

class Trial {
 public:
  explicit Trial(Choices& choices)
      : choices_(choices), capacity_(choices.OneIn(3) ? choices.Below(600) : kAmple) {
    Replace(foreign_, "kept");
    Restart();
  }

  void Step() {
    const std::string key = Key();
    switch (choices_.Below(8)) {
      case 0:
      case 1:
        return Insert(key);
      case 2:
      case 3:
        return Find(key);
      case 4:
        return Restart();
      case 5:
        return Obstruct(key);
      default:
        return Corrupt(key);
    }
  }

  void Finish() { Require(Read(foreign_) == "kept", "a file that is no entry is left alone"); }

 private:
  // Two owners have two keys each.
  std::string Key() {
    std::string key(64, choices_.OneIn(2) ? 'a' : '0');
    if (choices_.OneIn(2)) key.back() = 'f';
    return key;
  }

  fs::path PathOf(const std::string& key) const { return folder_.path() / (key + ".code"); }

  void Restart() {
    auto opened = runtime::DiskCache::Open(folder_.path(), capacity_);
    Require(opened.ok(), "no entry keeps the cache from opening", opened.status().ToString());
    cache_ = *std::move(opened);
    Require(cache_->bytes() <= capacity_, "the cache opens within its capacity");
  }

  void Insert(const std::string& key) {
    const std::string code = choices_.Bytes(48);
    if (!cache_->Insert(key, code).ok()) return;
    inserted_[key].insert(code);
    Require(cache_->bytes() <= capacity_, "the cache stays within its capacity");
    if (may_evict_) return;
    Require(fs::exists(PathOf(key)), "this fuzzer knows where an entry lies");
    intact_[key] = code;
  }

  void Find(const std::string& key) {
    const std::optional<std::string> code = cache_->Find(key);
    Require(!code || inserted_[key].contains(*code), "what is found was inserted under that key");
    if (intact_.contains(key)) Require(code == intact_[key], "an entry that is whole is found");
  }

  // The bytes are its own or another entry's, changed a little, in place or as a killed writer's.
  void Corrupt(const std::string& key) {
    std::string bytes = Read(PathOf(choices_.OneIn(4) ? Key() : key));
    const size_t place = choices_.Below(bytes.size() + 1);
    const std::string patch = choices_.Bytes(8);
    bytes.replace(place, choices_.OneIn(3) ? choices_.Below(256) : patch.size(), patch);
    if (choices_.OneIn(8)) return Replace(PathOf(key) += ".Ab12Cd", bytes);
    intact_.erase(key);
    Replace(PathOf(key), bytes);
  }

  // Puts in the entry's place what cannot be read as one.
  void Obstruct(const std::string& key) {
    const fs::path path = PathOf(key);
    intact_.erase(key);
    fs::remove_all(path);
    switch (choices_.Below(5)) {
      case 0:
        fs::create_directories(choices_.OneIn(2) ? path / "inner" : path);
        break;
      case 1:
        mkfifo(path.c_str(), S_IRUSR | S_IWUSR);
        break;
      case 2:
        fs::create_symlink(choices_.OneIn(2) ? foreign_ : PathOf(Key()), path);
        break;
      case 3:
        Replace(path, "");
        fs::resize_file(path, uint64_t{1} << 40);  // A hole, which takes no room.
        may_evict_ = true;
        intact_.clear();
        break;
      default:
        break;
    }
  }

  Choices& choices_;
  const uint64_t capacity_;
  const testing::TemporaryFolder folder_;
  const fs::path foreign_ = folder_.path() / "notes.code";
  std::unique_ptr<runtime::DiskCache> cache_;
  std::map<std::string, std::set<std::string>> inserted_;
  std::map<std::string, std::string> intact_;  // What must be found.
  bool may_evict_ = capacity_ != kAmple;
};

}  // namespace
}  // namespace gradwire::fuzz

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  gradwire::fuzz::Choices choices(data, size);
  gradwire::fuzz::Trial trial(choices);
  for (int steps = 0; steps < gradwire::fuzz::kMostSteps && choices.more(); ++steps) trial.Step();
  trial.Finish();
  return 0;
}
