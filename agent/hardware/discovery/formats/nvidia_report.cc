#include "agent/hardware/discovery/formats/nvidia_report.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "agent/hardware/discovery/chips.h"
#include "agent/hardware/discovery/formats/formats.h"
#include "agent/hardware/discovery/formats/text.h"
#include "agent/hardware/discovery/gpu.h"
#include "common/precision/rules.h"
#include "common/status/macros.h"
#include "common/text/printable.h"
#include "common/text/words.h"

namespace muster::discovery {
namespace {

constexpr size_t kUuidBytes = 40;

absl::Status BadValue(const NvidiaCard& card, std::string_view field, std::string_view example) {
  return absl::InvalidArgumentError(absl::StrCat(
      card.origin, ": ", field, " is ", Quoted(card.fields.Get(field)), ", not a value such as ",
      example, "; the capture is cut off or was edited, so make it again"));
}

// 0 if it is not shown, or was blanked out with words.
absl::StatusOr<uint32_t> PciId(const NvidiaCard& card) {
  const std::string text = card.fields.Get("pci.device_id");
  const std::optional<uint32_t> both = ParseHex(text);
  if (both && *both > 0xFFFF && (*both & 0xFFFF) == kNvidiaPciVendor) return *both >> 16;
  if (both.value_or(0) != 0) return BadValue(card, "pci.device_id", "0x20B210DE");
  // The chip's part number, as in "20B2-895-A1", starts with the id too.
  const std::string part = card.fields.Get("gpu_part_number");
  const uint32_t id = part.find('-') == 4 ? ParseHex(part.substr(0, 4)).value_or(0) : 0;
  return NvidiaChip(id) ? id : 0;
}

absl::StatusOr<std::string> StatedCapability(const NvidiaCard& card) {
  // A spreadsheet writes 8.6 as "8,6" in some languages, and 8.0 as "8".
  const std::string text = absl::StrReplaceAll(card.fields.Get("compute_cap"), {{",", "."}});
  if (text.empty()) return "";
  const std::optional<ComputeCapability> cc = ParseComputeCapability(text);
  if (!cc || cc->major_version < 2 || cc->major_version > 99 || cc->minor_version > 9) {
    return BadValue(card, "compute_cap", "8.6");
  }
  return absl::StrCat(cc->major_version, ".", cc->minor_version);
}

// The lowest compute capability of the card's architecture, if all of them run the same precisions.
std::string CapabilityFromArchitecture(const NvidiaFields& fields, std::string& warning) {
  const std::string name = fields.Get("architecture");
  const std::optional<CapabilityRange> range = NvidiaArchitecture(name);
  if (!range) return "";
  // nvgpu is the driver of Jetson boards, and Orin is the one Ampere among them.
  if (range->lowest == "8.0" && fields.Mentions("(nvgpu)")) return "8.7";
  const auto precisions = [](std::string_view arch) {
    return NativePrecisions({Vendor::kNvidia, std::string(arch)});
  };
  if (precisions(range->lowest) != precisions(range->highest)) return "";
  if (range->lowest != range->highest) {
    warning = absl::StrCat("shows only its architecture in the capture, ", Label(name),
                           ": its compute capability is between ", range->lowest, " and ",
                           range->highest, ", and the lowest is assumed");
  }
  return std::string(range->lowest);
}

absl::StatusOr<v1::Device> Identify(const NvidiaCard& card) {
  GpuFacts facts = {.model = card.fields.Get("name"), .pci_address = card.fields.Get("pci.bus_id")};
  ASSIGN_OR_RETURN(facts.pci_id, PciId(card));
  ASSIGN_OR_RETURN(facts.arch, StatedCapability(card));
  std::string warning;
  if (facts.arch.empty() && !NvidiaChip(facts.pci_id)) {
    facts.arch = CapabilityFromArchitecture(card.fields, warning);
  }
  v1::Device device = DescribeGpu(facts);
  if (!warning.empty()) device.add_warnings(warning);
  if (device.arch() == "7.5" && device.pci_id() == 0) {
    device.add_warnings(
        "may be a Turing card without tensor cores (GTX 16, T400 to T2000, MX450, MX550), which "
        "runs only fp32: the capture lacks the PCI id that would tell; add pci.device_id to "
        "--query-gpu");
  }
  if (card.fields.Mentions("(nvgpu)")) device.set_unified_memory(true);
  return device;
}

void SetId(const NvidiaFields& fields, v1::Device& device) {
  const std::string uuid = fields.Get("uuid");
  const auto fits = [](char c) { return absl::ascii_isalnum(c) || c == '-'; };
  if (!uuid.empty() && uuid.size() <= kUuidBytes && std::ranges::all_of(uuid, fits)) {
    device.set_id(uuid);
  }
}

void SetReadings(const NvidiaFields& fields, v1::Device& device) {
  const auto number = [&](std::string_view name) {
    const std::optional<double> value = LeadingNumber(fields.Get(name));
    return value < 1e6 ? value : std::nullopt;
  };
  if (const auto used = ParseNvidiaMemory(fields.Get("memory.used"))) {
    device.mutable_telemetry()->set_memory_used_bytes(*used);
  }
  if (const auto percent = number("utilization.gpu")) {
    device.mutable_telemetry()->set_utilization_percent(static_cast<int>(*percent));
  }
  if (const auto celsius = number("temperature.gpu")) {
    device.mutable_telemetry()->set_temperature_celsius(static_cast<int>(*celsius));
  }
  for (const char* name : {"power.draw.instant", "power.draw.average", "power.draw"}) {
    if (const auto watts = number(name)) device.mutable_telemetry()->set_power_watts(*watts);
  }
}

// Aggregate ECC counts are left out: they cover the card's life, errors since repaired included.
std::string Fault(const NvidiaFields& fields) {
  if (fields.Mentions("GPU is lost")) return "has fallen off the bus; reboot the machine";
  for (const char* kind : {"total", "dram", "device_memory", "sram"}) {
    const std::string count = fields.Get(absl::StrCat("ecc.errors.uncorrected.volatile.", kind));
    if (LeadingNumber(count) > 0) {
      return absl::StrCat("has uncorrectable ECC errors (", Label(count), "); reset the GPU");
    }
  }
  if (Folded(fields.Get("remapped_rows.failure")) == "yes" ||
      LeadingNumber(fields.Get("remapped_rows.failure")) > 0) {
    return "has a failed memory row that could not be remapped; have the card replaced";
  }
  if (fields.Mentions("GPU requires reset") ||
      Folded(fields.Get("reset_status.reset_required")) == "yes") {
    return "needs a reset, its driver says";
  }
  const std::string action = fields.Get("gpu_recovery_action");
  if (!action.empty() && Folded(action) != "none") {
    return absl::StrCat("needs this recovery, its driver says: ", Label(action));
  }
  return "";
}

void SetState(const NvidiaCard& card, v1::Device& device) {
  const auto is = [&](std::string_view name, std::string_view value) {
    return Folded(card.fields.Get(name)) == value;
  };
  device.set_fault(Fault(card.fields));
  if (is("remapped_rows.pending", "yes") || is("retired_pages.pending", "yes")) {
    device.add_warnings("will replace failed memory at its next reset");
  }
  if (is("driver_model.current", "wddm")) {
    device.add_warnings("is driven by Windows, so Muster can use it only inside WSL2");
  }
  if (is("compute_mode", "prohibited")) {
    device.set_unavailable_reason("is set to refuse compute work; run `nvidia-smi -c DEFAULT`");
  }
  if (!is("mig.mode.current", "enabled") || !card.slices.empty()) return;
  if (card.shows_slices) {
    device.set_unavailable_reason("is in MIG mode with no slices; make some, or turn MIG off");
  } else {
    device.add_warnings(
        "is in MIG mode, so jobs get its slices, which this format omits; `nvidia-smi -q -x` shows "
        "them");
  }
}

// The slices take the card's place.
void AddSlices(const NvidiaCard& card, v1::Node& node) {
  const v1::Device whole = *node.devices().rbegin();
  node.mutable_devices()->RemoveLast();
  // Cards whose UUIDs were blanked out alike must still have slices with different parents.
  std::string parent = whole.id();
  if (std::ranges::count(node.devices(), parent, &v1::Device::parent_id) > 0) {
    absl::StrAppend(&parent, "-", whole.index());
  }
  for (size_t i = 0; i < card.slices.size(); ++i) {
    const NvidiaFields& fields = card.slices[i];
    v1::Device slice = whole;
    slice.set_id(absl::StrCat(parent, "-m", i));
    SetId(fields, slice);
    slice.set_parent_id(parent);
    slice.set_index(node.devices_size());
    slice.set_model(Label(absl::StrCat(whole.model(), " MIG ", fields.Get("name"))));
    slice.set_memory_bytes(ParseNvidiaMemory(fields.Get("memory.total")).value_or(0));
    if (slice.has_telemetry()) slice.mutable_telemetry()->clear_memory_used_bytes();
    SetReadings(fields, slice);
    AddDevice(std::move(slice), node);
  }
}

absl::Status AddCard(const NvidiaCard& card, v1::Node& node) {
  if (node.devices_size() + std::max<size_t>(card.slices.size(), 1) > kMaxCapturedDevices) {
    return TooManyDevices();
  }
  ASSIGN_OR_RETURN(v1::Device device, Identify(card));
  if (const std::string total = card.fields.Get("memory.total"); !total.empty()) {
    const std::optional<int64_t> bytes = ParseNvidiaMemory(total);
    if (!bytes) return BadValue(card, "memory.total", "24576 MiB");
    device.set_memory_bytes(*bytes);
  }
  device.set_index(node.devices_size());
  SetId(card.fields, device);
  SetReadings(card.fields, device);
  SetState(card, device);
  if (device.unidentified()) {
    AddProblem(node,
               absl::StrCat(device.model(),
                            " is taken as fp32: the capture shows no compute capability, and no "
                            "PCI id or architecture that settles it"),
               "on that machine, run `nvidia-smi "
               "--query-gpu=name,uuid,compute_cap,pci.device_id,memory.total,driver_version "
               "--format=csv > gpus.csv`; if it refuses compute_cap, leave that out");
  }
  AddDevice(std::move(device), node);
  if (!card.slices.empty()) AddSlices(card, node);
  return absl::OkStatus();
}

// The first of the fields that holds a version; newer drivers put a notice in the older field.
std::string Version(const NvidiaFields& fields, std::initializer_list<const char*> names) {
  for (const char* name : names) {
    const std::string text = absl::StrReplaceAll(fields.Get(name), {{",", "."}});
    if (!text.empty() && absl::ascii_isdigit(text[0])) return Label(text.substr(0, text.find(' ')));
  }
  return "";
}

}  // namespace

void NvidiaFields::Set(std::string_view name, std::string_view value) {
  values_[Folded(name)] = absl::StripAsciiWhitespace(value);
}

std::string NvidiaFields::Get(std::string_view name) const {
  constexpr std::string_view kNoValue[] = {"na",
                                           "nan",
                                           "null",
                                           "unknown",
                                           "unknownerror",
                                           "notsupported",
                                           "notavailable",
                                           "err",
                                           "gpuislost",
                                           "gpurequiresreset",
                                           "insufficientpermissions",
                                           "functionnotfound",
                                           "requestedfunctionalityhasbeendeprecated"};
  const auto found = values_.find(Folded(name));
  if (found == values_.end()) return "";
  const std::string& value = found->second;
  const bool is_remark = IsBlankedOut(value) || (value.starts_with('[') && value.ends_with(']'));
  return is_remark || std::ranges::count(kNoValue, Folded(value)) > 0 ? "" : value;
}

bool NvidiaFields::Mentions(std::string_view words) const {
  return std::ranges::any_of(
      values_, [&](const auto& entry) { return absl::StrContainsIgnoreCase(entry.second, words); });
}

std::optional<int64_t> ParseNvidiaMemory(std::string_view text) {
  const size_t unit_at = std::min(text.find_first_not_of("0123456789.,' "), text.size());
  std::string number(absl::StripAsciiWhitespace(text.substr(0, unit_at)));
  const std::string_view unit = unit_at < text.size() ? text.substr(unit_at) : "MiB";
  // nvidia-smi prints whole MiB, so a mark before three last digits separates thousands.
  const bool is_mib = absl::EqualsIgnoreCase(unit, "MiB");
  if (is_mib && number.size() > 4 && !absl::ascii_isdigit(number[number.size() - 4])) {
    std::erase_if(number, [](char c) { return !absl::ascii_isdigit(c); });
  }
  std::ranges::replace(number, ',', '.');
  // "153 M" is what is left of "153 MiB".
  return absl::EndsWithIgnoreCase(unit, "B") ? ParseBytes(absl::StrCat(number, unit))
                                             : std::nullopt;
}

absl::StatusOr<v1::Node> DescribeNvidiaCards(const std::vector<NvidiaCard>& cards,
                                             std::string_view text) {
  v1::Node node;
  for (const NvidiaCard& card : cards) RETURN_IF_ERROR(AddCard(card, node));
  if (cards.empty()) return node;
  const NvidiaFields& first = cards.front().fields;
  node.set_driver_version(Version(first, {"driver_version", "kmd_version"}));
  node.set_cuda_version(Version(first, {"cuda_version", "cuda_umd_version"}));
  for (const Line& line : NonBlankLines(text)) {
    if (!line.text.starts_with(kUnreachableCard) || node.problems_size() > kMaxCapturedDevices) {
      continue;
    }
    AddProblem(node, "a GPU is lost; nvidia-smi says " + Quoted(line.text),
               "reboot the machine; if it happens again, check the card's power and seating");
  }
  const double attached = LeadingNumber(first.Get("count")).value_or(0);
  if (attached > static_cast<double>(cards.size())) {
    AddProblem(node,
               absl::StrCat("the machine has ", Count(static_cast<int64_t>(attached), "GPU"),
                            ", but the capture describes ", cards.size()),
               absl::StrCat(kNvidiaCaptureFix, ", without -i, and copy all of it"));
  }
  return node;
}

}  // namespace muster::discovery
