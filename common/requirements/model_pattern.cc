#include "common/requirements/model_pattern.h"

#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"

namespace muster::requirements {
namespace {

// With one space before and after each word.
std::string SpacedWords(std::string_view text) {
  std::string words = " ";
  for (const char c :
       absl::StrReplaceAll(absl::AsciiStrToLower(text) + " ", {{"(tm)", " "}, {"(r)", " "}})) {
    if (absl::ascii_isalnum(c) || c == '*') {
      words += c;
    } else if (words.back() != ' ') {
      words += ' ';
    }
  }
  return words;
}

}  // namespace

bool MatchesModel(std::string_view pattern, std::string_view model) {
  const std::string words = SpacedWords(model);
  const std::string wanted = SpacedWords(pattern);
  size_t position = 0;
  for (const std::string_view piece : absl::StrSplit(wanted, '*')) {
    position = words.find(piece, position);
    if (position == std::string::npos) return false;
    position += piece.size();
  }
  return true;
}

}  // namespace muster::requirements
