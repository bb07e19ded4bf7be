#include "common/os/network.h"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>

#include <fstream>
#include <memory>
#include <sstream>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "common/os/fd.h"
#include "common/status/macros.h"
#include "common/text/printable.h"

namespace muster {
namespace {

using Resolved = std::unique_ptr<addrinfo, decltype(&::freeaddrinfo)>;

absl::StatusOr<Resolved> Resolve(const HostPort& address, int socket_type) {
  const addrinfo hints = {.ai_socktype = socket_type};
  addrinfo* found = nullptr;
  const std::string port = absl::StrCat(address.port);
  if (const int error = ::getaddrinfo(address.host.c_str(), port.c_str(), &hints, &found)) {
    return absl::UnavailableError(
        absl::StrCat("cannot resolve ", Quoted(address.host), ": ", ::gai_strerror(error)));
  }
  return Resolved(found, ::freeaddrinfo);
}

std::string NumericHost(const sockaddr* address) {
  char host[NI_MAXHOST] = "";
  const socklen_t size = address->sa_family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
  ::getnameinfo(address, size, host, sizeof host, nullptr, 0, NI_NUMERICHOST);
  return host;
}

}  // namespace

std::string HostPort::ToString() const {
  const bool is_ipv6 = host.find(':') != std::string::npos;
  return is_ipv6 ? absl::StrCat("[", host, "]:", port) : absl::StrCat(host, ":", port);
}

std::optional<HostPort> ParseHostPort(std::string_view text) {
  const size_t colon = text.rfind(':');
  HostPort parsed;
  if (colon == std::string_view::npos || !absl::SimpleAtoi(text.substr(colon + 1), &parsed.port) ||
      parsed.port < 0 || parsed.port > 65535) {
    return std::nullopt;
  }
  std::string_view host = text.substr(0, colon);
  if (host.starts_with('[') && host.ends_with(']')) {
    host = host.substr(1, host.size() - 2);
  } else if (host.find(':') != std::string_view::npos) {
    return std::nullopt;
  }
  if (host.empty() || host.find_first_of("/ \t\r\n") != std::string_view::npos) return std::nullopt;
  parsed.host = host;
  return parsed;
}

bool IsIpAddress(const std::string& text) {
  in6_addr ignored = {};
  return ::inet_pton(AF_INET, text.c_str(), &ignored) == 1 ||
         ::inet_pton(AF_INET6, text.c_str(), &ignored) == 1;
}

std::string HostName() {
  char name[256] = "";
  ::gethostname(name, sizeof name - 1);
  return name;
}

std::vector<InterfaceAddress> LocalAddresses() {
  ifaddrs* list = nullptr;
  if (::getifaddrs(&list) != 0) return {};
  std::vector<InterfaceAddress> addresses;
  for (const int family : {AF_INET, AF_INET6}) {
    for (const ifaddrs* it = list; it != nullptr; it = it->ifa_next) {
      if (it->ifa_addr == nullptr || it->ifa_addr->sa_family != family) continue;
      std::string address = NumericHost(it->ifa_addr);
      if ((it->ifa_flags & IFF_UP) == 0 || address.starts_with("fe80:")) continue;
      addresses.push_back({it->ifa_name, std::move(address), (it->ifa_flags & IFF_LOOPBACK) != 0});
    }
  }
  ::freeifaddrs(list);
  return addresses;
}

std::string DefaultRouteInterface() {
  std::ifstream routes("/proc/net/route");
  for (std::string line; std::getline(routes, line);) {
    std::string interface;
    std::string destination;
    std::istringstream(line) >> interface >> destination;
    if (destination == "00000000") return interface;
  }
  return "";
}

absl::StatusOr<std::string> LocalAddressToward(const HostPort& peer) {
  ASSIGN_OR_RETURN(const Resolved resolved, Resolve(peer, SOCK_DGRAM));
  for (const int family : {AF_INET, AF_INET6}) {
    for (const addrinfo* it = resolved.get(); it != nullptr; it = it->ai_next) {
      if (it->ai_family != family) continue;
      const Fd socket(::socket(family, SOCK_DGRAM | SOCK_CLOEXEC, 0));
      sockaddr_storage local = {};
      auto* address = reinterpret_cast<sockaddr*>(&local);
      socklen_t size = sizeof local;
      if (::connect(socket.get(), it->ai_addr, it->ai_addrlen) == 0 &&
          ::getsockname(socket.get(), address, &size) == 0) {
        return NumericHost(address);
      }
    }
  }
  return absl::UnavailableError(absl::StrCat("this machine has no route to ", Quoted(peer.host)));
}

absl::Status CheckCanListen(const HostPort& address) {
  ASSIGN_OR_RETURN(const Resolved resolved, Resolve(address, SOCK_STREAM));
  const Fd socket(::socket(resolved->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const int on = 1;
  ::setsockopt(socket.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  if (::bind(socket.get(), resolved->ai_addr, resolved->ai_addrlen) == 0) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrCat("cannot listen on ", address.ToString(), ": ",
                                                    std::generic_category().message(errno)));
}

}  // namespace muster
