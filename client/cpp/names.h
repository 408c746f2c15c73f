// From the addresses that a user gives to those of replicas.

#pragma once

#include <functional>
#include <string>
#include <vector>

namespace gradwire::internal {

// Gives a host's IP addresses as text, or none if it cannot be looked up now.
using Resolver = std::function<std::vector<std::string>(const std::string& host)>;

// The system's resolver.
std::vector<std::string> AskSystem(const std::string& host);

// Whether it is "host:port" with a host to look up: not a number, and not localhost.
bool IsName(const std::string& address);

// A name's addresses, each once and with its port: those of IPv4 if there are any, since a replica
// that has both kinds must not get two seats. Anything but a name stands for itself.
std::vector<std::string> LookUp(const std::string& address, const Resolver& resolver);

}  // namespace gradwire::internal
