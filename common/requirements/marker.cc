#include "common/requirements/marker.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "common/requirements/specifier.h"
#include "common/status/macros.h"
#include "common/text/printable.h"
#include "common/text/words.h"

namespace muster::requirements {
namespace {

constexpr int kMaxDepth = 16;

bool IsVersionVariable(std::string_view variable) { return variable.starts_with("python_"); }

// Empty if unknown. Agents run on Linux only.
std::string_view ValueOf(std::string_view variable, const MarkerFacts& facts) {
  const std::string_view full = facts.python_version;
  if (variable == "vendor") return Name(facts.vendor);
  if (variable == "python_full_version") return full;
  if (variable == "python_version") return full.substr(0, full.find('.', full.find('.') + 1));
  if (variable == "platform_system") return "Linux";
  return variable == "os_name" ? "posix" : "linux";
}

}  // namespace

class Marker::Parser {
 public:
  explicit Parser(std::string_view text) : rest_(text) {}

  absl::StatusOr<Marker> Whole() {
    ASSIGN_OR_RETURN(Marker marker, Joined(Kind::kAny, 0));
    if (!Rest().empty()) return Expected("`and` or `or`");
    return marker;
  }

 private:
  std::string_view& Rest() { return rest_ = absl::StripLeadingAsciiWhitespace(rest_); }

  std::string_view NextWord() {
    const std::string_view text = Rest();
    const auto is_part = [](char c) { return absl::ascii_isalnum(c) || c == '_' || c == '.'; };
    return {text.begin(), std::ranges::find_if_not(text, is_part)};
  }

  bool TakeWord(std::string_view word) {
    return NextWord() == word && absl::ConsumePrefix(&rest_, word);
  }

  bool AtQuote() { return Rest().find_first_of("'\"") == 0; }

  absl::Status Expected(std::string_view what) {
    return absl::InvalidArgumentError(absl::StrCat("the condition needs ", what, " at ",
                                                   Rest().empty() ? "its end" : Quoted(rest_),
                                                   "; write one like vendor == 'amd'"));
  }

  // `and` binds more tightly than `or`.
  absl::StatusOr<Marker> Joined(Kind kind, int depth) {
    Marker joined;
    joined.kind_ = kind;
    do {
      ASSIGN_OR_RETURN(Marker part, kind == Kind::kAny ? Joined(Kind::kAll, depth) : Term(depth));
      joined.parts_.push_back(std::move(part));
    } while (TakeWord(kind == Kind::kAny ? "or" : "and"));
    return joined;
  }

  absl::StatusOr<Marker> Term(int depth) {
    if (!absl::ConsumePrefix(&Rest(), "(")) return Comparison();
    if (depth == kMaxDepth) {
      return absl::InvalidArgumentError(
          absl::StrCat("the condition nests more than the limit of ", kMaxDepth, " parentheses"));
    }
    ASSIGN_OR_RETURN(Marker inner, Joined(Kind::kAny, depth + 1));
    if (!absl::ConsumePrefix(&Rest(), ")")) return Expected("a closing parenthesis");
    return inner;
  }

  absl::StatusOr<Marker> Comparison() {
    Marker marker;
    marker.kind_ = Kind::kComparison;
    marker.literal_first_ = AtQuote();
    RETURN_IF_ERROR(marker.literal_first_ ? Literal(marker) : Variable(marker));
    marker.comparison_ = TakeComparison(Rest());
    if (marker.comparison_.empty()) {
      marker.comparison_ = TakeWord("not") ? "not in" : "in";
      if (!TakeWord("in")) return Expected("a comparison");
    }
    RETURN_IF_ERROR(marker.literal_first_ ? Variable(marker) : Literal(marker));
    RETURN_IF_ERROR(Check(marker));
    return marker;
  }

  absl::Status Literal(Marker& marker) {
    if (!AtQuote()) return Expected("a value in quotes");
    const size_t end = rest_.find(rest_.front(), 1);
    if (end == std::string_view::npos) return Expected("a closing quote for the value");
    marker.literal_ = rest_.substr(1, end - 1);
    rest_.remove_prefix(end + 1);
    return absl::OkStatus();
  }

  absl::Status Variable(Marker& marker) {
    const std::vector<std::string_view> known = {
        "vendor",       "python_version",  "python_full_version",
        "sys_platform", "platform_system", "os_name"};
    marker.variable_ = NextWord();
    if (marker.variable_.empty()) return Expected("a variable");
    rest_.remove_prefix(marker.variable_.size());
    if (std::ranges::count(known, marker.variable_) > 0) return absl::OkStatus();
    return absl::InvalidArgumentError(absl::StrCat(
        Quoted(marker.variable_), " is not a known variable; use ", Alternatives(known)));
  }

  // Refuses what would never hold, since that would switch the requirement off unnoticed.
  static absl::Status Check(Marker& marker) {
    if (marker.variable_ == "vendor") absl::AsciiStrToLower(&marker.literal_);
    if (marker.comparison_.ends_with("in")) return absl::OkStatus();
    if (IsVersionVariable(marker.variable_)) {
      return Specifier::Parse((marker.literal_first_ ? ">=" : marker.comparison_) + marker.literal_)
          .status();
    }
    if (marker.comparison_ != "==" && marker.comparison_ != "!=") {
      return absl::InvalidArgumentError(
          absl::StrCat(marker.variable_, " has no order; use ==, !=, `in` or `not in`"));
    }
    if (marker.variable_ != "vendor" || ParseVendor(marker.literal_)) return absl::OkStatus();
    return absl::InvalidArgumentError(
        absl::StrCat("vendor is nvidia, amd, intel or cpu, never ", Quoted(marker.literal_)));
  }

  std::string_view rest_;
};

absl::StatusOr<Marker> Marker::Parse(std::string_view text) { return Parser(text).Whole(); }

std::optional<bool> Marker::Compare(const MarkerFacts& facts) const {
  std::string_view left = ValueOf(variable_, facts);
  std::string_view right = literal_;
  if (left.empty()) return std::nullopt;
  if (literal_first_) std::swap(left, right);
  if (comparison_.ends_with("in")) return absl::StrContains(right, left) == (comparison_ == "in");
  if (!IsVersionVariable(variable_)) return (left == right) == (comparison_ == "==");
  const absl::StatusOr<Specifier> bound = Specifier::Parse(absl::StrCat(comparison_, right));
  return bound.ok() && bound->Allows(left);
}

std::optional<bool> Marker::Holds(const MarkerFacts& facts) const {
  if (kind_ == Kind::kComparison) return Compare(facts);
  const bool decisive = kind_ == Kind::kAny;
  std::optional<bool> result = !decisive;
  for (const Marker& part : parts_) {
    const std::optional<bool> holds = part.Holds(facts);
    if (holds == decisive) return decisive;
    if (!holds.has_value()) result = std::nullopt;
  }
  return result;
}

}  // namespace muster::requirements
