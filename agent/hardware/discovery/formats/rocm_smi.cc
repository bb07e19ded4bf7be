// `rocm-smi -a --showmeminfo vram --json`, whose keys change their spelling between versions.
#include <map>
#include <nlohmann/json.hpp>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "agent/hardware/discovery/formats/formats.h"
#include "agent/hardware/discovery/formats/text.h"
#include "agent/hardware/discovery/gpu.h"

namespace muster::discovery {
namespace {

// The first of these keys that has a value.
std::string Get(const nlohmann::json& object, std::initializer_list<std::string_view> keys) {
  if (!object.is_object()) return "";
  for (const std::string_view wanted : keys) {
    for (const auto& [key, value] : object.items()) {
      if (Folded(key) != Folded(wanted)) continue;
      if (value.is_number()) return value.dump();
      if (value.is_string() && value != "N/A" && !IsBlankedOut(value.get<std::string>()))
        return value.get<std::string>();
    }
  }
  return "";
}

void SetReadings(const nlohmann::json& card, v1::Device& device) {
  const auto number = [&](std::initializer_list<std::string_view> keys) {
    return LeadingNumber(Get(card, keys));
  };
  device.set_memory_bytes(static_cast<int64_t>(number({"VRAM Total Memory (B)"}).value_or(0)));
  if (const auto used = number({"VRAM Total Used Memory (B)"})) {
    device.mutable_telemetry()->set_memory_used_bytes(static_cast<int64_t>(*used));
  }
  if (const auto percent = number({"GPU use (%)"}); percent && *percent <= 100) {
    device.mutable_telemetry()->set_utilization_percent(static_cast<int>(*percent));
  }
  const auto celsius =
      number({"Temperature (Sensor edge) (C)", "Temperature (Sensor junction) (C)"});
  if (celsius && *celsius < 1000) {
    device.mutable_telemetry()->set_temperature_celsius(static_cast<int>(*celsius));
  }
  if (const auto watts = number(
          {"Average Graphics Package Power (W)", "Current Socket Graphics Package Power (W)"})) {
    device.mutable_telemetry()->set_power_watts(*watts);
  }
}

v1::Device ReadCard(const nlohmann::json& card) {
  v1::Device device =
      DescribeCapturedAmdGpu(Get(card, {"Device ID", "GPU ID"}), Get(card, {"GFX Version"}),
                             Get(card, {"Card Series", "Device Name"}), Get(card, {"PCI Bus"}));
  SetReadings(card, device);
  return device;
}

}  // namespace

absl::StatusOr<v1::Node> ReadRocmSmiJson(std::string_view text) {
  // Warnings may come before the object.
  const size_t start = text.find('{');
  const size_t key = text.find("\"card");
  const bool has_card =
      key != text.npos && key + 5 < text.size() && absl::ascii_isdigit(text[key + 5]);
  if (!has_card || start > key) return OtherFormat();
  const size_t end = text.rfind('}');
  const std::string_view object = text.substr(start, end == text.npos ? end : end + 1 - start);
  const nlohmann::json json = nlohmann::json::parse(object, nullptr, /*allow_exceptions=*/false);
  if (!json.is_object()) {
    return absl::InvalidArgumentError(
        absl::StrCat("the JSON is cut off or malformed; ", kRocmSmiCaptureFix));
  }
  v1::Node node;
  std::map<int, const nlohmann::json*> cards;
  for (const auto& [name, value] : json.items()) {
    if (name == "system") node.set_driver_version(Label(Get(value, {"Driver version"})));
    if (int number = 0; name.starts_with("card") && absl::SimpleAtoi(name.substr(4), &number)) {
      cards[number] = &value;
    }
  }
  if (cards.empty()) return OtherFormat();
  if (cards.size() > kMaxCapturedDevices) return TooManyDevices();
  for (const auto& [number, card] : cards) {
    AddCapturedAmdDevice(ReadCard(*card), kRocmSmiCaptureFix, node);
  }
  return node;
}

}  // namespace muster::discovery
