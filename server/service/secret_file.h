// Reads a file of tokens, keys or certificates.

#pragma once

#include <string>

#include "absl/status/statusor.h"

namespace gradwire::service {

// A file that every user can change or replace is refused. An error names `flag` and `path`, and
// nothing that is in the file.
absl::StatusOr<std::string> ReadTrustedFile(const std::string& flag, const std::string& path);

// The same, and one that every user can read is refused too.
absl::StatusOr<std::string> ReadSecretFile(const std::string& flag, const std::string& path);

}  // namespace gradwire::service
