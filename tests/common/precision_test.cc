#include <gtest/gtest.h>

#include <sstream>

#include "common/devices/device.h"
#include "common/precision/cpu.h"
#include "common/text/units.h"

namespace muster {
namespace {

using enum Precision;

TEST(NativePrecisions, FollowTheFactsAndNeverTheName) {
  struct Case {
    const char* name;
    DeviceFacts facts;
    std::vector<Precision> native;
  };
  const Case cases[] = {
      {"A100", {Vendor::kNvidia, "8.0"}, {kBf16, kFp16, kFp32}},
      {"RTX 5090: 12.0 is above 8.0", {Vendor::kNvidia, "12.0"}, {kBf16, kFp16, kFp32}},
      {"T4", {Vendor::kNvidia, "7.5", 0x1EB8}, {kFp16, kFp32}},
      {"V100", {Vendor::kNvidia, "7.0"}, {kFp16, kFp32}},
      {"P100", {Vendor::kNvidia, "6.0"}, {kFp16, kFp32}},
      {"GTX 1660", {Vendor::kNvidia, "7.5", 0x2184}, {kFp32}},
      {"GTX 1660 on a TU106", {Vendor::kNvidia, "7.5", 0x1F09}, {kFp32}},
      {"RTX 2060, its neighbour", {Vendor::kNvidia, "7.5", 0x1F08}, {kFp16, kFp32}},
      {"GTX 1080", {Vendor::kNvidia, "6.1"}, {kFp32}},
      {"an unidentified card", {Vendor::kNvidia, ""}, {kFp32}},
      {"MI210", {Vendor::kAmd, "gfx90a:sramecc+:xnack-"}, {kBf16, kFp16, kFp32}},
      {"RX 6800", {Vendor::kAmd, "gfx1030"}, {kFp16, kFp32}},
      {"Arc A770", {Vendor::kIntel, "", 0x56A0}, {kBf16, kFp16, kFp32}},
      {"Meteor Lake, also sold as Arc", {Vendor::kIntel, "", 0x7D55}, {kFp32}},
      {"Zen 4", {Vendor::kCpu, "", 0, {"avx512_bf16"}}, {kBf16, kFp32}},
      {"Zen 4 held to AVX2", {Vendor::kCpu, "", 0, {"avx512_bf16"}, "avx2"}, {kFp32}},
      {"a CPU is never fp16", {Vendor::kCpu, "", 0, {"avx512_fp16", "f16c"}}, {kFp32}},
  };
  for (const Case& c : cases) EXPECT_EQ(NativePrecisions(c.facts), c.native) << c.name;
}

TEST(ClassifyDevice, TellsFp8AndWhetherTheRulesKnowTheDevice) {
  struct Case {
    const char* name;
    DeviceFacts facts;
    bool fp8;
    bool unidentified;
  };
  const Case cases[] = {
      {"Orin", {Vendor::kNvidia, "8.7"}, false, false},
      {"L4", {Vendor::kNvidia, "8.9"}, true, false},
      {"B200: 10.0 is above 8.9", {Vendor::kNvidia, "10.0"}, true, false},
      {"no compute capability", {Vendor::kNvidia, ""}, false, true},
      {"MI300X", {Vendor::kAmd, "gfx942:xnack-"}, true, false},
      {"RX 7900", {Vendor::kAmd, "gfx1100"}, false, false},
      {"RX 580, known to be fp32", {Vendor::kAmd, "gfx803"}, false, false},
      {"a future target", {Vendor::kAmd, "gfx1300"}, false, true},
      {"Arc B580", {Vendor::kIntel, "", 0xE20B}, false, false},
      {"Max 1550VG, known to be fp32", {Vendor::kIntel, "", 0x0BD4}, false, false},
      {"a future Intel card", {Vendor::kIntel, "", 0xEEEE}, false, true},
      {"a CPU with no flags", {Vendor::kCpu}, false, false},
  };
  for (const Case& c : cases) {
    const v1::Device device = ClassifyDevice(c.facts, c.name);
    EXPECT_EQ(device.fp8(), c.fp8) << c.name;
    EXPECT_EQ(device.unidentified(), c.unidentified) << c.name;
    EXPECT_TRUE(!c.unidentified || device.precisions_size() == 1) << c.name;
  }
}

TEST(Judge, KnowsEveryIsaLimitOfOneDnn) {
  const auto has_bf16 = [](const char* limit) {
    return Judge({Vendor::kCpu, "", 0, {"avx512_bf16", "amx_bf16"}, limit}, kBf16).native;
  };
  for (const char* limit :
       {"SSE41", "AVX", "AVX2", "AVX2_VNNI", "AVX2_VNNI_2", "AVX512_CORE", "AVX512_CORE_VNNI"}) {
    EXPECT_FALSE(has_bf16(limit)) << limit;
  }
  for (const char* limit : {"AVX512_CORE_BF16", "AVX512_CORE_FP16", "AVX512_CORE_AMX",
                            "AVX512_CORE_AMX_FP16", "AVX10_1_512", "AVX10_1_512_AMX",
                            "AVX10_1_512_AMX_FP16", "AVX10_2", "AVX10_2_AMX_2", "DEFAULT", ""}) {
    EXPECT_TRUE(has_bf16(limit)) << limit;
  }
}

TEST(ParseCpuInfo, NamesCpusThatHaveNoModelLine) {
  const std::pair<const char*, const char*> cases[] = {
      {"Features : fp\nCPU implementer : 0x41\nCPU part : 0xd4f\n", "Arm Neoverse V2"},
      {"model name : ARMv8 Processor rev 1\nCPU implementer : 0x41\nCPU part : 0xd42\n",
       "Arm Cortex-A78AE"},
      {"CPU implementer : 0x51\nCPU part : 0x001\n", "Arm CPU (implementer 0x51, part 0x001)"},
      {"cpu : POWER9, altivec supported\n", "IBM POWER9"},
      {"", "CPU"},
  };
  for (const auto& [text, model] : cases) {
    std::istringstream cpuinfo(text);
    EXPECT_EQ(ParseCpuInfo(cpuinfo).model, model);
  }
}

TEST(ParseCpuInfo, MatchesWholeWords) {
  std::istringstream converts("model name : X\nflags : avx2 avx_ne_convert svebf16\n");
  EXPECT_FALSE(Judge(ParseCpuInfo(converts).facts, kBf16).native);
  std::istringstream arm("processor : 0\r\nFeatures : fp asimd bf16\r\n");
  EXPECT_TRUE(Judge(ParseCpuInfo(arm).facts, kBf16).native);
}

TEST(AdvertisedMemory, RoundsUpOnlyWhatFirmwareReserves) {
  EXPECT_EQ(AdvertisedMemory(15360 * kMiB), 16 * kGiB);
  EXPECT_EQ(AdvertisedMemory(81559 * kMiB), 80 * kGiB);
  EXPECT_EQ(AdvertisedMemory(13 * kGiB), 13 * kGiB);
}

}  // namespace
}  // namespace muster
