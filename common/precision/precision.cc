#include "common/precision/precision.h"

#include <algorithm>
#include <cctype>
#include <span>
#include <utility>

namespace muster {
namespace {

constexpr std::string_view kTorchPrefix = "torch.";
constexpr std::pair<std::string_view, Precision> kTorchNames[] = {{"bfloat16", Precision::kBf16},
                                                                  {"float16", Precision::kFp16},
                                                                  {"half", Precision::kFp16},
                                                                  {"float32", Precision::kFp32},
                                                                  {"float", Precision::kFp32}};

bool IsWord(std::string_view given, std::string_view word) {
  return std::ranges::equal(
      given, word, [](unsigned char letter, char lower) { return std::tolower(letter) == lower; });
}

template <typename Enum>
std::optional<Enum> FindByName(std::span<const Enum> values, std::string_view name) {
  for (const Enum value : values) {
    if (IsWord(name, Name(value))) return value;
  }
  return std::nullopt;
}

}  // namespace

std::string_view Name(Precision precision) {
  constexpr std::string_view kNames[] = {"bf16", "fp16", "fp32"};
  return kNames[static_cast<int>(precision)];
}

std::string_view Name(Vendor vendor) {
  constexpr std::string_view kNames[] = {"cpu", "nvidia", "amd", "intel"};
  return kNames[static_cast<int>(vendor)];
}

std::optional<Precision> ParsePrecision(std::string_view name) {
  const bool has_prefix = IsWord(name.substr(0, kTorchPrefix.size()), kTorchPrefix);
  for (const auto& [word, precision] : kTorchNames) {
    if (IsWord(name.substr(has_prefix ? kTorchPrefix.size() : 0), word)) return precision;
  }
  return FindByName<Precision>(kPrecisionsBestFirst, name);
}

std::string_view UsualPrecisionName(std::string_view spelling) {
  const std::optional<Precision> precision = ParsePrecision(spelling);
  return precision ? Name(*precision) : spelling;
}

std::optional<Vendor> ParseVendor(std::string_view name) {
  return FindByName<Vendor>(kVendors, name);
}

}  // namespace muster
