// Addresses and interfaces of this machine.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace muster {

struct HostPort {
  std::string host;  // IPv6 addresses without their brackets.
  int port = 0;

  std::string ToString() const;
};

// Reads "host:7420" or "[::1]:7420".
std::optional<HostPort> ParseHostPort(std::string_view text);

bool IsIpAddress(const std::string& text);
std::string HostName();

struct InterfaceAddress {
  std::string interface;
  std::string address;
  bool loopback = false;
};

// The addresses of the interfaces that are up, IPv4 first, without link-local ones.
std::vector<InterfaceAddress> LocalAddresses();

// The interface that carries the default IPv4 route; empty if there is none.
std::string DefaultRouteInterface();

// The address that this machine would send from to reach `peer`. Sends nothing.
absl::StatusOr<std::string> LocalAddressToward(const HostPort& peer);

// Whether a server could listen there now; the error says why not.
absl::Status CheckCanListen(const HostPort& address);

}  // namespace muster
