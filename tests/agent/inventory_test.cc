#include "agent/hardware/inventory.h"

#include <gmock/gmock.h>

#include <fstream>

#include "tests/scratch_folder.h"

namespace muster {
namespace {

TEST(Inventory, TakesWhatAFleetFileOrAPoolDoes) {
  const ScratchFolder folder;
  const fs::path file = folder.path() / "node.yaml";
  std::ofstream(file) << "labels: {rack: r1}\ndevices:\n"
                      << "- {vendor: nvidia, arch: '7.5', speed: 0.35}\n"
                      << "- {vendor: amd, arch: gfx90a, model: " << std::string(90, 'x') << "}\n";
  const absl::StatusOr<v1::Node> node = LoadDescription(file);
  ASSERT_TRUE(node.ok()) << node.status();
  EXPECT_EQ(node->labels().at("rack"), "r1");
  EXPECT_EQ(node->devices(0).model(), "nvidia GPU 7.5");
  EXPECT_EQ(node->devices(1).model(), std::string(80, 'x'));
}

}  // namespace
}  // namespace muster
