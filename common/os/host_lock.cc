#include "common/os/host_lock.h"

#include <sys/socket.h>
#include <sys/un.h>

#include <cstddef>
#include <string>

namespace muster {
namespace {

// Applies bind or connect to a new socket; nothing if that fails.
std::optional<Fd> SocketAt(std::string_view name, int (*attach)(int, const sockaddr*, socklen_t)) {
  sockaddr_un address = {.sun_family = AF_UNIX, .sun_path = {}};
  const size_t length =
      ("muster/" + std::string(name)).copy(address.sun_path + 1, sizeof address.sun_path - 1);
  Fd socket(::socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  if (attach(socket.get(), reinterpret_cast<const sockaddr*>(&address),
             offsetof(sockaddr_un, sun_path) + 1 + length) != 0) {
    return std::nullopt;
  }
  return socket;
}

}  // namespace

std::optional<Fd> TryHostLock(std::string_view name) { return SocketAt(name, ::bind); }

bool IsHostLockHeld(std::string_view name) { return SocketAt(name, ::connect).has_value(); }

}  // namespace muster
