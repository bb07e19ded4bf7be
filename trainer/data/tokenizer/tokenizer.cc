#include "trainer/data/tokenizer/tokenizer.h"

#include <algorithm>
#include <map>

#include "common/training/fields.h"
#include "trainer/data/tokenizer/added_tokens.h"
#include "trainer/data/tokenizer/bpe.h"
#include "trainer/data/tokenizer/normalizer.h"
#include "trainer/data/tokenizer/pre_tokenizer.h"

namespace muster {
namespace {

class ByteTokenizer final : public Tokenizer {
 public:
  void Append(std::string_view text, Place, std::vector<Token>& tokens) const override {
    for (const unsigned char byte : text) tokens.push_back(byte);
  }
  std::string Bytes(Token token) const override {
    return token >= 0 && token < size() ? std::string(1, static_cast<char>(token)) : "";
  }
  std::optional<Token> Find(std::string_view spelling) const override {
    if (spelling.size() != 1) return std::nullopt;
    return static_cast<unsigned char>(spelling[0]);
  }
  bool IsAdded(Token) const override { return false; }
  int64_t size() const override { return 256; }
};

class FileTokenizer final : public Tokenizer {
 public:
  explicit FileTokenizer(const JsonFields& file)
      : normalizer_(file),
        pre_tokenizer_(file),
        bpe_(file.Object("model"), pre_tokenizer_.is_byte_level()) {
    for (const Json& token : file.List("added_tokens")) {
      AddToken(file.Element("added_tokens", token));
    }
    if (file.Has("post_processor")) AddPostProcessor(file.Object("post_processor"));
  }

  void Append(std::string_view text, Place place, std::vector<Token>& tokens) const override {
    using Position = PreTokenizer::Position;
    const Position first = place == Place::kStart ? Position::kFirst : Position::kContinuation;
    const PreTokenizer::WordSink sink = [&](std::string_view word) { bpe_.Append(word, tokens); };
    raw_tokens_.Split(text, tokens, [&](std::string_view raw) {
      const Position position = raw.data() == text.data() ? first : Position::kLater;
      const std::string normal = normalizer_.Apply(raw, position == Position::kContinuation);
      normalized_tokens_.Split(normal, tokens, [&](std::string_view piece) {
        pre_tokenizer_.Split(piece, piece.data() == normal.data() ? position : Position::kLater,
                             sink);
      });
    });
  }

  std::string Bytes(Token token) const override {
    return IsAdded(token) ? added_.at(token) : bpe_.Bytes(token);
  }

  std::optional<Token> Find(std::string_view spelling) const override {
    for (const auto& [token, content] : added_) {
      if (content == spelling) return token;
    }
    return bpe_.Find(spelling);
  }

  bool IsAdded(Token token) const override { return added_.contains(token); }

  int64_t size() const override {
    return std::max<int64_t>(bpe_.size(), added_.empty() ? 0 : added_.rbegin()->first + 1);
  }

 private:
  void AddToken(const JsonFields& fields) {
    if (fields.Flag("single_word", false)) fields.Refuse("single_word", "choose another model");
    const std::string content = fields.Text("content");
    const AddedTokens::Entry entry = {static_cast<Token>(fields.Integer("id", 0, kMostTokens - 1)),
                                      fields.Flag("lstrip", false), fields.Flag("rstrip", false)};
    added_[entry.token] = content;
    if (fields.Flag("normalized", !fields.Flag("special", false))) {
      normalized_tokens_.Add(normalizer_.Apply(content, false), entry);
    } else {
      raw_tokens_.Add(content, entry);
    }
  }

  void AddPostProcessor(const JsonFields& fields) {
    const std::string type = fields.Text("type");
    if (type == "Sequence") {
      for (const Json& part : fields.List("processors")) {
        AddPostProcessor(fields.Element("processors", part));
      }
    } else if (type == "TemplateProcessing") {
      AddTemplate(fields);
    } else if (type != "ByteLevel") {  // That one changes only offsets.
      fields.Refuse("type", "choose a model with TemplateProcessing, ByteLevel or none");
    }
  }

  void AddTemplate(const JsonFields& fields) {
    std::vector<Token> before;
    int texts = 0;
    for (const Json& part : fields.List("single")) {
      if (!FieldOf(part, "Sequence").is_null()) {
        ++texts;
        continue;
      }
      const std::string name = fields.Element("single", part).Object("SpecialToken").Text("id");
      const JsonFields special = fields.Object("special_tokens").Object(name);
      for (const Json& id : special.List("ids")) {
        if (!id.is_number_integer() || id < 0 || id >= size()) {
          special.Fail("ids", "must be ids of the vocabulary");
        }
        (texts == 0 ? before : suffix_).push_back(id.get<Token>());
      }
    }
    if (texts != 1) fields.Fail("single", "must hold the text exactly once");
    prefix_.insert(prefix_.begin(), before.begin(), before.end());
  }

  Normalizer normalizer_;
  PreTokenizer pre_tokenizer_;
  Bpe bpe_;
  AddedTokens raw_tokens_;
  AddedTokens normalized_tokens_;
  std::map<Token, std::string> added_;
};

}  // namespace

std::unique_ptr<Tokenizer> Tokenizer::ForBytes() { return std::make_unique<ByteTokenizer>(); }

std::unique_ptr<Tokenizer> Tokenizer::FromJson(const Json& json) {
  const JsonFields file(json, "tokenizer.json");
  // The dataset does its own truncation and padding, and the decoder has no say in the ids.
  file.AllowOnly({"version", "truncation", "padding", "added_tokens", "normalizer", "pre_tokenizer",
                  "post_processor", "decoder", "model"});
  return std::make_unique<FileTokenizer>(file);
}

std::vector<Token> Tokenizer::Encode(std::string_view text) const {
  std::vector<Token> tokens = prefix_;
  Append(text, Place::kStart, tokens);
  tokens.insert(tokens.end(), suffix_.begin(), suffix_.end());
  return tokens;
}

std::string Tokenizer::Decode(const std::vector<Token>& tokens) const {
  std::string text;
  for (const Token token : tokens) text += Bytes(token);
  return text;
}

}  // namespace muster
