// Reads a file of tokens, keys or certificates.

#pragma once

#include <string>

#include "absl/status/statusor.h"

namespace gradwire::service {

// One that every user can change or replace is refused. An error names `flag` and `path`, and
// nothing that is in the file.
absl::StatusOr<std::string> ReadSecretFile(const std::string& flag, const std::string& path);

}  // namespace gradwire::service
