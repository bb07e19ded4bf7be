// `amd-smi static`, as text or with --json.
#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "agent/hardware/discovery/formats/formats.h"
#include "agent/hardware/discovery/formats/text.h"
#include "agent/hardware/discovery/gpu.h"
#include "common/status/macros.h"
#include "common/text/printable.h"
#include "common/text/units.h"

namespace muster::discovery {
namespace {

// By folded section and name: "vram.size". Other sections have a NAME, a VERSION or a SIZE too.
using Card = std::map<std::string, std::string>;

absl::Status Broken(std::string_view why) {
  return absl::InvalidArgumentError(absl::StrCat(why, "; ", kAmdSmiCaptureFix));
}

std::string Get(const Card& card, std::initializer_list<const char*> names) {
  for (const char* name : names) {
    const auto found = card.find(name);
    if (found != card.end() && found->second != "N/A" && !IsBlankedOut(found->second)) {
      return found->second;
    }
  }
  return "";
}

// It goes by the headings and not by their indentation, which pasting may have lost.
std::vector<Card> CardsInText(std::string_view text) {
  std::vector<Card> cards;
  bool is_in_gpu = false;
  std::string section;
  for (const Line& line : NonBlankLines(text)) {
    const size_t colon = line.text.find(':');
    if (colon == line.text.npos) continue;
    const std::string name = Folded(line.text.substr(0, colon));
    const std::string_view value = absl::StripAsciiWhitespace(line.text.substr(colon + 1));
    if (int number = 0; (name == "gpu" || name == "cpu") && absl::SimpleAtoi(value, &number)) {
      is_in_gpu = name == "gpu";
      section.clear();
      if (is_in_gpu && cards.size() <= kMaxCapturedDevices) cards.emplace_back();
    } else if (value.empty() && !absl::StrContains(line.text, '_') && name != "bdf") {
      section = name;  // A field such as ASIC_SERIAL has no value only if it was blanked out.
    } else if (is_in_gpu) {
      cards.back().try_emplace(absl::StrCat(section, ".", name), value);
    }
  }
  return cards;
}

// A quantity is {"value": 64, "unit": "MB"}.
std::string TextOf(const nlohmann::json& value) {
  const auto plain = [](const nlohmann::json& json) {
    return json.is_string() ? json.get<std::string>() : json.is_number() ? json.dump() : "";
  };
  if (!value.is_object() || !value.contains("value") || !value.contains("unit"))
    return plain(value);
  return value["value"] == "N/A" ? "" : plain(value["value"]) + " " + plain(value["unit"]);
}

absl::StatusOr<std::vector<Card>> CardsInJson(std::string_view text) {
  // Warnings may come before it.
  const size_t start = text.find_first_of("[{");
  const size_t end = text.find_last_of("]}");
  const nlohmann::json json =
      nlohmann::json::parse(text.substr(std::min(start, text.size()), end + 1 - start), nullptr,
                            /*allow_exceptions=*/false);
  if (!json.is_structured()) return Broken("the JSON is cut off or malformed");
  // Later versions wrap the list, and early ones print a single GPU without it.
  std::vector<const nlohmann::json*> gpus = {&json};
  if (const auto& list = json.contains("gpu_data") ? json["gpu_data"] : json; list.is_array()) {
    gpus.clear();
    for (const nlohmann::json& gpu : list) gpus.push_back(&gpu);
  }
  std::vector<Card> cards;
  for (const nlohmann::json* gpu : gpus) {
    if (!gpu->contains("gpu") || cards.size() > kMaxCapturedDevices) continue;
    Card& card = cards.emplace_back();
    for (const auto& [section, fields] : gpu->items()) {
      if (!fields.is_object()) continue;
      for (const auto& [name, value] : fields.items()) {
        card[absl::StrCat(Folded(section), ".", Folded(name))] = TextOf(value);
      }
    }
  }
  return cards;
}

absl::StatusOr<int64_t> MemoryOf(const Card& card) {
  const std::string text = Get(card, {"vram.size", "vram.vramsizemb"});
  if (text.empty()) return 0;
  // Its "MB" are MiB.
  const std::optional<double> mib = LeadingNumber(text);
  if (!mib || *mib > 1e9 || !(text.ends_with(" MB") || card.contains("vram.vramsizemb"))) {
    return Broken(
        absl::StrCat("the size of a GPU's VRAM is ", Quoted(text),
                     ", not a value such as 65520 MB: the capture is cut off or was edited"));
  }
  return static_cast<int64_t>(*mib) * kMiB;
}

absl::StatusOr<v1::Device> ReadCard(const Card& card) {
  v1::Device device = DescribeCapturedAmdGpu(
      Get(card, {"asic.deviceid"}), Get(card, {"asic.targetgraphicsversion"}),
      Get(card, {"asic.marketname"}), Get(card, {"bus.bdf"}));
  ASSIGN_OR_RETURN(const int64_t memory, MemoryOf(card));
  device.set_memory_bytes(memory);
  return device;
}

}  // namespace

absl::StatusOr<v1::Node> ReadAmdSmi(std::string_view text) {
  std::vector<Card> cards;
  if (absl::StrContains(text, "\"asic\"") && absl::StrContains(text, "\"gpu\"")) {
    ASSIGN_OR_RETURN(cards, CardsInJson(text));
  } else {
    cards = CardsInText(text);
  }
  const auto has_asic = [](const Card& card) {
    return std::ranges::any_of(card, [](auto& field) { return field.first.starts_with("asic."); });
  };
  if (std::ranges::none_of(cards, has_asic)) return OtherFormat();
  if (cards.size() > kMaxCapturedDevices) return TooManyDevices();
  v1::Node node;
  for (const Card& card : cards) {
    // Every GPU has the same sections.
    if (!has_asic(card) || card.contains("vram.size") < cards.front().contains("vram.size")) {
      return Broken(absl::StrCat("the listing is cut off in GPU ", node.devices_size()));
    }
    ASSIGN_OR_RETURN(v1::Device device, ReadCard(card));
    AddCapturedAmdDevice(std::move(device), kAmdSmiCaptureFix, node);
  }
  node.set_driver_version(Label(Get(cards.front(), {"driver.version", "driver.driverversion"})));
  return node;
}

}  // namespace muster::discovery
