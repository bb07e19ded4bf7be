// Real models and real captures, from a folder beside the checkout. Skipped where it is absent;
// known_hardware_test.cc makes the same checks on the project's own table.
#include "absl/strings/str_split.h"
#include "tests/agent/discovery/hardware_checks.h"

namespace muster {
namespace {

class RealHardware : public testing::Test {
 protected:
  void SetUp() override {
    if (!fs::exists(folder_)) GTEST_SKIP() << folder_ << " is absent";
  }

  const fs::path folder_ = fs::path(MUSTER_SOURCE_DIR) / "../shared/hardware";
  const fs::path samples_ = folder_ / "samples";
};

TEST_F(RealHardware, EveryModelIsRightByArchitectureAndByPciIdAlone) {
  const std::string table = ReadFile(folder_ / "devices.csv", kMiB).value_or("");
  const std::vector<std::string> rows = absl::StrSplit(table, '\n', absl::SkipWhitespace());
  ASSERT_GT(rows.size(), 100);
  for (const std::string& row : std::span(rows).subspan(1)) {
    const std::vector<std::string> cells = absl::StrSplit(row, ',');
    const Vendor vendor = ParseVendor(cells[0]).value();
    const auto if_yes = [&](int column, const char* word) {
      return cells[column] == "yes" ? word : "";
    };
    ExpectRightByArchitectureAndByPciIdAlone(
        {cells[1], vendor, discovery::ParseHex(cells[3]).value_or(0),
         vendor == Vendor::kIntel ? "" : cells[2],
         absl::StrCat(if_yes(7, "fp8,"), if_yes(5, "bf16,"), if_yes(6, "fp16,"), "fp32")});
    const uint32_t pci_id = discovery::ParseHex(cells[3]).value_or(0);
    EXPECT_TRUE(!cells[4].empty() || discovery::DescribeGpu({vendor, pci_id, ""}).unified_memory())
        << cells[1];
  }
}

constexpr Sample kSamples[] = {
    {"nvidia-smi-xml/3090-v13.xml", 1, "8.6 bf16,fp16,fp32 24576"},
    {"nvidia-smi-xml/a100-sxm4-v12.xml", 4, "8.0 bf16,fp16,fp32 19968"},
    {"nvidia-smi-xml/dual_2080-v13.xml", 2, "7.5 fp16,fp32 8192"},
    {"nvidia-smi-xml/dual_a5000-v13.xml", 2, "8.6 bf16,fp16,fp32 24564"},
    {"nvidia-smi-xml/gt-1030.xml", 1, "6.1 fp32 1998"},
    {"nvidia-smi-xml/gtx-1070-ti.xml", 1, "nvidia fp32 4096"},
    {"nvidia-smi-xml/gtx-1660-ti.xml", 1, "7.5 fp32 5912"},
    {"nvidia-smi-xml/quadro-p400.xml", 1, "6.1 fp32 1998"},
    {"nvidia-smi-xml/rtx-3060-v12.xml", 1, "8.6 bf16,fp16,fp32 12288"},
    {"nvidia-smi-xml/rtx-3080-v12.xml", 1, "8.6 bf16,fp16,fp32 10240"},
    {"nvidia-smi-xml/rtx-3080-v13.xml", 1, "8.6 bf16,fp16,fp32 10240"},
    {"nvidia-smi-xml/rtx-3090-v12.xml", 1, "8.0 bf16,fp16,fp32 24576"},  // Shows only "Ampere".
    {"nvidia-smi-xml/rtx-4000-sff-ada-v13.xml", 1, "8.9 bf16,fp16,fp32 20475"},
    {"nvidia-smi-xml/tesla-t4.xml", 1, "7.5 fp16,fp32 15360"},
    {"nvidia-smi-csv/h100-590/query-gpu.csv", 1, "9.0 bf16,fp16,fp32 81559"},
    {"nvidia-smi-csv/h100-mig-590/query-gpu.load.csv", 1, "9.0 bf16,fp16,fp32 81559"},
    {"nvidia-smi-csv/h100-mig-590/list.txt", 4, "nvidia fp32 40960"},
    {"nvidia-smi-csv/h100-mig-590", 4, "9.0 bf16,fp16,fp32 40960"},
    {"nvidia-smi-csv/h200-590/query-gpu.csv", 1, "9.0 bf16,fp16,fp32 143771"},
    {"nvidia-smi-csv/rtx-2080-super-595/query-gpu.csv", 1, "7.5 fp16,fp32 8192"},
    {"nvidia-smi-csv/rtx-2080-super-610/query-gpu.load.csv", 1, "7.5 fp16,fp32 8192"},
    {"nvidia-smi-csv/rtx-2080-super-610-windows/query-gpu.csv", 1, "7.5 fp16,fp32 8192"},
    {"nvidia-smi-csv/rtx-4080-super-595/query-gpu.csv", 1, "8.9 bf16,fp16,fp32 16376"},
    {"amd-kfd/mi210-x8.tar.gz", 8, "gfx90a bf16,fp16,fp32 0"},
    {"amd-kfd/mi308x-partitioned.tar.gz", 32, "gfx942 bf16,fp16,fp32 49152"},
    {"amd-kfd/vega10-old-kernel.tar.gz", 2, "gfx900 fp16,fp32 16368"},
    {"rocm-smi-json/mi100_rocm571.json", 6, "gfx908 bf16,fp16,fp32 32752"},
    {"rocm-smi-json/rx6700xt_rocm430.json", 1, "gfx1031 fp16,fp32 12272"},
    {"rocm-smi-json/rx6700xt_rocm571.json", 1, "gfx1031 fp16,fp32 12272"},
    {"rocm-smi-json/rx6700xt_rocm602.json", 1, "gfx1031 fp16,fp32 12272"},
    {"rocm-smi-json/rx6700xt_rocm612.json", 1, "gfx1031 fp16,fp32 12272"},
    {"rocm-smi-json/vega-10-XT.json", 1, "gfx900 fp16,fp32 16368"},
    {"pci/lspci-nn-a100-x8.txt", 8, "8.0 bf16,fp16,fp32 0"},
    {"pci/nvlink-status-a100-x8.txt", 8, "nvidia fp32 0"},
    {"cpuinfo/sapphire-rapids.txt", 1, "cpu bf16,fp32 0"},
    {"cpuinfo/zen4.txt", 1, "cpu bf16,fp32 0"},
    {"cpuinfo/graviton3.txt", 1, "cpu bf16,fp32 0"},
    {"cpuinfo/arrow-lake.txt", 1, "cpu fp32 0"},
    {"cpuinfo/broadwell.txt", 1, "cpu fp32 0"},
    {"cpuinfo/graviton2.txt", 1, "cpu fp32 0"},
    {"cpuinfo/power8.txt", 1, "cpu fp32 0"},
    {"cpuinfo/skylake.txt", 1, "cpu fp32 0"},
    {"cpuinfo/zen3.txt", 1, "cpu fp32 0"},
};

TEST_F(RealHardware, EveryCaptureGivesItsDevices) {
  for (const Sample& sample : kSamples) ExpectItsDevices(samples_, sample);
}

TEST_F(RealHardware, XgmiJoinsTheMi210sInFours) {
  const v1::Node node = Expect(ReadCapture(samples_ / "amd-kfd/mi210-x8.tar.gz"));
  ASSERT_EQ(node.devices_size(), 8);
  for (int i = 0; i < 8; ++i) {
    for (int j = 0; j < 8; ++j) {
      EXPECT_EQ(node.devices(i).links().contains(node.devices(j).id()), i != j && i / 4 == j / 4);
    }
  }
}

TEST_F(RealHardware, ACutOffCaptureIsRefused) {
  for (const Sample& sample : kSamples) {
    const std::string_view path = sample.path;
    // A list can be cut between any two lines, and a folder cannot be cut.
    if (path.starts_with("pci/") || path.ends_with("list.txt") || path.ends_with("590")) continue;
    const std::string whole = ReadFile(samples_ / path, kMiB).value_or("");
    for (const int percent : {33, 50, 66}) {
      const std::string part = whole.substr(0, whole.size() * percent / 100);
      if (part.ends_with('\n') && path.starts_with("cpuinfo/")) continue;
      EXPECT_THAT(ReadBytes(part), IsRefusedWith("cut off")) << path << " at " << percent << "%";
    }
  }
}

}  // namespace
}  // namespace muster
