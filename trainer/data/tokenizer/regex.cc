#include "trainer/data/tokenizer/regex.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <string>

#include "common/text/printable.h"
#include "common/training/input_error.h"

namespace muster {
namespace {

[[noreturn]] void Refuse(std::string_view pattern, const std::string& reason) {
  throw InputError("tokenizer.json: the pattern " + Quoted(pattern) + " is not supported (" +
                   reason + "): choose another model");
}

std::string ErrorText(int error) {
  PCRE2_UCHAR text[200] = {};
  pcre2_get_error_message(error, text, sizeof text);
  return reinterpret_cast<const char*>(text);
}

// Respells or refuses what both engines accept but read differently.
std::string Translated(std::string_view pattern) {
  std::string result;
  bool in_class = false;
  for (size_t i = 0; i < pattern.size(); ++i) {
    const std::string_view pair = pattern.substr(i, 2);
    if (pair[0] == '\\') {
      if (pair == "\\h" || pair == "\\H") Refuse(pattern, "it has \\h");
      // PCRE2's own \s also takes U+180E.
      result += pair == "\\s" ? "\\p{White_Space}" : pair == "\\S" ? "\\P{White_Space}" : pair;
      ++i;
      continue;
    }
    if (in_class && (pair == "&&" || pair[0] == '[')) Refuse(pattern, "it combines classes");
    if (!in_class && pair == "}+" && i > 0 && pattern[i - 1] >= ',' && pattern[i - 1] <= '9') {
      Refuse(pattern, "it repeats a counted repeat");
    }
    if (pair[0] == '[' || pair[0] == ']') in_class = pair[0] == '[';
    result += pair[0];
  }
  return result;
}

}  // namespace

Regex::Regex(std::string_view pattern, bool is_literal) {
  const std::string text = is_literal ? std::string(pattern) : Translated(pattern);
  const uint32_t options =
      is_literal ? PCRE2_LITERAL : PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C;
  int error = 0;
  size_t offset = 0;
  pcre2_code* code = pcre2_compile(reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(),
                                   options | PCRE2_UTF, &error, &offset, nullptr);
  if (code == nullptr) Refuse(pattern, ErrorText(error));
  code_.reset(code, pcre2_code_free);
  pcre2_jit_compile(code, PCRE2_JIT_COMPLETE);  // Where this fails, matching is only slower.
}

Regex Regex::FromPatternField(const JsonFields& owner) {
  const JsonFields pattern = owner.Object("pattern");
  if (pattern.Has("String")) return Regex(pattern.Text("String"), true);
  return Regex(pattern.Text("Regex"));
}

std::optional<Regex::Match> Regex::Find(std::string_view text, size_t from) const {
  thread_local const std::unique_ptr<pcre2_match_data, void (*)(pcre2_match_data*)> data(
      pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  const auto match = [&](uint32_t options) {
    return pcre2_match(static_cast<const pcre2_code*>(code_.get()),
                       reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), from,
                       options | PCRE2_NOTEMPTY | PCRE2_NO_UTF_CHECK, data.get(), nullptr);
  };
  int result = match(0);
  if (result == PCRE2_ERROR_JIT_STACKLIMIT) result = match(PCRE2_NO_JIT);
  if (result == PCRE2_ERROR_NOMATCH) return std::nullopt;
  if (result < 0) {
    throw InputError("the tokenizer's pattern cannot split " + Quoted(text.substr(from)) + " (" +
                     ErrorText(result) + "): remove that text");
  }
  const size_t* bounds = pcre2_get_ovector_pointer(data.get());
  return Match{bounds[0], bounds[1]};
}

}  // namespace muster
