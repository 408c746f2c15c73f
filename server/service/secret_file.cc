#include "server/service/secret_file.h"

#include <sys/stat.h>

#include <filesystem>

#include "absl/strings/str_cat.h"
#include "server/runtime/file.h"

namespace gradwire::service {
namespace {

// A file is safe whatever its own mode if any folder above it is closed, as many homes are.
bool AnyUserCanRead(const std::string& path) {
  const auto others_may = [](const std::filesystem::path& place, mode_t permission) {
    struct stat info = {};
    return stat(place.c_str(), &info) == 0 && (info.st_mode & permission) != 0;
  };
  std::error_code error;
  std::filesystem::path place = std::filesystem::canonical(path, error);
  if (!others_may(place, S_IROTH)) return false;
  while (place.has_relative_path()) {
    place = place.parent_path();
    if (!others_may(place, S_IXOTH)) return false;
  }
  return true;
}

}  // namespace

absl::StatusOr<std::string> ReadTrustedFile(const std::string& flag, const std::string& path) {
  constexpr uint64_t kMostBytes = 16 << 20;
  const std::string subject = absl::StrCat(flag, "=", path);
  const runtime::File file = runtime::File::OpenToRead(path);
  struct stat info = {};
  if (!file.is_open() || fstat(file.descriptor(), &info) != 0) {
    return runtime::LastSystemError(subject);
  }
  // A pipe would seem empty.
  if (!S_ISREG(info.st_mode)) return absl::InvalidArgumentError(subject + ": not a regular file");
  if ((info.st_mode & S_IWOTH) != 0) {
    return absl::PermissionDeniedError(subject + ": any user can write to it; run chmod o-w on it");
  }
  const std::filesystem::path folder = std::filesystem::path(path).parent_path() / ".";
  if (stat(folder.c_str(), &info) != 0) return runtime::LastSystemError(subject);
  if ((info.st_mode & (S_IWOTH | S_ISVTX)) == S_IWOTH) {
    return absl::PermissionDeniedError(subject +
                                       ": any user can replace it; run chmod o-w on its folder");
  }
  absl::StatusOr<std::string> text = file.ReadAll(kMostBytes);
  if (text.ok()) return text;
  return absl::InvalidArgumentError(absl::StrCat(subject, ": ", text.status().message()));
}

absl::StatusOr<std::string> ReadSecretFile(const std::string& flag, const std::string& path) {
  absl::StatusOr<std::string> text = ReadTrustedFile(flag, path);
  if (!text.ok() || !AnyUserCanRead(path)) return text;
  return absl::PermissionDeniedError(
      absl::StrCat(flag, "=", path, ": any user can read it; run chmod o-r on it"));
}

}  // namespace gradwire::service
