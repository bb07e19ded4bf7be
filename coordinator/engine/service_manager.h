// Tells systemd how a daemon is doing. sd_notify(3) documents this one datagram as a stable
// interface, so that programs need not link libsystemd.
#pragma once

#include <sys/socket.h>
#include <sys/un.h>

#include <cstddef>
#include <cstdlib>
#include <string_view>

#include "common/os/fd.h"

namespace muster {

inline bool HasServiceManager() { return std::getenv("NOTIFY_SOCKET") != nullptr; }

// `state` is lines such as "READY=1". Best effort, and nothing without a service manager.
inline void NotifyServiceManager(std::string_view state) {
  const char* variable = std::getenv("NOTIFY_SOCKET");
  const std::string_view path = variable != nullptr ? variable : "";
  sockaddr_un address = {.sun_family = AF_UNIX};
  if (path.empty() || path.size() >= sizeof address.sun_path) return;
  path.copy(address.sun_path, path.size());
  if (path.starts_with('@')) address.sun_path[0] = '\0';  // An abstract name.
  const Fd socket(::socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  ::sendto(socket.get(), state.data(), state.size(), MSG_NOSIGNAL,
           reinterpret_cast<const sockaddr*>(&address),
           offsetof(sockaddr_un, sun_path) + path.size());
}

}  // namespace muster
