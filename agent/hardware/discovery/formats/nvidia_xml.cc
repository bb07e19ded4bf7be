// `nvidia-smi -q -x`, in schemas 8 to 13.
#include <algorithm>
#include <pugixml.hpp>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "agent/hardware/discovery/formats/formats.h"
#include "agent/hardware/discovery/formats/nvidia_report.h"
#include "agent/hardware/discovery/formats/text.h"

namespace muster::discovery {
namespace {

struct Element {
  const char* field;
  const char* path;
};

constexpr Element kOfTheMachine[] = {
    {"driver_version", "driver_version"}, {"kmd_version", "kmd_version"},
    {"cuda_version", "cuda_version"},     {"cuda_umd_version", "cuda_umd_version"},
    {"count", "attached_gpus"},
};

// Paths are whole, because a card's slices have elements of the same names.
constexpr Element kOfACard[] = {
    {"name", "product_name"},
    {"uuid", "uuid"},
    {"architecture", "product_architecture"},
    {"gpu_part_number", "gpu_part_number"},
    {"pci.device_id", "pci/pci_device_id"},
    {"memory.total", "fb_memory_usage/total"},
    {"memory.used", "fb_memory_usage/used"},
    {"utilization.gpu", "utilization/gpu_util"},
    {"temperature.gpu", "temperature/gpu_temp"},
    {"power.draw", "power_readings/power_draw"},
    {"power.draw", "gpu_power_readings/power_draw"},
    {"power.draw.average", "gpu_power_readings/average_power_draw"},
    {"power.draw.instant", "gpu_power_readings/instant_power_draw"},
    {"compute_mode", "compute_mode"},
    {"driver_model.current", "driver_model/current_dm"},
    {"mig.mode.current", "mig_mode/current_mig"},
    {"gpu_recovery_action", "gpu_recovery_action"},
    {"reset_status.reset_required", "gpu_reset_status/reset_required"},
    {"remapped_rows.failure", "remapped_rows/remapped_row_failure"},
    {"remapped_rows.pending", "remapped_rows/remapped_row_pending"},
    {"retired_pages.pending", "retired_pages/pending_retirement"},
    {"ecc.errors.uncorrected.volatile.total", "ecc_errors/volatile/double_bit/total"},
};

void Copy(pugi::xml_node from, std::span<const Element> elements, NvidiaFields& to) {
  for (const auto& [field, path] : elements) {
    if (const pugi::xml_node node = from.first_element_by_path(path)) {
      to.Set(field, node.child_value());
    }
  }
}

// "<serial><redacted></serial>" is no XML. Spaces take its place, so that offsets still hold.
std::string WithoutPlaceholders(std::string_view text) {
  std::string xml(text);
  for (size_t end = 0; (end = xml.find("></", end + 1)) != std::string::npos;) {
    const size_t start = xml.find_last_of("<>", end - 1);
    if (start == std::string::npos || start == 0 || xml[start] != '<') continue;
    const std::string_view name = text.substr(start + 1, end - start - 1);
    const std::string_view closed =
        text.substr(end + 3, text.find_first_of("<>", end + 3) - end - 3);
    const std::string_view before = text.substr(0, start);
    const bool is_in_leaf = before.ends_with(absl::StrCat("<", closed, ">")) ||
                            before.ends_with(absl::StrCat("<", closed, ">GPU-"));
    if (is_in_leaf && !name.starts_with('/'))
      xml.replace(start, end + 1 - start, end + 1 - start, ' ');
  }
  return xml;
}

NvidiaCard ReadCard(pugi::xml_node gpu) {
  NvidiaCard card = {.shows_slices = true};
  Copy(gpu.parent(), kOfTheMachine, card.fields);
  Copy(gpu, kOfACard, card.fields);
  card.fields.Set("pci.bus_id", gpu.attribute("id").as_string(
                                    gpu.first_element_by_path("pci/pci_bus_id").child_value()));
  // Newer schemas have a count for each kind of memory, under names that keep changing.
  double uncorrectable = 0;
  for (const pugi::xml_node count : gpu.first_element_by_path("ecc_errors/volatile").children()) {
    if (!absl::StrContains(count.name(), "uncorrectable")) continue;
    uncorrectable += LeadingNumber(count.child_value()).value_or(0);
  }
  card.fields.Set("ecc.errors.uncorrected.volatile.dram", absl::StrCat(uncorrectable));
  for (const pugi::xml_node slice : gpu.child("mig_devices").children("mig_device")) {
    Copy(slice, kOfACard, card.slices.emplace_back());
    if (card.slices.size() > kMaxCapturedDevices) break;
  }
  return card;
}

}  // namespace

absl::StatusOr<v1::Node> ReadNvidiaXml(std::string_view text) {
  // A prompt or a warning may come before the document, and under -l another document after it.
  constexpr std::string_view kEnd = "</nvidia_smi_log>";
  const size_t start = text.find("<nvidia_smi_log");
  const bool is_prologue =
      text.starts_with("<?xml") && !absl::StrContains(text, "</") && !absl::StrContains(text, "/>");
  if (start == text.npos && !is_prologue) return OtherFormat();
  const size_t end = text.find(kEnd, start);
  if (end == text.npos) {
    return absl::InvalidArgumentError(absl::StrCat("the XML is cut off: it ends without ", kEnd,
                                                   "; ", kNvidiaCaptureFix, " and copy all of it"));
  }
  const auto line_at = [&](ptrdiff_t offset) {
    return absl::StrCat("line ", std::ranges::count(text.substr(0, start + offset), '\n') + 1);
  };
  const std::string xml = WithoutPlaceholders(text.substr(start, end + kEnd.size() - start));
  pugi::xml_document document;
  const pugi::xml_parse_result result = document.load_buffer(
      xml.data(), xml.size(), pugi::parse_default | pugi::parse_trim_pcdata, pugi::encoding_utf8);
  if (!result) {
    return absl::InvalidArgumentError(absl::StrCat(line_at(result.offset),
                                                   ": the XML is malformed (", result.description(),
                                                   "); ", kNvidiaCaptureFix));
  }
  std::vector<NvidiaCard> cards;
  for (const pugi::xml_node gpu : document.document_element().children("gpu")) {
    if (cards.size() == kMaxCapturedDevices) return TooManyDevices();
    cards.push_back(ReadCard(gpu));
    cards.back().origin = "the GPU at " + line_at(gpu.offset_debug());
  }
  return DescribeNvidiaCards(cards, text);
}

}  // namespace muster::discovery
