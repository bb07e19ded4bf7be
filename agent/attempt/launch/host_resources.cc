#include "agent/attempt/launch/host_resources.h"

#include "absl/random/random.h"
#include "absl/strings/str_cat.h"
#include "agent/hardware/locks.h"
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

InterfaceAddress AddressInGang(const v1::Assignment& assignment, const std::string& own,
                               bool is_fixed) {
  if (assignment.node_count() == 1) return {"lo", "127.0.0.1", true};
  std::string address = own;
  for (int i = 0; i < assignment.node_addresses_size() && !is_fixed; ++i) {
    const std::string& peer = assignment.node_addresses(i);
    if (i == assignment.node_index() || peer.starts_with("127.") || peer == "::1") continue;
    address = LocalAddressToward({peer, kFirstPort}).value_or(own);
    break;
  }
  for (const InterfaceAddress& local : LocalAddresses()) {
    if (local.address == address) return local;
  }
  return {address.starts_with("127.") ? "lo" : "", address};
}

std::string FaultAmong(const v1::NodeShare& share, const v1::Node& node) {
  for (int i = 0; i < node.devices_size(); ++i) {
    const v1::Device& device = node.devices(i);
    if (device.fault().empty() || std::ranges::count(share.device_ids(), device.id()) == 0)
      continue;
    return absl::StrCat("GPU ", i, " (", device.model(), ") ", device.fault());
  }
  return "";
}

absl::Status CheckDevices(const v1::NodeShare& share, const v1::Node& node) {
  for (const std::string& id : share.device_ids()) {
    if (std::ranges::count(node.devices(), id, &v1::Device::id) > 0) continue;
    return absl::UnavailableError(absl::StrCat("GPU ", id, " is gone"));
  }
  const std::string fault = FaultAmong(share, node);
  return fault.empty() ? absl::OkStatus() : absl::UnavailableError(fault);
}

absl::StatusOr<HostResources> LockHostResources(const v1::Assignment& assignment) {
  HostResources held;
  for (const std::string& id : assignment.share().device_ids()) {
    std::optional<Fd> lock = TryJobLock(id);
    if (!lock) return absl::UnavailableError(absl::StrCat("another job has taken GPU ", id));
    held.locks.push_back(*std::move(lock));
  }
  if (assignment.node_index() != 0) return held;
  absl::BitGen random;
  for (int i = 0; i < kPortTries; ++i) {
    const int port = absl::Uniform(absl::IntervalClosed, random, kFirstPort, kLastPort);
    std::optional<Fd> lock = TryHostLock(absl::StrCat("port/", port));
    if (!lock || !CheckCanListen({"0.0.0.0", port}).ok()) continue;
    held.locks.push_back(*std::move(lock));
    held.master_port = port;
    return held;
  }
  return absl::ResourceExhaustedError(
      absl::StrCat("no port from ", kFirstPort, " to ", kLastPort, " is free for the rendezvous"));
}

}  // namespace muster
