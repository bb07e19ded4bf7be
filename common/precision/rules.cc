#include "common/precision/rules.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <span>

namespace muster {
namespace {

struct PciRange {
  uint32_t first;
  uint32_t last;
};

// TU116, TU117, and the two TU106 boards sold as GTX 16: compute capability 7.5, no tensor cores.
constexpr PciRange kTuringWithoutTensorCores[] = {
    {0x1F09, 0x1F0A}, {0x1F81, 0x1FF9}, {0x2182, 0x21D1}};

// clang-format off
constexpr PciRange kIntelWithXmx[] = {
    // Arc A and Flex
    {0x4F80, 0x4F88}, {0x5690, 0x5697}, {0x56A0, 0x56A6}, {0x56AF, 0x56B3}, {0x56BA, 0x56C2},
    // Max
    {0x0B69, 0x0B69}, {0x0B6E, 0x0B6E}, {0x0BD0, 0x0BD0}, {0x0BD5, 0x0BDB},
    // Arc B
    {0xE202, 0xE202}, {0xE209, 0xE209}, {0xE20B, 0xE20D}, {0xE210, 0xE212}, {0xE215, 0xE216},
    {0xE220, 0xE223},
    // Arrow Lake H and Lunar Lake
    {0x7D51, 0x7D51}, {0x7DD1, 0x7DD1}, {0x6420, 0x6420}, {0x64A0, 0x64A0}, {0x64B0, 0x64B0},
    // Panther Lake and Wildcat Lake
    {0xB080, 0xB087}, {0xB08F, 0xB090}, {0xB0A0, 0xB0A0}, {0xB0B0, 0xB0B0}, {0xFD80, 0xFD81},
};

constexpr PciRange kIntelWithoutXmx[] = {
    // Max 1550VG, Meteor Lake, and Arrow Lake S and U
    {0x0BD4, 0x0BD4}, {0x7D40, 0x7D41}, {0x7D45, 0x7D45}, {0x7D55, 0x7D55}, {0x7D67, 0x7D67},
    {0x7DD5, 0x7DD5},
    // Xe-LP: Tiger Lake to Raptor Lake, and DG1
    {0x4626, 0x46D4}, {0x4905, 0x4909}, {0x4C80, 0x4C9A}, {0x9A40, 0x9AF8}, {0xA720, 0xA7AD},
    // Skylake to Ice Lake, and the Atoms of their time
    {0x1902, 0x193D}, {0x3184, 0x3185}, {0x3E90, 0x3EA9}, {0x4541, 0x4571}, {0x4E51, 0x4E71},
    {0x5902, 0x593B}, {0x5A84, 0x5A85}, {0x87C0, 0x87CA}, {0x8A50, 0x8A71}, {0x9B21, 0x9BF6},
    // Broadwell and older
    {0x0042, 0x016A}, {0x0402, 0x042E}, {0x0A02, 0x0A2E}, {0x0D02, 0x0F33}, {0x1602, 0x163E},
    {0x22B0, 0x2E92},
};
// clang-format on

// The values of ONEDNN_MAX_CPU_ISA that stop short of the bf16 instructions. AVX2_VNNI_2 only
// converts to and from bf16.
constexpr std::string_view kIsaLimitsWithoutBf16[] = {
    "SSE41", "AVX", "AVX2", "AVX2_VNNI", "AVX2_VNNI_2", "AVX512_CORE", "AVX512_CORE_VNNI"};

bool Contains(std::span<const PciRange> ranges, uint32_t id) {
  return std::ranges::any_of(ranges, [id](PciRange r) { return r.first <= id && id <= r.last; });
}

Verdict Native(std::string reason) { return {.native = true, .reason = std::move(reason)}; }
Verdict NotNative(std::string reason) { return {.native = false, .reason = std::move(reason)}; }

Verdict JudgeNvidia(const DeviceFacts& device, Precision precision) {
  using Cc = ComputeCapability;
  const std::optional<Cc> capability = ParseComputeCapability(device.arch);
  if (!capability) return NotNative("has an unknown compute capability");
  if (precision == Precision::kBf16) {
    if (*capability >= Cc{8, 0}) return Native("has bf16 tensor cores");
    return NotNative("would emulate bf16, which needs compute capability 8.0");
  }
  if (*capability == Cc{7, 5} && Contains(kTuringWithoutTensorCores, device.pci_id)) {
    return NotNative("has no tensor cores, and its fp16 is known to produce NaNs");
  }
  if (*capability >= Cc{7, 0}) return Native("has fp16 tensor cores");
  if (*capability == Cc{5, 3} || *capability == Cc{6, 0} || *capability == Cc{6, 2}) {
    return Native("has double-rate fp16 arithmetic");
  }
  return NotNative("has no fast fp16 arithmetic");
}

// Whether `arch` is `family` followed by exactly `digits` more characters.
bool InFamily(std::string_view arch, std::string_view family, size_t digits) {
  return arch.starts_with(family) && arch.size() == family.size() + digits;
}

// Targets may carry feature suffixes, as in "gfx90a:sramecc+:xnack-".
std::string_view AmdTarget(const DeviceFacts& device) {
  return std::string_view(device.arch).substr(0, device.arch.find(':'));
}

enum class AmdUnits { kUnknown, kFp32Only, kPackedFp16, kMatrix, kMatrixWithFp8 };

AmdUnits UnitsOf(std::string_view arch) {
  if (arch == "gfx942" || arch == "gfx950" || InFamily(arch, "gfx12", 2)) {
    return AmdUnits::kMatrixWithFp8;
  }
  if (arch == "gfx908" || arch == "gfx90a" || InFamily(arch, "gfx11", 2)) return AmdUnits::kMatrix;
  if (arch == "gfx900" || arch == "gfx906" || InFamily(arch, "gfx101", 1) ||
      InFamily(arch, "gfx103", 1)) {
    return AmdUnits::kPackedFp16;
  }
  if (InFamily(arch, "gfx6", 2) || InFamily(arch, "gfx7", 2) || InFamily(arch, "gfx8", 2)) {
    return AmdUnits::kFp32Only;
  }
  return AmdUnits::kUnknown;
}

Verdict JudgeAmd(const DeviceFacts& device, Precision precision) {
  const AmdUnits units = UnitsOf(AmdTarget(device));
  const std::string name(Name(precision));
  if (units == AmdUnits::kUnknown) return NotNative("is not known to have fast " + name);
  if (units >= AmdUnits::kMatrix) return Native("has matrix cores for " + name);
  if (precision == Precision::kBf16) {
    return NotNative("has no bf16 units, which need gfx908, 90a, 942, 950, 11xx or 12xx");
  }
  if (units == AmdUnits::kPackedFp16) return Native("has packed fp16 arithmetic");
  return NotNative("has no fast fp16 arithmetic");
}

Verdict JudgeIntel(const DeviceFacts& device, Precision precision) {
  if (Contains(kIntelWithXmx, device.pci_id)) return Native("has XMX matrix units");
  const std::string units = "the XMX units that " + std::string(Name(precision)) + " needs";
  if (Contains(kIntelWithoutXmx, device.pci_id)) return NotNative("lacks " + units);
  return NotNative("is not known to have " + units);
}

Verdict JudgeCpu(const DeviceFacts& device, Precision precision) {
  if (precision == Precision::kFp16) return NotNative("would emulate fp16, as CPUs do in training");
  for (const std::string_view flag : {"amx_bf16", "avx512_bf16", "bf16"}) {
    if (std::ranges::find(device.cpu_flags, flag) == device.cpu_flags.end()) continue;
    std::string limit = device.cpu_isa_limit;
    for (char& c : limit) c = static_cast<char>(std::toupper(static_cast<unsigned char>(c)));
    const bool is_x86 = flag != "bf16";
    if (is_x86 && std::ranges::count(kIsaLimitsWithoutBf16, limit) > 0) {
      return NotNative("would emulate bf16 under ONEDNN_MAX_CPU_ISA=" + limit);
    }
    return Native("has the " + std::string(flag) + " instructions");
  }
  return NotNative("would emulate bf16, which needs avx512_bf16, amx_bf16 or Arm's bf16");
}

}  // namespace

Verdict Judge(const DeviceFacts& device, Precision precision) {
  if (precision == Precision::kFp32) return Native("runs fp32, as every device does");
  switch (device.vendor) {
    case Vendor::kNvidia:
      return JudgeNvidia(device, precision);
    case Vendor::kAmd:
      return JudgeAmd(device, precision);
    case Vendor::kIntel:
      return JudgeIntel(device, precision);
    case Vendor::kCpu:
      break;
  }
  return JudgeCpu(device, precision);
}

std::vector<Precision> NativePrecisions(const DeviceFacts& device) {
  std::vector<Precision> native;
  for (const Precision precision : kPrecisionsBestFirst) {
    if (Judge(device, precision).native) native.push_back(precision);
  }
  return native;
}

bool HasNativeFp8(const DeviceFacts& device) {
  if (device.vendor == Vendor::kAmd) return UnitsOf(AmdTarget(device)) == AmdUnits::kMatrixWithFp8;
  return device.vendor == Vendor::kNvidia &&
         ParseComputeCapability(device.arch) >= ComputeCapability{8, 9};
}

bool IsIdentified(const DeviceFacts& device) {
  switch (device.vendor) {
    case Vendor::kNvidia:
      return ParseComputeCapability(device.arch).has_value();
    case Vendor::kAmd:
      return UnitsOf(AmdTarget(device)) != AmdUnits::kUnknown;
    case Vendor::kIntel:
      return Contains(kIntelWithXmx, device.pci_id) || Contains(kIntelWithoutXmx, device.pci_id);
    case Vendor::kCpu:
      break;
  }
  return true;
}

std::optional<ComputeCapability> ParseComputeCapability(std::string_view text) {
  const auto parse = [](std::string_view digits, int& value) {
    const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), value);
    return error == std::errc() && end == digits.data() + digits.size() && value >= 0;
  };
  const size_t dot = text.find('.');
  ComputeCapability capability;
  if (!parse(text.substr(0, dot), capability.major_version)) return std::nullopt;
  if (dot != std::string_view::npos && !parse(text.substr(dot + 1), capability.minor_version)) {
    return std::nullopt;
  }
  return capability;
}

}  // namespace muster
