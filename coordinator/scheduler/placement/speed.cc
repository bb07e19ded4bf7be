#include "coordinator/scheduler/placement/speed.h"

#include <string_view>
#include <utility>

#include "common/precision/rules.h"

namespace muster::scheduler {
namespace {

// From this compute capability on; newest first. A higher number is not always a faster card.
constexpr std::pair<ComputeCapability, double> kNvidiaSpeeds[] = {
    {{12, 0}, 2.0}, {{11, 0}, 1.0}, {{10, 0}, 8.0}, {{9, 0}, 4.0}, {{8, 9}, 1.5}, {{8, 7}, 0.3},
    {{8, 6}, 1.1},  {{8, 0}, 2.0},  {{7, 2}, 0.4},  {{7, 0}, 1.0}, {{6, 0}, 0.3}};
// By the start of the target's name.
constexpr std::pair<std::string_view, double> kAmdSpeeds[] = {{"gfx95", 8.0},  {"gfx94", 4.0},
                                                              {"gfx90a", 1.5}, {"gfx908", 1.0},
                                                              {"gfx11", 0.8},  {"gfx12", 1.0}};

}  // namespace

double SpeedOf(const DeviceClass& device) {
  if (device.speed > 0) return device.speed;
  if (device.vendor == Vendor::kCpu) return 0;
  // A slice has from a seventh to about half of its card.
  const double part = device.is_slice ? 0.25 : 1;
  if (!device.Runs(Precision::kBf16) && !device.Runs(Precision::kFp16)) return 0.15 * part;
  if (device.vendor == Vendor::kNvidia) {
    const ComputeCapability own = ParseComputeCapability(device.arch).value_or(ComputeCapability());
    for (const auto& [least, speed] : kNvidiaSpeeds) {
      if (own >= least) return speed * part;
    }
  }
  for (const auto& [prefix, speed] : kAmdSpeeds) {
    if (device.arch.starts_with(prefix)) return speed * part;
  }
  return (device.Runs(Precision::kBf16) ? 0.6 : 0.25) * part;
}

}  // namespace muster::scheduler
