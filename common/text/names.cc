#include "common/text/names.h"

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"

namespace muster {

bool IsValidName(std::string_view name) { return !name.empty() && ToValidName(name, "") == name; }

bool IsValidKey(std::string_view key) {
  return IsValidName(absl::StrReplaceAll(key, {{"/", "-"}}));
}

std::string ToValidName(std::string_view text, std::string_view fallback) {
  std::string name;
  for (const char c : text.substr(0, 128)) {
    if (absl::ascii_isalnum(static_cast<unsigned char>(c))) {
      name += c;
    } else if (!name.empty()) {
      name += (c == '.' || c == '_') ? c : '-';
    }
  }
  return name.empty() ? std::string(fallback) : name;
}

}  // namespace muster
