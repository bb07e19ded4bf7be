#include "common/requirements/architecture.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/precision/rules.h"
#include "common/requirements/specifier.h"
#include "common/text/printable.h"

namespace muster::requirements {
namespace {

using Number = std::array<int, 3>;  // Major, minor and step.

std::optional<int> SmallNumber(std::string_view digits) {
  int number = 0;
  const bool valid = digits.size() <= 3 && std::ranges::all_of(digits, absl::ascii_isdigit) &&
                     absl::SimpleAtoi(digits, &number);
  return valid ? std::optional(number) : std::nullopt;
}

// "86" or "120", as in the names of kernels.
std::optional<Number> ParsePacked(std::string_view digits) {
  const std::optional<int> packed = SmallNumber(digits);
  if (!packed || *packed < 10) return std::nullopt;
  return Number{*packed / 10, *packed % 10};
}

std::optional<Number> ParseNvidia(std::string_view text) {
  if (absl::ConsumePrefix(&text, "sm_") || absl::ConsumePrefix(&text, "sm")) {
    return ParsePacked(text);
  }
  const std::optional<ComputeCapability> capability = ParseComputeCapability(text);
  // "80" is a slip for 8.0, and "8.0" has one digit after the dot.
  if (!capability || capability->major_version >= 30 || capability->minor_version > 9) {
    return std::nullopt;
  }
  return Number{capability->major_version, capability->minor_version};
}

// The last two digits are hexadecimal. Features, as in "gfx90a:xnack-", are dropped.
std::optional<Number> ParseGfx(std::string_view text) {
  text = text.substr(0, text.find(':'));
  if (!absl::ConsumePrefix(&text, "gfx") || text.size() < 3) return std::nullopt;
  const std::optional<int> major = SmallNumber(text.substr(0, text.size() - 2));
  const std::string_view tail = text.substr(text.size() - 2);
  int low = 0;
  if (!major || !std::ranges::all_of(tail, absl::ascii_isxdigit) ||
      !absl::SimpleHexAtoi(tail, &low)) {
    return std::nullopt;
  }
  return Number{*major, low / 16, low % 16};
}

std::optional<Number> ParseArch(Vendor vendor, std::string_view text) {
  if (vendor == Vendor::kNvidia) return ParseNvidia(text);
  return vendor == Vendor::kAmd ? ParseGfx(text) : std::nullopt;
}

// "8." or "gfx11".
bool IsFamily(Vendor vendor, std::string_view prefix) {
  if (vendor == Vendor::kAmd) return absl::ConsumePrefix(&prefix, "gfx") && SmallNumber(prefix);
  return absl::ConsumeSuffix(&prefix, ".") && SmallNumber(prefix);
}

bool IsJetson(const Number& arch) {
  constexpr Number kJetsons[] = {{5, 3}, {6, 2}, {7, 2}, {8, 7}};
  return std::ranges::count(kJetsons, arch) > 0;
}

bool MayRunOnNvidia(std::string_view kernel, const Number& card) {
  const bool is_ptx = absl::ConsumePrefix(&kernel, "compute_");
  if (!is_ptx && !absl::ConsumePrefix(&kernel, "sm_")) return true;
  const bool for_one_chip = absl::ConsumeSuffix(&kernel, "a");
  const bool for_one_family = absl::ConsumeSuffix(&kernel, "f");
  const std::optional<Number> built = ParsePacked(kernel);
  if (!built || *built == card) return true;
  if (for_one_chip || card < *built) return false;
  if (is_ptx && !for_one_family) return true;
  return card[0] == (*built)[0] && !IsJetson(card) && !IsJetson(*built);
}

bool MayRunOnAmd(std::string_view kernel, const Number& card) {
  kernel = kernel.substr(0, kernel.find(':'));
  if (!absl::ConsumeSuffix(&kernel, "-generic")) return ParseGfx(kernel).value_or(card) == card;
  return kernel == absl::StrCat("gfx", card[0]) ||
         kernel.starts_with(absl::StrCat("gfx", card[0], "-"));
}

}  // namespace

absl::StatusOr<ArchBound> ArchBound::Parse(Vendor vendor, std::string_view text) {
  const std::string_view examples =
      vendor == Vendor::kAmd ? "gfx90a, gfx11* or >=gfx90a" : "8.6, 8.* or >=8.0";
  ArchBound bound(absl::StripAsciiWhitespace(text));
  bound.vendor_ = vendor;
  bool has_choice = false;
  bool has_order = false;
  const std::string lower = absl::AsciiStrToLower(text);
  for (std::string_view part : absl::StrSplit(lower, ',')) {
    part = absl::StripAsciiWhitespace(part);
    std::string_view operand = part;
    Term term = {.comparison = TakeComparison(operand)};
    if (term.comparison.empty()) term.comparison = "==";
    operand = absl::StripAsciiWhitespace(operand);
    const bool is_order = term.comparison.find_first_of("<>") == 0;
    const bool is_equality = term.comparison == "==" || term.comparison == "!=";
    if (const auto number = ParseArch(vendor, operand); number && (is_order || is_equality)) {
      term.number = *number;
    } else if (is_equality && absl::ConsumeSuffix(&operand, "*") && IsFamily(vendor, operand)) {
      term.prefix = operand;
    } else {
      return absl::InvalidArgumentError(absl::StrCat(Quoted(part), " is not like ", examples));
    }
    has_choice = has_choice || term.comparison == "==";
    has_order = has_order || is_order;
    bound.terms_.push_back(std::move(term));
  }
  if (has_choice && has_order) {
    return absl::InvalidArgumentError("it mixes bounds with a list; give one or the other");
  }
  return bound;
}

bool ArchBound::Allows(std::string_view arch) const {
  const std::optional<Number> number = ParseArch(vendor_, arch);
  if (!number) return false;
  std::optional<bool> is_listed;
  for (const Term& term : terms_) {
    const bool holds = term.prefix.empty()
                           ? Satisfies(*number <=> term.number, term.comparison)
                           : arch.starts_with(term.prefix) == (term.comparison == "==");
    if (term.comparison == "==") {
      is_listed = holds || is_listed.value_or(false);
    } else if (!holds) {
      return false;
    }
  }
  return is_listed.value_or(true);
}

std::string KernelName(Vendor vendor, std::string_view arch) {
  const std::optional<Number> number = ParseArch(vendor, arch);
  if (!number || vendor != Vendor::kNvidia) return std::string(arch);
  return absl::StrCat("sm_", (*number)[0], (*number)[1]);
}

bool LacksKernels(Vendor vendor, std::string_view arch, const std::vector<std::string>& kernels) {
  const std::optional<Number> card = ParseArch(vendor, arch);
  if (!card || kernels.empty()) return false;
  return std::ranges::none_of(kernels, [&](const std::string& kernel) {
    return vendor == Vendor::kNvidia ? MayRunOnNvidia(kernel, *card) : MayRunOnAmd(kernel, *card);
  });
}

std::string_view CudaVersionOfDriver(std::string_view driver) {
  constexpr std::pair<int, std::string_view> kNewestFirst[] = {
      {590, "13.1"}, {580, "13.0"}, {575, "12.9"}, {570, "12.8"}, {565, "12.7"}, {560, "12.6"},
      {555, "12.5"}, {550, "12.4"}, {545, "12.3"}, {535, "12.2"}, {530, "12.1"}, {525, "12.0"},
      {520, "11.8"}, {515, "11.7"}, {510, "11.6"}, {495, "11.5"}, {470, "11.4"}, {465, "11.3"},
      {460, "11.2"}, {455, "11.1"}, {450, "11.0"}, {440, "10.2"}, {418, "10.1"}, {410, "10.0"}};
  const int branch = SmallNumber(driver.substr(0, driver.find('.'))).value_or(0);
  for (const auto& [first_branch, cuda] : kNewestFirst) {
    if (branch >= first_branch) return cuda;
  }
  return "";
}

}  // namespace muster::requirements
