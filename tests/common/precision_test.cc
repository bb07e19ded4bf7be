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
