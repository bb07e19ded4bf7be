#include "trainer/data/chat/parser.h"

#include <algorithm>
#include <initializer_list>

#include "common/text/printable.h"
#include "trainer/data/chat/lexer.h"

namespace muster::jinja {
namespace {

using Kind = Node::Kind;
using Words = std::initializer_list<std::string_view>;

class Parser {
 public:
  explicit Parser(std::string_view source) : lexemes_(Lex(source)) {}

  Node Template() { return Block({}); }

 private:
  // Bounds the parser's own recursion.
  class Level {
   public:
    explicit Level(Parser& parser) : depth_(parser.depth_) {
      if (++depth_ > kMostNesting / 4) FailAt(parser.Next().line, "it nests too deeply");
    }
    ~Level() { --depth_; }

   private:
    int& depth_;
  };

  const Lexeme& Next() const { return lexemes_[at_]; }

  bool Sees(std::string_view word, size_t ahead = 0) const {
    const Lexeme& lexeme = lexemes_[std::min(at_ + ahead, lexemes_.size() - 1)];
    return (lexeme.kind == Lexeme::Kind::kName || lexeme.kind == Lexeme::Kind::kSymbol) &&
           lexeme.text == word;
  }

  bool SeesAny(Words words, size_t ahead = 0) const {
    return std::ranges::any_of(words, [&](std::string_view word) { return Sees(word, ahead); });
  }

  bool Accept(std::string_view word) {
    if (!Sees(word)) return false;
    ++at_;
    return true;
  }

  [[noreturn]] void Unexpected() const {
    FailAt(Next().line, Next().kind == Lexeme::Kind::kEnd
                            ? "it ends too soon"
                            : Quoted(Next().text) + " is not supported there");
  }

  void Expect(std::string_view word) {
    if (!Accept(word)) Unexpected();
  }

  std::string Name() {
    if (Next().kind != Lexeme::Kind::kName) Unexpected();
    return lexemes_[at_++].text;
  }

  void Adopt(Node& parent, Node child) const {
    parent.height = std::max(parent.height, child.height + 1);
    if (parent.height > kMostNesting) FailAt(child.line, "it nests too deeply");
    parent.children.push_back(std::move(child));
  }

  template <typename... Children>
  Node Make(Kind kind, std::string name, Children... children) const {
    Node node = {.kind = kind, .line = Next().line, .name = std::move(name)};
    (Adopt(node, std::move(children)), ...);
    return node;
  }

  Node Literal(Value value) const { return {.line = Next().line, .value = std::move(value)}; }

  // Stops before the word of the tag that ends it.
  Node Block(Words ends) {
    const Level level(*this);
    Node block = Make(Kind::kBlock, "");
    while (ends.size() > 0 || Next().kind != Lexeme::Kind::kEnd) {
      if (Next().kind == Lexeme::Kind::kText) {
        Adopt(block, Literal(lexemes_[at_++].text));
      } else if (Accept("{{")) {
        Adopt(block, Expression());
        Expect("}}");
      } else {
        Expect("{%");
        if (SeesAny(ends)) break;
        Adopt(block, Statement());
        Expect("%}");
      }
    }
    return block;
  }

  Node Body(Words ends) {
    Expect("%}");
    return Block(ends);
  }

  Node BodyThrough(std::string_view end) {
    Node body = Body({end});
    Expect(end);
    return body;
  }

  Node Statement() {
    const std::string word = Name();
    if (word == "if") return If();
    if (word == "for") return For();
    if (word == "set") return Set();
    if (word == "macro") return Macro();
    if (word == "break") return Make(Kind::kBreak, "");
    if (word == "continue") return Make(Kind::kContinue, "");
    if (word == "generation") return BodyThrough("endgeneration");
    FailAt(Next().line, "the statement " + Quoted(word) + " is not supported");
  }

  Node If() {
    Node node = Make(Kind::kIf, "");
    do {
      Adopt(node, Expression());
      Adopt(node, Body({"elif", "else", "endif"}));
    } while (Accept("elif"));
    if (Accept("else")) {
      Adopt(node, Literal(true));
      Adopt(node, Body({"endif"}));
    }
    Expect("endif");
    return node;
  }

  Node For() {
    Node variables = Make(Kind::kList, "");
    do {
      Adopt(variables, Make(Kind::kVariable, Name()));
    } while (Accept(","));
    Expect("in");
    Node node = Make(Kind::kFor, "", std::move(variables), Binary(0));
    Adopt(node, Accept("if") ? Expression() : Literal(true));
    Adopt(node, Body({"else", "endfor"}));
    Adopt(node, Accept("else") ? Body({"endfor"}) : Make(Kind::kBlock, ""));
    Expect("endfor");
    return node;
  }

  Node Set() {
    Node target = Make(Kind::kVariable, Name());
    if (Accept(".")) target = Make(Kind::kItem, "", std::move(target), Literal(Name()));
    return Make(Kind::kSet, "", std::move(target),
                Accept("=") ? Expression() : BodyThrough("endset"));
  }

  Node Macro() {
    const std::string name = Name();
    std::vector<Node> parameters;
    Expect("(");
    ListUntil(")", [&] {
      const std::string parameter = Name();
      parameters.push_back(
          Make(Kind::kKeyword, parameter, Accept("=") ? Expression() : Literal({})));
    });
    Node node = Make(Kind::kMacro, name, BodyThrough("endmacro"));
    for (Node& parameter : parameters) Adopt(node, std::move(parameter));
    return node;
  }

