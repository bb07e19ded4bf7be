// Hardware and jobs for the coordinator's tests.
#pragma once

#include "absl/strings/str_cat.h"
#include "common/devices/device.h"
#include "common/text/units.h"
#include "muster/v1/job.pb.h"

namespace muster {

inline const DeviceFacts kA100 = {Vendor::kNvidia, "8.0"};
inline const DeviceFacts kT4 = {Vendor::kNvidia, "7.5"};
inline const DeviceFacts kGtx1080 = {Vendor::kNvidia, "6.1"};
inline const DeviceFacts kMi210 = {Vendor::kAmd, "gfx90a"};

inline v1::Node MakeNode(const std::string& name, const std::vector<DeviceFacts>& gpus) {
  v1::Node node;
  node.set_name(name);
  node.set_address("127.0.0.1");
  node.set_cpus(8);
  node.set_memory_bytes(64 * kGiB);
  for (const DeviceFacts& facts : gpus) {
    v1::Device& device = *node.add_devices() = ClassifyDevice(facts, "card " + facts.arch);
    device.set_id(absl::StrCat(name, "/", node.devices_size()));
  }
  return node;
}

inline v1::JobSpec MakeSpec(int gpus,
                            const std::vector<std::string>& precisions = {"bf16", "fp16"}) {
  v1::JobSpec spec;
  spec.set_name("job");
  spec.mutable_command()->set_shell("true");
  spec.mutable_resources()->set_gpus(gpus);
  spec.mutable_precision()->Add(precisions.begin(), precisions.end());
  return spec;
}

}  // namespace muster
