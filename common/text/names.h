// The rule for node names and the keys of labels and tags, which appear in paths and tables.
#pragma once

#include <string>
#include <string_view>

namespace muster {

inline constexpr std::string_view kNameRule =
    "1 to 128 letters, digits, dots, dashes and underscores, starting with a letter or digit";

bool IsValidName(std::string_view name);

// Keys may also hold slashes, as Kubernetes labels do.
bool IsValidKey(std::string_view key);

// The closest valid name to `text`, or `fallback` if nothing of it is left.
std::string ToValidName(std::string_view text, std::string_view fallback);

}  // namespace muster
