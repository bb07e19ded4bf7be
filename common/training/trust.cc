#include "common/training/trust.h"

#include <fnmatch.h>

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "common/text/printable.h"
#include "common/training/input_error.h"

namespace muster {
namespace {

bool IsFolder(std::string_view name) { return name.starts_with('/') || name.starts_with('.'); }

bool Matches(const std::string& pattern, std::string_view source) {
  if (pattern == "*") return true;
  if (IsFolder(pattern) != IsFolder(source)) return false;
  std::string glob;
  for (const char c : IsFolder(source) ? pattern : absl::AsciiStrToLower(pattern)) {
    if (c != '*') glob += '\\';
    glob += c;
  }
  const std::string name = IsFolder(source) ? std::string(source) : absl::AsciiStrToLower(source);
  return (name + "/").find("/../") == std::string::npos &&
         fnmatch(glob.c_str(), name.c_str(), 0) == 0;
}

}  // namespace

bool IsTrustedModel(std::span<const std::string> patterns, std::string_view source) {
  return patterns.empty() || std::ranges::any_of(patterns, [&](const std::string& pattern) {
           return Matches(pattern, source);
         });
}

void RequireTrustedModel(std::span<const std::string> patterns, std::string_view source) {
  if (IsTrustedModel(patterns, source)) return;
  throw InputError("the model " + Quoted(source) + " is not among this cluster's trusted models (" +
                   absl::StrJoin(patterns, ", ") +
                   "): choose one of those, or ask the operator to add it");
}

}  // namespace muster
