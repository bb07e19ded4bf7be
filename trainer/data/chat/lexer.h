// Cuts a template into lexemes, and applies its control of white space.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace muster::jinja {

struct Lexeme {
  // Symbols include the brackets of tags: {{, }}, {% and %}.
  enum class Kind { kText, kName, kNumber, kString, kSymbol, kEnd };
  Kind kind = Kind::kEnd;
  std::string text = {};
  int line = 0;
};

// The last lexeme is kEnd. Throws InputError.
std::vector<Lexeme> Lex(std::string_view source);

[[noreturn]] void FailAt(int line, const std::string& problem);

}  // namespace muster::jinja
