// What must hold for a model of GPU, and for a capture, wherever its row comes from.
#pragma once

#include <set>

#include "agent/hardware/discovery/gpu.h"
#include "tests/agent/discovery/fixtures.h"

namespace muster {

struct Model {
  std::string name;
  Vendor vendor;
  uint32_t pci_id;  // 0 for a GPU that is not on PCI.
  std::string arch;
  std::string precisions;  // Native ones, with fp8 first if it is.
};

inline void ExpectRightByArchitectureAndByPciIdAlone(const Model& model) {
  SCOPED_TRACE(model.name);
  for (const std::string& stated : {model.arch, model.pci_id == 0 ? model.arch : ""}) {
    const v1::Device device = discovery::DescribeGpu({model.vendor, model.pci_id, stated});
    EXPECT_EQ(device.arch(), model.arch);
    EXPECT_EQ((device.fp8() ? "fp8," : "") + absl::StrJoin(device.precisions(), ","),
              model.precisions);
    EXPECT_FALSE(device.unidentified());
  }
}

struct Sample {
  const char* path;
  int devices;
  const char* first;  // As Summary gives it.
};

inline void ExpectItsDevices(const fs::path& folder, const Sample& sample) {
  SCOPED_TRACE(sample.path);
  const v1::Node node = Expect(ReadCapture(folder / sample.path));
  ASSERT_EQ(node.devices_size(), sample.devices);
  EXPECT_EQ(Summary(node)[0], sample.first);
  std::set<std::string> ids;
  for (const v1::Device& device : node.devices()) {
    EXPECT_THAT(device.precisions(), testing::ElementsAreArray(node.devices(0).precisions()));
    EXPECT_TRUE(ids.insert(device.id()).second && device.id().size() <= 48) << device.id();
    EXPECT_EQ(device.fault() + device.unavailable_reason(), "");
  }
}

}  // namespace muster
