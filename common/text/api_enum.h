// Enums for what the API spells as strings. Programs compare the enums, and spell a value only
// where it enters a message: `job.set_state(Name(JobState::kFailed))`.
//
// The first value of each enum stands for an empty string, or for a word that this version does not
// know. kApiWords lists the words of the other values, in order.
#pragma once

#include <algorithm>
#include <array>
#include <string_view>

namespace muster {

template <typename Enum>
inline constexpr std::array<std::string_view, 0> kApiWords;

template <typename Enum>
concept ApiEnum = !kApiWords<Enum>.empty();

template <ApiEnum Enum>
constexpr std::string_view Name(Enum value) {
  return value == Enum() ? "" : kApiWords<Enum>[static_cast<size_t>(value) - 1];
}

template <ApiEnum Enum>
constexpr Enum FromName(std::string_view word) {
  const auto found = std::ranges::find(kApiWords<Enum>, word);
  return found == kApiWords<Enum>.end() ? Enum() : Enum(found - kApiWords<Enum>.begin() + 1);
}

}  // namespace muster
