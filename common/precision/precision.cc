#include "common/precision/precision.h"

#include <algorithm>
#include <cctype>
#include <span>

namespace muster {
namespace {

template <typename Enum>
std::optional<Enum> FindByName(std::span<const Enum> values, std::string_view name) {
  const auto same_letter = [](unsigned char given, char lower) {
    return std::tolower(given) == lower;
  };
  for (const Enum value : values) {
    if (std::ranges::equal(name, Name(value), same_letter)) return value;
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
  return FindByName<Precision>(kPrecisionsBestFirst, name);
}

std::optional<Vendor> ParseVendor(std::string_view name) {
  return FindByName<Vendor>(kVendors, name);
}

}  // namespace muster
