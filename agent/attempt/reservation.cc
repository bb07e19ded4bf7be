#include "agent/attempt/reservation.h"

#include "absl/random/random.h"
#include "absl/strings/str_cat.h"
#include "agent/hardware/survey.h"
#include "common/os/host_lock.h"
#include "common/os/network.h"

namespace muster {
namespace {

// Below the range from which Linux picks the ports of outgoing connections, one of which could
// otherwise take the port before rank 0 listens on it.
constexpr int kFirstPort = 20000;
constexpr int kLastPort = 32767;
constexpr int kPortTries = 200;

}  // namespace

absl::StatusOr<Reservation> Reserve(const v1::Assignment& assignment, const v1::Node& node) {
  Reservation reservation;
  for (const std::string& id : assignment.share().device_ids()) {
    if (std::ranges::count(node.devices(), id, &v1::Device::id) == 0) {
      return absl::UnavailableError(absl::StrCat("GPU ", id, " is gone"));
    }
    std::optional<Fd> lock = TryHostLock(DeviceLockName(id));
    if (!lock) return absl::UnavailableError(absl::StrCat("another job has taken GPU ", id));
    reservation.locks.push_back(*std::move(lock));
  }
  if (assignment.node_index() != 0) return reservation;
  absl::BitGen random;
  for (int i = 0; i < kPortTries; ++i) {
    const int port = absl::Uniform(absl::IntervalClosed, random, kFirstPort, kLastPort);
    std::optional<Fd> lock = TryHostLock(absl::StrCat("port/", port));
    if (!lock || !CheckCanListen({"0.0.0.0", port}).ok()) continue;
    reservation.locks.push_back(*std::move(lock));
    reservation.master_port = port;
    return reservation;
  }
  return absl::ResourceExhaustedError(
      absl::StrCat("no port from ", kFirstPort, " to ", kLastPort, " is free for the rendezvous"));
}

}  // namespace muster
