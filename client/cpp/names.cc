#include "client/cpp/names.h"

#include <arpa/inet.h>
#include <netdb.h>

#include <algorithm>
#include <memory>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"

namespace gradwire::internal {

std::vector<std::string> AskSystem(const std::string& host) {
  addrinfo hints{};
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* first = nullptr;
  if (getaddrinfo(host.c_str(), nullptr, &hints, &first) != 0) return {};
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(first, freeaddrinfo);
  std::vector<std::string> numbers;
  for (const addrinfo* each = first; each != nullptr; each = each->ai_next) {
    char text[NI_MAXHOST];
    if (getnameinfo(each->ai_addr, each->ai_addrlen, text, sizeof(text), nullptr, 0,
                    NI_NUMERICHOST) == 0) {
      numbers.emplace_back(text);
    }
  }
  return numbers;
}

bool IsName(const std::string& address) {
  const size_t colon = address.find(':');
  if (colon == 0 || colon == std::string::npos || colon + 1 == address.size()) return false;
  const std::string host = address.substr(0, colon), port = address.substr(colon + 1);
  const auto in_names = [](char c) {
    return absl::ascii_isalnum(c) || c == '.' || c == '-' || c == '_';
  };
  in_addr number{};
  return std::ranges::all_of(port, absl::ascii_isdigit) && std::ranges::all_of(host, in_names) &&
         inet_pton(AF_INET, host.c_str(), &number) != 1 && host != "unix" &&
         host != "unix-abstract" && !absl::EqualsIgnoreCase(host, "localhost");
}

std::vector<std::string> LookUp(const std::string& address, const Resolver& resolver) {
  if (!IsName(address)) return {address};
  const size_t colon = address.find(':');
  const std::string port = address.substr(colon);
  std::set<std::string> four, six;
  for (const std::string& number : resolver(address.substr(0, colon))) {
    if (absl::StrContains(number, ':')) {
      six.insert(absl::StrCat("[", number, "]", port));
    } else {
      four.insert(number + port);
    }
  }
  const std::set<std::string>& chosen = four.empty() ? six : four;
  return {chosen.begin(), chosen.end()};
}

}  // namespace gradwire::internal