  template <typename Read>
  void ListUntil(std::string_view end, Read read) {
    while (!Sees(end)) {
      read();
      if (!Accept(",")) break;
    }
    Expect(end);
  }

  Node Expression() {
    const Level level(*this);
    Node value = Binary(0);
    while (Accept("if")) {
      Node condition = Binary(0);
      value = Make(Kind::kConditional, "", std::move(condition), std::move(value),
                   Accept("else") ? Expression() : Literal({}));
    }
    return value;
  }

  // From the loosest binding to the tightest.
  Node Binary(size_t precedence) {
    static constexpr std::string_view kOperators[][7] = {
        {"or"},     {"and"}, {"==", "!=", "<", "<=", ">", ">=", "in"},
        {"+", "-"}, {"~"},   {"*", "/", "//", "%"}};
    constexpr size_t kComparison = 2;
    if (precedence == std::size(kOperators)) return Filtered(Signed());
    if (precedence == kComparison && Accept("not")) {
      const Level level(*this);
      return Make(Kind::kOperator, "not", Binary(precedence));
    }
    Node left = Binary(precedence + 1);
    for (bool is_first = true;; is_first = false) {
      const bool negated = precedence == kComparison && Sees("in", 1) && Accept("not");
      if (std::ranges::none_of(kOperators[precedence], [&](auto word) { return Sees(word); })) {
        return left;
      }
      if (precedence == kComparison && !is_first) Unexpected();
      const std::string symbol = lexemes_[at_++].text;
      left = Make(Kind::kOperator, symbol, std::move(left), Binary(precedence + 1));
      if (negated) left = Make(Kind::kOperator, "not", std::move(left));
    }
  }

  Node Signed() {
    if (!Accept("-")) return Postfix(Primary());
    return Make(Kind::kOperator, "-", Literal(int64_t{0}), Postfix(Primary()));
  }

  Node Filtered(Node value) {
    while (true) {
      if (Accept("|")) {
        value = WithArguments(Make(Kind::kFilter, Name(), std::move(value)));
      } else if (Accept("is")) {
        const bool negated = Accept("not");
        value = Make(Kind::kTest, Name(), std::move(value));
        const bool has_bare_argument =
            Next().kind != Lexeme::Kind::kSymbol && !SeesAny({"and", "or", "else", "if", "is"});
        if (has_bare_argument) {
          Adopt(value, Postfix(Primary()));
        } else {
          value = WithArguments(std::move(value));
        }
        if (negated) value = Make(Kind::kOperator, "not", std::move(value));
      } else {
        return value;
      }
    }
  }

  Node WithArguments(Node call) {
    if (!Accept("(")) return call;
    ListUntil(")", [&] {
      if (!Sees("=", 1)) return Adopt(call, Expression());
      const std::string name = Name();
      Expect("=");
      Adopt(call, Make(Kind::kKeyword, name, Expression()));
    });
    return call;
  }

  Node Postfix(Node value) {
    while (true) {
      if (Accept("[")) {
        value = Subscript(std::move(value));
      } else if (!Accept(".")) {
        return value;
      } else if (Sees("(", 1)) {
        value = WithArguments(Make(Kind::kMethod, Name(), std::move(value)));
      } else {
        const bool is_index = Next().kind == Lexeme::Kind::kNumber;
        value = Make(Kind::kItem, "", std::move(value), is_index ? Primary() : Literal(Name()));
      }
    }
  }

  Node Subscript(Node owner) {
    const auto bound = [&] { return SeesAny({":", "]"}) ? Literal(Json()) : Expression(); };
    Node node = Make(Kind::kItem, "", std::move(owner), bound());
    if (Accept(":")) {
      node.kind = Kind::kSlice;
      Adopt(node, bound());
      Adopt(node, Accept(":") ? bound() : Literal(Json()));
    }
    Expect("]");
    return node;
  }

  Node Primary() {
    if (Next().kind == Lexeme::Kind::kNumber) {
      return Literal(ParseJson(lexemes_[at_++].text, "a number in the chat template"));
    }
    if (Next().kind == Lexeme::Kind::kString) {
      std::string text;
      while (Next().kind == Lexeme::Kind::kString) text += lexemes_[at_++].text;
      return Literal(text);
    }
    Node node = Make(Kind::kList, "");
    if (Accept("(")) {
      Node first = Expression();
      if (Accept(")")) return first;
      Expect(",");
      Adopt(node, std::move(first));
      ListUntil(")", [&] { Adopt(node, Expression()); });
    } else if (Accept("[")) {
      ListUntil("]", [&] { Adopt(node, Expression()); });
    } else if (Accept("{")) {
      node.kind = Kind::kDictionary;
      ListUntil("}", [&] {
        Adopt(node, Expression());
        Expect(":");
        Adopt(node, Expression());
      });
    } else {
      const std::string name = Name();
      if (name == "true" || name == "True") return Literal(true);
      if (name == "false" || name == "False") return Literal(false);
      if (name == "none" || name == "None") return Literal(Json());
      return Sees("(") ? WithArguments(Make(Kind::kFunction, name)) : Make(Kind::kVariable, name);
    }
    return node;
  }

  std::vector<Lexeme> lexemes_;
  size_t at_ = 0;
  int depth_ = 0;
};

}  // namespace

Node Parse(std::string_view source) { return Parser(source).Template(); }

}  // namespace muster::jinja
