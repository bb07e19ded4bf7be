#include "common/devices/device.h"

#include "common/text/units.h"

namespace muster {

v1::Device ClassifyDevice(const DeviceFacts& facts, const std::string& model) {
  v1::Device device;
  device.set_vendor(Name(facts.vendor));
  device.set_model(model);
  device.set_arch(facts.arch);
  device.set_pci_id(facts.pci_id);
  device.set_fp8(HasNativeFp8(facts));
  device.set_unidentified(!IsIdentified(facts));
  for (const Precision precision : kPrecisionsBestFirst) {
    const Verdict verdict = Judge(facts, precision);
    if (verdict.native) device.add_precisions(Name(precision));
    (*device.mutable_precision_reasons())[Name(precision)] = verdict.reason;
  }
  return device;
}

int64_t AdvertisedMemory(int64_t reported_bytes) {
  constexpr int64_t kSoldGiB[] = {1,  2,  3,  4,  5,  6,  8,   10,  11,  12,  16,  20,  24, 32,
                                  40, 48, 64, 80, 94, 96, 128, 141, 144, 180, 192, 256, 288};
  for (const int64_t size : kSoldGiB) {
    const int64_t sold = size * kGiB;
    if (reported_bytes <= sold)
      return reported_bytes >= sold / 100 * kLeastUsablePercent ? sold : reported_bytes;
  }
  return reported_bytes;
}

}  // namespace muster
