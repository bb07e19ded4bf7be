#include "common/requirements/requirement.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/status/macros.h"

namespace muster::requirements {
namespace {

bool IsSeparator(char c) { return c == '.' || c == '-' || c == '_'; }
bool IsNamePart(char c) { return absl::ascii_isalnum(c) || IsSeparator(c); }

bool IsName(std::string_view text) {
  return !text.empty() && !IsSeparator(text.front()) && !IsSeparator(text.back()) &&
         std::ranges::all_of(text, IsNamePart);
}

absl::Status SkipExtras(std::string_view& rest) {
  if (!absl::ConsumePrefix(&rest, "[")) return absl::OkStatus();
  const size_t end = rest.find(']');
  bool valid = end != std::string_view::npos;
  for (const auto extra : absl::StrSplit(rest.substr(0, end), ',', absl::SkipWhitespace())) {
    valid = valid && IsName(absl::StripAsciiWhitespace(extra));
  }
  if (!valid) {
    return absl::InvalidArgumentError("extras are names in brackets, as in transformers[torch]");
  }
  rest = absl::StripLeadingAsciiWhitespace(rest.substr(end + 1));
  return absl::OkStatus();
}

}  // namespace

std::string NormalizedName(std::string_view package) {
  std::string name;
  for (const char c : package) {
    if (!IsSeparator(c)) {
      name += absl::ascii_tolower(c);
    } else if (!name.ends_with('-')) {
      name += '-';
    }
  }
  return name;
}

absl::StatusOr<Requirement> Requirement::Parse(std::string_view text) {
  Requirement requirement(absl::StripAsciiWhitespace(text));
  const size_t semicolon = text.find(';');
  std::string_view rest = absl::StripAsciiWhitespace(text.substr(0, semicolon));
  const std::string_view name(rest.begin(), std::ranges::find_if_not(rest, IsNamePart));
  if (!IsName(name)) {
    return absl::InvalidArgumentError("it must start with a package's name, as in torch>=2.4");
  }
  if (rest.find_first_of("@/") != std::string_view::npos || rest.ends_with(".txt")) {
    return absl::InvalidArgumentError(
        "Muster checks what is installed and installs nothing; name a package, not a URL or file");
  }
  requirement.name_ = NormalizedName(name);
  rest = absl::StripLeadingAsciiWhitespace(rest.substr(name.size()));
  RETURN_IF_ERROR(SkipExtras(rest));
  if (rest.starts_with('(') && rest.ends_with(')')) rest = rest.substr(1, rest.size() - 2);
  ASSIGN_OR_RETURN(requirement.versions_, Specifier::Parse(rest));
  if (semicolon != std::string_view::npos) {
    ASSIGN_OR_RETURN(requirement.marker_, Marker::Parse(text.substr(semicolon + 1)));
  }
  return requirement;
}

}  // namespace muster::requirements
