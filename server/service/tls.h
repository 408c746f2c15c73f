// The server's key and certificates.

#pragma once

#include <string>

#include "absl/status/statusor.h"

namespace gradwire::service {

// All in PEM.
struct Tls {
  std::string certificate_chain;
  std::string key;
  std::string client_authorities;  // Empty unless clients must show a certificate.
};

// Says what is wrong with the files, where gRPC would only fail to listen, or fail every handshake.
// `client_authorities_path` may be empty.
absl::StatusOr<Tls> LoadTls(const std::string& certificate_path, const std::string& key_path,
                            const std::string& client_authorities_path);

}  // namespace gradwire::service
