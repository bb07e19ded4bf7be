#include "agent/hardware/device_claims.h"

#include "absl/strings/str_cat.h"
#include "common/devices/problems.h"
#include "common/os/host_lock.h"
#include "common/text/words.h"

namespace muster {

void DeviceClaims::Narrow(v1::Node& surveyed) {
  std::vector<v1::Device> gpus(surveyed.devices().begin(), surveyed.devices().end());
  // A driver that has broken says nothing about the cards, whose jobs may well be running on.
  if (!seen_.empty() && std::ranges::any_of(surveyed.problems(), &v1::Problem::stops_node)) {
    gpus = seen_;
    for (v1::Device& gpu : gpus) gpu.clear_telemetry();
  }
  for (size_t i = 0; i < seen_.size(); ++i) {
    v1::Device& earlier = seen_[i];
    const auto replaces = [&](const v1::Device& gpu) {
      return gpu.id() == earlier.id() || gpu.pci_address() == earlier.pci_address();
    };
    // Slices come and go as an operator makes them, and a card without an address was a stand-in.
    if (!earlier.parent_id().empty() || earlier.pci_address().empty() ||
        std::ranges::any_of(gpus, replaces)) {
      continue;
    }
    earlier.set_fault("has disappeared from the machine; see `dmesg`, and reboot");
    earlier.clear_telemetry();
    gpus.insert(gpus.begin() + std::min(i, gpus.size()), earlier);
  }
  seen_ = gpus;

  surveyed.clear_devices();
  int taken = 0;
  const int64_t total = std::ssize(gpus);
  for (v1::Device& gpu : std::span(gpus).subspan(share_.FirstOf(total), share_.CountOf(total))) {
    const auto [claim, is_new] = claims_.try_emplace(gpu.id());
    if (is_new) claim->second = TryHostLock(absl::StrCat("claim/", cluster_id_, "/", gpu.id()));
    if (claim->second) *surveyed.add_devices() = std::move(gpu);
    taken += claim->second ? 0 : 1;
  }
  if (taken == 0) return;
  AddProblem(surveyed,
             absl::StrCat("another agent on this machine offers ", Count(taken, "GPU"),
                          " of this one's to the cluster"),
             "`--share 1/2` and `--share 2/2` divide the cards between two agents");
}

}  // namespace muster
