// How the examples read an address.

#pragma once

#include <string>
#include <vector>

#include "absl/strings/str_split.h"
#include "gradwire/client.h"

// Several addresses, with commas between them, are replicas.
inline absl::StatusOr<gradwire::Client> Connect(const std::string& address) {
  if (address.find(',') == std::string::npos) return gradwire::Client::Connect(address);
  const std::vector<std::string> replicas = absl::StrSplit(address, ',', absl::SkipEmpty());
  return gradwire::Client::Connect(replicas);
}
