#include "common/requirements/specifier.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/status/macros.h"
#include "common/text/printable.h"

namespace muster::requirements {
namespace {

bool SharesPrefix(const Version& a, const Version& b, size_t parts) {
  for (size_t i = 0; i < parts; ++i) {
    if (a.Part(i) != b.Part(i)) return false;
  }
  return a.epoch == b.epoch;
}

// "<2" leaves out 2's own pre-releases.
bool IsBelow(const Version& installed, Version bound) {
  if (!bound.pre && !bound.dev) bound.dev = 0;
  return installed < bound;
}

// ">2" leaves out 2's own post-releases and local builds.
bool IsAbove(const Version& installed, const Version& bound) {
  Version base = installed.WithoutLocal();
  if (base.post && !bound.post && !bound.dev) base.post = base.dev = std::nullopt;
  return base > bound;
}

}  // namespace

std::string_view TakeComparison(std::string_view& text) {
  for (const std::string_view comparison : {"===", "==", "!=", "~=", "<=", ">=", "<", ">"}) {
    if (absl::ConsumePrefix(&text, comparison)) return comparison;
  }
  return "";
}

bool Satisfies(std::weak_ordering order, std::string_view comparison) {
  if (std::is_eq(order)) return comparison.ends_with('=') && comparison != "!=";
  return comparison == "!=" || comparison.starts_with(std::is_lt(order) ? '<' : '>');
}

absl::StatusOr<Specifier::Clause> Specifier::ParseClause(std::string_view text) {
  const auto error = [text](std::string_view problem) {
    return absl::InvalidArgumentError(absl::StrCat(Quoted(text), " ", problem));
  };
  Clause clause = {.comparison = TakeComparison(text)};
  if (clause.comparison.empty()) {
    return error("must start with one of >=, >, <=, <, ==, != and ~=, as in >=2.4");
  }
  text = absl::StripAsciiWhitespace(text);
  clause.operand = text;
  if (clause.comparison == "===") {
    if (!text.empty() && std::ranges::all_of(text, absl::ascii_isgraph)) return clause;
    return error("needs one version after ===");
  }
  clause.is_prefix = absl::ConsumeSuffix(&text, ".*");
  const std::optional<Version> version = Version::Parse(text);
  if (!version || absl::ascii_isspace(text.back())) {
    return error("needs a version such as 2.4 or 2.4.0rc1, and commas between bounds");
  }
  const bool is_equality = clause.comparison == "==" || clause.comparison == "!=";
  const bool has_suffix = version->pre || version->post || version->dev || !version->local.empty();
  if (clause.is_prefix && (!is_equality || has_suffix)) {
    return error("may end in .* only after == or != and plain numbers, as in ==2.4.*");
  }
  if (!is_equality && !version->local.empty()) {
    return error("may have a part after + only with == or !=; leave that part out");
  }
  if (clause.comparison == "~=" && version->release.size() < 2) {
    return error("needs at least two numbers, as in ~=2.0");
  }
  clause.version = *version;
  return clause;
}

absl::StatusOr<Specifier> Specifier::Parse(std::string_view text) {
  Specifier specifier(absl::StripAsciiWhitespace(text));
  for (const std::string_view part : absl::StrSplit(text, ',', absl::SkipWhitespace())) {
    ASSIGN_OR_RETURN(Clause clause, ParseClause(absl::StripAsciiWhitespace(part)));
    specifier.clauses_.push_back(std::move(clause));
  }
  return specifier;
}

absl::StatusOr<Specifier> Specifier::ParseMinimum(std::string_view text) {
  text = absl::StripAsciiWhitespace(text);
  if (text.empty() || !absl::ascii_isdigit(text.front())) return Parse(text);
  return Parse(absl::StrCat(text.ends_with(".*") ? "==" : ">=", text));
}

bool Specifier::Clause::Allows(const Version& installed) const {
  if (is_prefix) {
    return SharesPrefix(installed, version, version.release.size()) == (comparison == "==");
  }
  if (comparison == "~=") {
    return installed >= version && SharesPrefix(installed, version, version.release.size() - 1);
  }
  if (comparison == "<") return IsBelow(installed, version);
  if (comparison == ">") return IsAbove(installed, version);
  return Satisfies((version.local.empty() ? installed.WithoutLocal() : installed) <=> version,
                   comparison);
}

bool Specifier::Allows(std::string_view installed) const {
  const std::optional<Version> version = Version::Parse(installed);
  return std::ranges::all_of(clauses_, [&](const Clause& clause) {
    if (clause.comparison == "===") return absl::EqualsIgnoreCase(installed, clause.operand);
    return version && clause.Allows(*version);
  });
}

}  // namespace muster::requirements
