#include "server/service/listen_address.h"

#include <arpa/inet.h>
#include <netdb.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <memory>
#include <optional>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "server/runtime/file.h"

namespace gradwire::service {
namespace {

constexpr std::string_view kUnix = "unix:";

bool SocketIsInUse(const std::string& path) {
  sockaddr_un address{.sun_family = AF_UNIX};
  path.copy(address.sun_path, sizeof(address.sun_path) - 1);
  const runtime::File probe(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  return connect(probe.descriptor(), reinterpret_cast<sockaddr*>(&address), sizeof(address)) == 0 ||
         errno == EAGAIN;
}

bool PortIsInUse(const HostAndPort& parts) {
  const addrinfo wanted{.ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (parts.port == 0 ||
      getaddrinfo(parts.host.c_str(), absl::StrCat(parts.port).c_str(), &wanted, &found) != 0) {
    return false;
  }
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> owner(found, freeaddrinfo);
  for (const addrinfo* each = found; each != nullptr; each = each->ai_next) {
    const runtime::File probe(socket(each->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
    const int on = 1;  // The connections of a server that has gone do not count.
    setsockopt(probe.descriptor(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
    if (bind(probe.descriptor(), each->ai_addr, each->ai_addrlen) != 0 && errno == EADDRINUSE) {
      return true;
    }
  }
  return false;
}

}  // namespace

std::optional<HostAndPort> SplitAddress(const std::string& address) {
  const size_t colon = address.rfind(':');
  if (colon == std::string::npos) return std::nullopt;
  HostAndPort parts{address.substr(0, colon)};
  const std::string port = address.substr(colon + 1);
  if (!std::ranges::all_of(port, absl::ascii_isdigit) || !absl::SimpleAtoi(port, &parts.port) ||
      parts.port > UINT16_MAX) {
    return std::nullopt;
  }
  const bool bracketed = parts.host.starts_with('[') && parts.host.ends_with(']');
  if (bracketed) parts.host = parts.host.substr(1, parts.host.size() - 2);
  const auto fits_a_host = [&](char c) {
    return absl::ascii_isalnum(c) || c == '.' || c == '-' || c == '_' ||
           (bracketed && (c == ':' || c == '%'));
  };
  if (parts.host.empty() || !std::ranges::all_of(parts.host, fits_a_host)) return std::nullopt;
  return parts;
}

bool IsUnixSocket(const std::string& address) { return address.starts_with(kUnix); }

absl::Status CheckAddressForm(const std::string& address) {
  if (!IsUnixSocket(address)) {
    if (SplitAddress(address)) return absl::OkStatus();
    return absl::InvalidArgumentError("cannot listen on " + address +
                                      ": write host:port, [IPv6]:port or unix:path");
  }
  constexpr size_t kMostBytes = sizeof(sockaddr_un::sun_path) - 1;
  const std::string path = address.substr(kUnix.size());
  if (!path.empty() && path.size() <= kMostBytes) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("a socket's path must have from 1 to ", kMostBytes, " bytes: ", path));
}

bool IsLocal(const std::string& address) {
  if (IsUnixSocket(address)) return true;
  const std::optional<HostAndPort> parts = SplitAddress(address);
  if (!parts) return false;
  if (in_addr four{}; inet_pton(AF_INET, parts->host.c_str(), &four) == 1) {
    return ntohl(four.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
  }
  if (in6_addr six{}; inet_pton(AF_INET6, parts->host.c_str(), &six) == 1) {
    return IN6_IS_ADDR_LOOPBACK(&six);
  }
  return parts->host == "localhost";
}

absl::Status CheckAddressIsFree(const std::string& address) {
  if (absl::Status form = CheckAddressForm(address); !form.ok()) return form;
  const bool in_use = IsUnixSocket(address) ? SocketIsInUse(address.substr(kUnix.size()))
                                            : PortIsInUse(*SplitAddress(address));
  if (!in_use) return absl::OkStatus();
  return absl::UnavailableError("cannot listen on " + address + ": it is in use");
}

absl::Status CannotListen(const std::string& address) {
  return absl::UnavailableError(
      "cannot listen on " + address +
      ": it is in use, is not allowed to this user, or is no address of this machine");
}

std::string WithPort(const std::string& address, int port) {
  if (IsUnixSocket(address)) return address;
  return absl::StrCat(address.substr(0, address.rfind(':') + 1), port);
}

}  // namespace gradwire::service
