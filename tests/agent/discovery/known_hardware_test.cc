// The project's own device table, with a model on each side of every rule, and its own captures.
// The captures are made up, in the format of each vendor's tool.
#include "tests/agent/discovery/hardware_checks.h"

namespace muster {
namespace {

TEST(KnownHardware, EveryModelIsRightByArchitectureAndByPciIdAlone) {
  using enum Vendor;
  constexpr char kOnlyFp32[] = "fp32";
  constexpr char kWithFp16[] = "fp16,fp32";
  constexpr char kWithBf16[] = "bf16,fp16,fp32";
  constexpr char kWithFp8[] = "fp8,bf16,fp16,fp32";
  const Model models[] = {
      // NVIDIA has fast fp16 at 5.3, 6.0, 6.2 and from 7.0, bf16 from 8.0, and fp8 from 8.9.
      {"K80", kNvidia, 0x102D, "3.7", kOnlyFp32},
      {"M40", kNvidia, 0x17FD, "5.2", kOnlyFp32},
      {"Jetson Nano", kNvidia, 0, "5.3", kWithFp16},
      {"P100", kNvidia, 0x15F8, "6.0", kWithFp16},
      {"P40", kNvidia, 0x1B38, "6.1", kOnlyFp32},
      {"GTX 1080", kNvidia, 0x1B80, "6.1", kOnlyFp32},
      {"Jetson TX2", kNvidia, 0, "6.2", kWithFp16},
      {"V100", kNvidia, 0x1DB1, "7.0", kWithFp16},
      {"Jetson Xavier", kNvidia, 0, "7.2", kWithFp16},
      {"T4", kNvidia, 0x1EB8, "7.5", kWithFp16},
      {"RTX 2060", kNvidia, 0x1F08, "7.5", kWithFp16},
      {"RTX 2080 Ti", kNvidia, 0x1E07, "7.5", kWithFp16},
      {"A100", kNvidia, 0x20B0, "8.0", kWithBf16},
      {"A10", kNvidia, 0x2236, "8.6", kWithBf16},
      {"RTX 2050, an Ampere", kNvidia, 0x25A9, "8.6", kWithBf16},
      {"RTX 3060", kNvidia, 0x2504, "8.6", kWithBf16},
      {"RTX 3070", kNvidia, 0x2484, "8.6", kWithBf16},
      {"Jetson Orin", kNvidia, 0, "8.7", kWithBf16},
      {"L4", kNvidia, 0x27B8, "8.9", kWithFp8},
      {"RTX 4090", kNvidia, 0x2684, "8.9", kWithFp8},
      {"H100", kNvidia, 0x2330, "9.0", kWithFp8},
      {"B200", kNvidia, 0x2901, "10.0", kWithFp8},
      {"B300", kNvidia, 0x3182, "10.3", kWithFp8},
      {"RTX 5090", kNvidia, 0x2B85, "12.0", kWithFp8},
      {"GB10", kNvidia, 0x2E12, "12.1", kWithFp8},
      // These share 7.5 with the T4, but have no tensor cores.
      {"GTX 1650", kNvidia, 0x1F82, "7.5", kOnlyFp32},
      {"GTX 1650 on a TU106", kNvidia, 0x1F0A, "7.5", kOnlyFp32},
      {"GTX 1660 Ti", kNvidia, 0x2182, "7.5", kOnlyFp32},
      {"T1000", kNvidia, 0x1FF0, "7.5", kOnlyFp32},
      // AMD has bf16 on CDNA and from RDNA 3, and fp8 from CDNA 3 and RDNA 4.
      {"RX 580", kAmd, 0x67DF, "gfx803", kOnlyFp32},
      {"MI25", kAmd, 0x6860, "gfx900", kWithFp16},
      {"MI50", kAmd, 0x66A1, "gfx906", kWithFp16},
      {"MI100", kAmd, 0x738C, "gfx908", kWithBf16},
      {"MI250X", kAmd, 0x7408, "gfx90a", kWithBf16},
      {"MI300X", kAmd, 0x74A1, "gfx942", kWithFp8},
      {"MI355X", kAmd, 0x75A3, "gfx950", kWithFp8},
      {"RX 5700 XT", kAmd, 0x731F, "gfx1010", kWithFp16},
      {"RX 6800", kAmd, 0x73BF, "gfx1030", kWithFp16},
      {"RX 7900 XTX", kAmd, 0x744C, "gfx1100", kWithBf16},
      {"Strix Halo", kAmd, 0x1586, "gfx1151", kWithBf16},
      {"RX 9070", kAmd, 0x7550, "gfx1201", kWithFp8},
      // Intel needs XMX units, which the name does not tell.
      {"Tiger Lake", kIntel, 0x9A49, "", kOnlyFp32},
      {"Meteor Lake, sold as Arc", kIntel, 0x7D55, "", kOnlyFp32},
      {"Max 1550VG", kIntel, 0x0BD4, "", kOnlyFp32},
      {"Max 1550", kIntel, 0x0BD5, "", kWithBf16},
      {"Flex 170", kIntel, 0x56C0, "", kWithBf16},
      {"Arc A770", kIntel, 0x56A0, "", kWithBf16},
      {"Arc B580", kIntel, 0xE20B, "", kWithBf16},
      {"Lunar Lake", kIntel, 0x64A0, "", kWithBf16},
  };
  for (const Model& model : models) ExpectRightByArchitectureAndByPciIdAlone(model);
}

TEST(KnownHardware, EveryCaptureGivesItsDevices) {
  const Sample samples[] = {
      {"two-t4.xml", 2, "7.5 fp16,fp32 15360"},
      {"gtx-1660.csv", 1, "7.5 fp32 6144"},
      {"a100-mig", 2, "8.0 bf16,fp16,fp32 20480"},
      {"two-mi100.json", 2, "gfx908 bf16,fp16,fp32 32752"},
      {"two-v100.lspci", 2, "7.0 fp16,fp32 0"},
      {"amx.cpuinfo", 1, "cpu bf16,fp32 0"},
      {"avx512.cpuinfo", 1, "cpu fp32 0"},
      {"neoverse-v1.cpuinfo", 1, "cpu bf16,fp32 0"},
  };
  const fs::path folder = fs::path(MUSTER_SOURCE_DIR) / "tests/agent/discovery/captures";
  for (const Sample& sample : samples) ExpectItsDevices(folder, sample);
}

}  // namespace
}  // namespace muster
