#include "trainer/data/chat/lexer.h"

#include <algorithm>
#include <charconv>

#include "absl/strings/ascii.h"
#include "common/text/decode.h"
#include "common/text/printable.h"
#include "common/training/input_error.h"
#include "trainer/data/tokenizer/unicode.h"

namespace muster::jinja {
namespace {

constexpr size_t kNowhere = std::string_view::npos;

bool IsNamePart(char c) { return absl::ascii_isalnum(c) || c == '_'; }

class Lexer {
 public:
  explicit Lexer(std::string_view source) : source_(source), rest_(source) {}

  std::vector<Lexeme> Run() {
    while (ReadText()) {
      const std::string bracket(Take(2));
      if (rest_.starts_with('-') || rest_.starts_with('+')) Take(1);
      if (bracket == "{#") {
        SkipComment();
      } else {
        Add(Lexeme::Kind::kSymbol, bracket);
        ReadTag(bracket == "{{" ? "}}" : "%}");
      }
    }
    Add(Lexeme::Kind::kEnd, "");
    return std::move(lexemes_);
  }

 private:
  std::string_view Take(size_t length) {
    const std::string_view taken = rest_.substr(0, length);
    rest_.remove_prefix(taken.size());
    line_ += std::ranges::count(taken, '\n');
    return taken;
  }

  template <typename Test>
  std::string_view TakeWhile(Test test) {
    return Take(std::ranges::find_if_not(rest_, test) - rest_.begin());
  }

  void SkipSpace() { Take(rest_.size() - WithoutLeadingSpace(rest_).size()); }
  void Add(Lexeme::Kind kind, std::string_view text) {
    lexemes_.push_back({kind, std::string(text), line_});
  }

  // True if a tag follows.
  bool ReadText() {
    const bool starts_line = rest_.data() == source_.data() || *(rest_.data() - 1) == '\n';
    size_t tag = rest_.find('{');
    while (tag != kNowhere && rest_.substr(tag + 1, 1).find_first_of("{%#") == kNowhere) {
      tag = rest_.find('{', tag + 1);
    }
    std::string_view text = Take(tag);
    const std::string_view sign = rest_.size() > 2 ? rest_.substr(2, 1) : "";
    if (sign == "-") {
      text = WithoutTrailingSpace(text);
    } else if (tag != kNowhere && sign != "+" && !rest_.starts_with("{{")) {
      const size_t line = text.rfind('\n') + 1;  // A statement's indentation is dropped.
      if ((line > 0 || starts_line) && WithoutLeadingSpace(text.substr(line)).empty()) {
        text = text.substr(0, line);
      }
    }
    if (!text.empty()) Add(Lexeme::Kind::kText, text);
    return tag != kNowhere;
  }

  void AfterTag(char sign, bool is_statement) {
    if (sign == '-') SkipSpace();
    if (sign != '+' && is_statement && rest_.starts_with('\n')) Take(1);
  }

  void SkipComment() {
    const size_t end = rest_.find("#}");
    if (end == kNowhere) FailAt(line_, "a comment is never closed");
    const std::string_view comment = Take(end + 2);
    AfterTag(end > 0 ? comment[end - 1] : ' ', true);
  }

  void ReadTag(std::string_view closer) {
    int open_braces = 0;
    for (SkipSpace(); !rest_.empty(); SkipSpace()) {
      const char c = rest_[0];
      const size_t sign = c == '-' || c == '+' ? 1 : 0;
      if (open_braces == 0 && rest_.substr(sign).starts_with(closer)) {
        Add(Lexeme::Kind::kSymbol, closer);
        Take(sign + 2);
        return AfterTag(c, closer == "%}");
      }
      open_braces += c == '{' ? 1 : c == '}' ? -1 : 0;
      if (absl::ascii_isdigit(c)) {
        std::string number(TakeWhile(absl::ascii_isdigit));
        if (rest_.size() > 1 && rest_[0] == '.' && absl::ascii_isdigit(rest_[1])) {
          number += Take(1);
          number += TakeWhile(absl::ascii_isdigit);
        }
        Add(Lexeme::Kind::kNumber, number);
      } else if (IsNamePart(c)) {
        Add(Lexeme::Kind::kName, TakeWhile(IsNamePart));
      } else if (c == '\'' || c == '"') {
        ReadString();
      } else {
        const std::string_view two = rest_.substr(0, 2);
        const bool is_pair =
            two == "==" || two == "!=" || two == "<=" || two == ">=" || two == "//" || two == "**";
        Add(Lexeme::Kind::kSymbol, Take(is_pair ? 2 : FirstCharacter(rest_).size()));
      }
    }
    FailAt(line_, "a tag is never closed");
  }

  void ReadString() {
    const std::string_view quote = Take(1);
    std::string text;
    while (!rest_.starts_with(quote)) {
      if (rest_.size() < 2) FailAt(line_, "a string is never closed");
      const char c = Take(1)[0];
      text += c == '\\' ? ReadEscape() : std::string(1, c);
    }
    Take(1);
    Add(Lexeme::Kind::kString, text);
  }

  std::string ReadEscape() {
    const char c = Take(1)[0];
    if (c == '\n') return "";
    if (const size_t at = std::string_view("abfnrtv\\'\"").find(c); at != kNowhere) {
      return {"\a\b\f\n\r\t\v\\'\""[at]};
    }
    if (absl::ascii_isdigit(c) || c == 'N')
      FailAt(line_, std::string("the escape \\") + c + " is not supported");
    if (c != 'x' && c != 'u' && c != 'U') return {'\\', c};
    const std::string_view digits = Take(c == 'x' ? 2 : c == 'u' ? 4 : 8);
    uint32_t code = 0;
    const char* end = std::from_chars(digits.data(), digits.data() + digits.size(), code, 16).ptr;
    if (end != digits.data() + digits.size() || code > 0x10FFFF ||
        (code >= 0xD800 && code < 0xE000)) {
      FailAt(line_, "the escape with " + Quoted(digits) + " is no character");
    }
    return CharacterOf(code);
  }

  std::string_view source_;
  std::string_view rest_;
  int line_ = 1;
  std::vector<Lexeme> lexemes_;
};

}  // namespace

std::vector<Lexeme> Lex(std::string_view source) {
  if (!IsUtf8(source)) FailAt(1, "it is not valid UTF-8");
  std::string text = WithLineFeeds(source);
  if (text.ends_with('\n')) text.pop_back();
  return Lexer(text).Run();
}

void FailAt(int line, const std::string& problem) {
  throw InputError("the model's chat template fails at its line " + std::to_string(line) + ": " +
                   problem);
}

}  // namespace muster::jinja
