#include "common/requirements/requirement.h"

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "common/status/macros.h"
#include "re2/re2.h"

namespace muster::requirements {
namespace {

const LazyRE2 kName = {R"([[:alnum:]](?:[\w.-]*[[:alnum:]])?)"};
const LazyRE2 kFirstWord = {R"(([\w.-]*)[[:space:]]*)"};
const LazyRE2 kExtras = {R"(\[([^\]]*)\][[:space:]]*)"};
const LazyRE2 kSeparators = {"[._-]+"};

absl::Status SkipExtras(std::string_view& rest) {
  std::string_view extras;
  bool valid = !rest.starts_with('[') || RE2::Consume(&rest, *kExtras, &extras);
  for (const auto extra : absl::StrSplit(extras, ',', absl::SkipWhitespace())) {
    valid = valid && RE2::FullMatch(absl::StripAsciiWhitespace(extra), *kName);
  }
  if (valid) return absl::OkStatus();
  return absl::InvalidArgumentError("extras are names in brackets, as in transformers[torch]");
}

}  // namespace

std::string NormalizedName(std::string_view package) {
  std::string name = absl::AsciiStrToLower(package);
  RE2::GlobalReplace(&name, *kSeparators, "-");
  return name;
}

absl::StatusOr<Requirement> Requirement::Parse(std::string_view text) {
  Requirement requirement(absl::StripAsciiWhitespace(text));
  const size_t semicolon = text.find(';');
  std::string_view rest = absl::StripAsciiWhitespace(text.substr(0, semicolon));
  const bool is_file = rest.find_first_of("@/") != std::string_view::npos || rest.ends_with(".txt");
  std::string_view name;
  if (!RE2::Consume(&rest, *kFirstWord, &name) || !RE2::FullMatch(name, *kName)) {
    return absl::InvalidArgumentError("it must start with a package's name, as in torch>=2.4");
  }
  if (is_file) {
    return absl::InvalidArgumentError(
        "Muster checks what is installed and installs nothing; name a package, not a URL or file");
  }
  requirement.name_ = NormalizedName(name);
  RETURN_IF_ERROR(SkipExtras(rest));
  if (rest.starts_with('(') && rest.ends_with(')')) rest = rest.substr(1, rest.size() - 2);
  ASSIGN_OR_RETURN(requirement.versions_, Specifier::Parse(rest));
  if (semicolon != std::string_view::npos) {
    ASSIGN_OR_RETURN(requirement.marker_, Marker::Parse(text.substr(semicolon + 1)));
  }
  return requirement;
}

}  // namespace muster::requirements
