#include "agent/hardware/discovery/sysfs.h"

#include "agent/hardware/discovery/amd.h"
#include "agent/hardware/discovery/intel.h"
#include "agent/hardware/discovery/jetson.h"

namespace muster {

void DiscoverFromSysfs(const fs::path& root, const Environment& environment, v1::Node& node) {
  discovery::DiscoverAmd(root, environment, node);
  discovery::DiscoverIntel(root, environment, node);
}

std::vector<v1::Device> NvidiaGpusOnPci(const fs::path& root) {
  const discovery::FolderTree tree(root);
  std::vector<v1::Device> gpus;
  for (const discovery::PciGpu& gpu : discovery::ListPciGpus(tree, Vendor::kNvidia)) {
    v1::Device device = discovery::DescribeGpu(gpu.facts);
    device.set_index(static_cast<int>(gpus.size()));
    gpus.push_back(std::move(device));
  }
  return gpus;
}

std::optional<v1::Device> JetsonGpu(const fs::path& root) {
  return discovery::ReadJetsonGpu(discovery::FolderTree(root), "");
}

}  // namespace muster
