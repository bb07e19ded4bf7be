#include "agent/hardware/discovery/sysfs.h"

#include "tests/agent/discovery/fixtures.h"

namespace muster {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::Pair;

v1::Node Discover(const FakeRoot& root, const Environment& environment = {}) {
  v1::Node node;
  DiscoverFromSysfs(root.path(), environment, node);
  return node;
}

// "01=0 0a=1": each device's PCI bus and index.
std::string Indices(const v1::Node& node) {
  return absl::StrJoin(node.devices(), " ", [](std::string* out, const v1::Device& device) {
    absl::StrAppend(out, device.pci_address().substr(5, 2), "=", device.index());
  });
}

TEST(DiscoverFromSysfs, FindsNothingOnAMachineWithoutGpus) {
  const FakeRoot root;
  root.AddPci("0000:03:00.0", 0x1A03, 0x2000);            // A server's console.
  root.AddPci("0000:04:00.0", 0x1002, 0x515E);            // An older one.
  root.AddPci("0000:05:00.0", 0x8086, 0x56A0, 0x020000);  // Not a display controller.
  EXPECT_EQ(Discover(root).ByteSizeLong(), 0);
}

TEST(DiscoverAmd, ReadsTheTopology) {
  const FakeRoot root;
  root.AddThreeInstincts();
  root.Append("opt/rocm-6.9.0/.info/version", "6.9.0-12\n");
  root.Append("opt/rocm-6.10.1/.info/version", "6.10.1-3\n");
  root.Append("sys/bus/pci/devices/0000:01:00.0/hwmon/hwmon3/temp1_input", "41000\n");
  root.Append("sys/bus/pci/devices/0000:01:00.0/ras/umc_err_count", "ue: 0\nce: 5\n");
  root.Append("sys/bus/pci/devices/0000:02:00.0/ras/umc_err_count", "ue: 2\nce: 0\n");
  const v1::Node node = Discover(root);
  ASSERT_EQ(Indices(node), "01=0 02=1 0a=2");
  EXPECT_THAT(Summary(node), testing::Each("gfx90a bf16,fp16,fp32 65536"));
  EXPECT_EQ(node.devices(0).id(), "amd-f001000000000000");
  EXPECT_EQ(node.devices(0).model(), "AMD Instinct MI210");
  EXPECT_THAT(node.devices(0).links(), ElementsAre(Pair("amd-f002000000000000", "xgmi")));
  EXPECT_EQ(node.devices(0).telemetry().temperature_celsius(), 41);
  EXPECT_EQ(node.devices(0).fault(), "");
  EXPECT_THAT(node.devices(1).fault(), HasSubstr("ECC"));
  EXPECT_EQ(node.rocm_version(), "6.10.1");
  EXPECT_EQ(Discover(root, {{"ROCM_PATH", "/opt/rocm-6.9.0"}}).rocm_version(), "6.9.0");
  EXPECT_EQ(Problems(node), "");
}

TEST(DiscoverAmd, HonoursMasksAndKeepsTheUnmaskedIndex) {
  const FakeRoot root;
  root.AddThreeInstincts();
  const std::pair<Environment, const char*> cases[] = {
      {{{"ROCR_VISIBLE_DEVICES", "2, 0"}}, "01=0 0a=2"},
      {{{"ROCR_VISIBLE_DEVICES", "2,0"}, {"HIP_VISIBLE_DEVICES", "0"}}, "0a=2"},
      {{{"ROCR_VISIBLE_DEVICES", "1"}, {"HIP_VISIBLE_DEVICES", "1"}}, ""},
      {{{"ROCR_VISIBLE_DEVICES", "gpu-F00A"}}, "0a=2"},
      {{{"ROCR_VISIBLE_DEVICES", "GPU-f00"}}, ""},
      {{{"ROCR_VISIBLE_DEVICES", "1,7,0"}}, "02=1"},
      {{{"ROCR_VISIBLE_DEVICES", "1,1,0"}}, "02=1"},
      {{{"ROCR_VISIBLE_DEVICES", ""}}, ""},
      {{{"CUDA_VISIBLE_DEVICES", "1"}}, "02=1"},
      {{{"CUDA_VISIBLE_DEVICES", "1"}, {"HIP_VISIBLE_DEVICES", "2"}}, "0a=2"},
  };
  for (const auto& [environment, indices] : cases) {
    EXPECT_EQ(Indices(Discover(root, environment)), indices) << testing::PrintToString(environment);
  }
}

TEST(DiscoverAmd, CountsOnlyWhatTheRuntimeCanOpen) {
  const FakeRoot root;
  root.AddThreeInstincts();
  fs::remove(root.path() / "dev/dri/renderD128");
  EXPECT_EQ(Indices(Discover(root)), "02=0 0a=1");
  EXPECT_THAT(Problems(Discover(root)), HasSubstr("`render`"));
  fs::resize_file(root.path() / FakeRoot::kNodes / "2/properties", 0);
  EXPECT_EQ(Indices(Discover(root)), "0a=0");
  EXPECT_THAT(Problems(Discover(root)), HasSubstr("2 AMD GPUs"));
  fs::remove(root.path() / "dev/kfd");
  EXPECT_EQ(Indices(Discover(root)), "");
}

TEST(DiscoverAmd, GivesPartitionsOneAddressAndIdsOfTheirOwn) {
  const FakeRoot root;
  for (const int part : {0, 1}) {
    root.AddKfdGpu(
        1 + part, absl::StrCat("gfx_target_version 90402\nunique_id 7\nlocation_id ", 2560 + part));
  }
  const v1::Node node = Discover(root);
  ASSERT_EQ(node.devices_size(), 2);
  EXPECT_EQ(node.devices(0).id(), "amd-0000000000000007");
  EXPECT_EQ(node.devices(1).id(), "amd-0000000000000007-p1");
  EXPECT_EQ(node.devices(1).pci_address(), "0000:0a:00.0");
  EXPECT_TRUE(node.devices(1).fp8());
}

TEST(DiscoverAmd, FallsBackOnTheDeviceIdOnOldKernels) {
  const FakeRoot root;
  root.AddKfdGpu(1, "device_id 26273\nlocation_id 768\nunique_id 0\n");
  const v1::Node node = Discover(root);
  ASSERT_THAT(Summary(node), ElementsAre("gfx906 fp16,fp32 65536"));
  EXPECT_EQ(node.devices(0).id(), "amd-0000:03:00.0");
}

TEST(DiscoverAmd, ReportsACardThatKfdDoesNotList) {
  const FakeRoot root;
  root.AddPci("0000:03:00.0", 0x1002, 0x74A1, 0x120000);
  EXPECT_THAT(Problems(Discover(root)), HasSubstr("MI300X at 0000:03:00.0 is not offered"));
}

TEST(DiscoverIntel, CountsTilesInPciOrderAndHonoursTheMask) {
  const FakeRoot root;
  root.Append("proc/meminfo", "MemTotal:       33554432 kB\n");
  root.AddIntel("0000:00:02.0", 0x7D55, 130);
  root.Append(root.AddIntel("0000:29:00.0", 0x0BD5, 129) / "drm/card1/lmem_total_bytes",
              "137438953472\n");
  root.AddIntel("0000:3a:00.0", 0xE20B, 128);
  const v1::Node node = Discover(root);
  ASSERT_EQ(Indices(node), "00=0 29=1 29=2 3a=3");
  EXPECT_THAT(Summary(node), ElementsAre("intel fp32 32768", "intel bf16,fp16,fp32 65536",
                                         "intel bf16,fp16,fp32 65536", "intel bf16,fp16,fp32 0"));
  EXPECT_TRUE(node.devices(0).unified_memory());
  EXPECT_EQ(node.devices(2).id(), "intel-0000:29:00.0-t1");
  const std::pair<Environment, const char*> cases[] = {
      {{{"ZE_AFFINITY_MASK", ""}}, "00=0 29=1 29=2 3a=3"},
      {{{"ZE_AFFINITY_MASK", "0,9"}}, "29=1"},  // By default, integrated graphics comes last.
      {{{"ZE_AFFINITY_MASK", "0"}, {"ZE_ENABLE_PCI_ID_DEVICE_ORDER", "1"}}, "00=0"},
      {{{"ZE_AFFINITY_MASK", "0.1,1"}, {"ZE_FLAT_DEVICE_HIERARCHY", "COMPOSITE"}}, "29=2 3a=3"},
  };
  for (const auto& [environment, indices] : cases) {
    EXPECT_EQ(Indices(Discover(root, environment)), indices) << testing::PrintToString(environment);
  }
}

TEST(DiscoverIntel, CountsOnlyWhatTheRuntimeLists) {
  const FakeRoot root;
  root.AddIntel("0000:00:02.0", 0x3E92, 128);  // UHD 630, which the runtime has dropped.
  root.AddPci("0000:03:00.0", 0x8086, 0x56A0);
  root.AddIntel("0000:04:00.0", 0x56A0, 129);
  root.AddIntel("0000:05:00.0", 0xEEEE, 130);
  fs::remove(root.path() / "dev/dri/renderD129");
  const v1::Node node = Discover(root);
  ASSERT_EQ(Indices(node), "05=0");
  EXPECT_TRUE(node.devices(0).unidentified());
  EXPECT_THAT(Problems(node), HasSubstr("0000:03:00.0 is left out: no graphics driver"));
  EXPECT_THAT(Problems(node), HasSubstr("cannot open /dev/dri/renderD129"));
}

TEST(NvidiaGpusOnPci, LeavesOutSwitchesAndSound) {
  const FakeRoot root;
  root.AddPci("0001:00:00.0", 0x10DE, 0x20B2, 0x030200);
  root.AddPci("0000:81:00.0", 0x10DE, 0x2184);
  root.AddPci("0000:81:00.1", 0x10DE, 0x1AEB, 0x040300);
  root.AddPci("0005:00:00.0", 0x10DE, 0x1AF1, 0x068000);
  v1::Node node;
  for (const v1::Device& gpu : NvidiaGpusOnPci(root.path())) *node.add_devices() = gpu;
  EXPECT_THAT(Summary(node), ElementsAre("7.5 fp32 0", "8.0 bf16,fp16,fp32 0"));
}

TEST(JetsonGpu, ComesFromTheDeviceTreeOrTheChipId) {
  const FakeRoot root;
  EXPECT_FALSE(JetsonGpu(root.path()));
  root.Append("sys/devices/soc0/family", "Tegra\n");
  root.Append("sys/devices/soc0/soc_id", "25\n");
  EXPECT_EQ(JetsonGpu(root.path()).value_or(v1::Device()).arch(), "7.2");
  root.Append("sys/firmware/devicetree/base/compatible",
              absl::StrJoin({"nvidia,p3737", "nvidia,tegra234", ""}, std::string(1, '\0')));
  root.Append("proc/meminfo", "MemTotal: 8388608 kB\n");
  const v1::Device gpu = JetsonGpu(root.path()).value_or(v1::Device());
  EXPECT_EQ(gpu.arch(), "8.7");
  EXPECT_TRUE(gpu.unified_memory());
  EXPECT_EQ(gpu.memory_bytes(), 8 * kGiB);
}

}  // namespace
}  // namespace muster
