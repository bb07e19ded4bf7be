#include "agent/hardware/probe/verdicts.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/devices/device.h"

namespace muster {
namespace {

// Healthy cards of one model differ by a tenth or so, with their cooling and power limits.
constexpr double kFarSlowerThanTwin = 0.6;
constexpr size_t kMaxOverrideBytes = 256;

const v1::MeasuredPrecision* Find(const v1::Measurement& measurement, Precision precision) {
  const auto found = measurement.precisions().find(Name(precision));
  return found == measurement.precisions().end() ? nullptr : &found->second;
}

bool IsNative(const v1::Device& device, Precision precision) {
  return std::ranges::count(device.precisions(), Name(precision)) > 0;
}

void SetVerdict(Precision precision, bool native, std::string reason, v1::Device& device) {
  std::vector<Precision> kept;
  for (const Precision other : kPrecisionsBestFirst) {
    if (other == precision ? native : IsNative(device, other)) kept.push_back(other);
  }
  device.clear_precisions();
  for (const Precision other : kept) device.add_precisions(Name(other));
  (*device.mutable_precision_reasons())[Name(precision)] = std::move(reason);
}

void Warn(const std::string& warning, v1::Device& device) {
  if (std::ranges::count(device.warnings(), warning) == 0) device.add_warnings(warning);
}

std::string Rate(double gflops) {
  if (gflops >= 1000) return absl::StrFormat("%.1f TFLOPS", gflops / 1000);
  return absl::StrFormat("%.*f GFLOPS", gflops < 10 ? 2 : 0, gflops);
}

std::string Failure(Precision precision, const v1::MeasuredPrecision& measured) {
  return absl::StrCat(measured.gflops() > 0 ? "gave wrong results in " : "failed to multiply in ",
                      Name(precision), " when measured", measured.problem().empty() ? "" : ": ",
                      measured.problem());
}

void Judge16Bit(Precision precision, const v1::MeasuredPrecision& measured, double fp32_gflops,
                v1::Device& device) {
  const bool native = IsNative(device, precision);
  const bool may_gain = device.unidentified() && (IsGpu(device) || precision != Precision::kFp16);
  if (!native && !may_gain) return;
  if (!measured.correct()) {
    SetVerdict(precision, false, Failure(precision, measured), device);
    return;
  }
  if (measured.gflops() <= 0) return;
  const bool failed_once = !measured.problem().empty();
  if (failed_once) Warn(absl::StrCat(Name(precision), " ", measured.problem()), device);

  const std::string speed = absl::StrFormat(
      "ran %s at %.2f times its fp32 speed when measured (%s against %s)", Name(precision),
      measured.gflops() / fp32_gflops, Rate(measured.gflops()), Rate(fp32_gflops));
  if (native) {
    if (measured.highest_speedup() <= kClearlySlower) {
      SetVerdict(precision, false, absl::StrCat(speed, ", slower in every round"), device);
    }
  } else if (measured.lowest_speedup() >= kClearlyFaster && !failed_once) {
    SetVerdict(precision, true, absl::StrCat("is unknown to the rules, but ", speed), device);
  } else {
    SetVerdict(precision, false,
               absl::StrCat("is unknown to the rules, and ", speed, "; it needs right results and ",
                            kClearlyFaster, " times in every round"),
               device);
  }
}

// 0 unless the device gave right results in it.
double SoundRate(const v1::Device& device, Precision precision) {
  const v1::MeasuredPrecision* measured = Find(device.measurement(), precision);
  const bool sound = device.measurement().error().empty() && measured && measured->correct();
  return sound ? measured->gflops() : 0;
}

// MIG slices of one name and size can still differ in their share of the cores.
bool AreTwins(const v1::Device& a, const v1::Device& b) {
  return IsGpu(a) && a.vendor() == b.vendor() && a.model() == b.model() && a.arch() == b.arch() &&
         a.pci_id() == b.pci_id() && a.parent_id().empty() && b.parent_id().empty() &&
         AdvertisedMemory(a.memory_bytes()) == AdvertisedMemory(b.memory_bytes());
}

bool IsFarSlower(const v1::Device& device, const v1::Device& twin) {
  return SoundRate(device, Precision::kFp32) > 0 && SoundRate(twin, Precision::kFp32) > 0 &&
         std::ranges::all_of(kPrecisionsBestFirst, [&](Precision precision) {
           const double reference = SoundRate(twin, precision);
           return reference == 0 || SoundRate(device, precision) < kFarSlowerThanTwin * reference;
         });
}

bool Names(std::string_view name, const v1::Device& device) {
  const auto is = [name](std::string_view word) { return absl::EqualsIgnoreCase(name, word); };
  if (name.empty()) return false;
  if (is("all") || is(device.id()) || is(device.model())) return true;
  if (!IsGpu(device)) return is("cpu");
  return is(absl::StrCat(device.index())) || is(absl::StrCat(device.vendor(), ":", device.index()));
}

}  // namespace

void ApplyMeasurement(const v1::Measurement& measurement, v1::Device& device) {
  *device.mutable_measurement() = measurement;
  const v1::MeasuredPrecision* fp32 = Find(measurement, Precision::kFp32);
  // An fp32 product that never ran says more about the trainer's build than about the device.
  if (!measurement.error().empty() || fp32 == nullptr || fp32->gflops() <= 0) return;
  if (!fp32->correct()) {
    if (device.fault().empty()) device.set_fault(Failure(Precision::kFp32, *fp32));
    return;
  }
  if (!fp32->problem().empty()) Warn(absl::StrCat("fp32 ", fp32->problem()), device);
  for (const Precision precision : {Precision::kBf16, Precision::kFp16}) {
    if (const v1::MeasuredPrecision* measured = Find(measurement, precision)) {
      Judge16Bit(precision, *measured, fp32->gflops(), device);
    }
  }
}

void FlagSlowTwins(v1::Node& node) {
  const auto speed = [](const v1::Device& gpu) { return SoundRate(gpu, Precision::kFp32); };
  for (v1::Device& device : *node.mutable_devices()) {
    // Noise only ever slows a card down, so the fastest shows best what the model can do.
    const v1::Device* fastest = &device;
    for (const v1::Device& other : node.devices()) {
      if (AreTwins(device, other) && speed(other) > speed(*fastest)) fastest = &other;
    }
    if (!IsFarSlower(device, *fastest)) continue;
    Warn(absl::StrFormat("ran at %.0f%% of the speed of its twin, GPU %d (%s against %s in fp32); "
                         "check its cooling and power limit",
                         100 * speed(device) / speed(*fastest), fastest->index(),
                         Rate(speed(device)), Rate(speed(*fastest))),
         device);
  }
}

std::optional<PrecisionOverride> ParseOverride(std::string_view text) {
  // From the right, since ids and models may hold either sign.
  const size_t equals = text.rfind('=');
  const size_t colon = text.rfind(':', equals);
  if (text.size() > kMaxOverrideBytes || equals == text.npos || colon == text.npos) {
    return std::nullopt;
  }
  const std::string_view device = absl::StripAsciiWhitespace(text.substr(0, colon));
  const std::optional<Precision> precision =
      ParsePrecision(absl::StripAsciiWhitespace(text.substr(colon + 1, equals - colon - 1)));
  const std::string_view value = absl::StripAsciiWhitespace(text.substr(equals + 1));
  const bool native = absl::EqualsIgnoreCase(value, "native");
  const bool off = absl::EqualsIgnoreCase(value, "off") && precision != Precision::kFp32;
  if (device.empty() || !precision || (!native && !off)) return std::nullopt;
  return PrecisionOverride{
      .device = std::string(device), .precision = *precision, .native = native};
}

bool ApplyOverride(const PrecisionOverride& rule, v1::Node& node) {
  bool matched = false;
  for (v1::Device& device : *node.mutable_devices()) {
    if (!Names(rule.device, device)) continue;
    matched = true;
    if (rule.precision == Precision::kFp32) continue;
    SetVerdict(rule.precision, rule.native,
               absl::StrCat("has ", Name(rule.precision),
                            rule.native ? " declared native" : " turned off", " by the operator"),
               device);
  }
  return matched;
}

}  // namespace muster
