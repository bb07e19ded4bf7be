// Turns text into a model's tokens, and back.
#pragma once

#include <cstdint>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace muster {

using Token = int32_t;

// Thread-safe.
class Tokenizer {
 public:
  enum class Place { kStart, kContinuation };

  // One token for each byte, as `tiny` has.
  static std::unique_ptr<Tokenizer> ForBytes();

  // From tokenizer.json. Throws InputError, which names any part that is not supported.
  static std::unique_ptr<Tokenizer> FromJson(const nlohmann::ordered_json& json);

  virtual ~Tokenizer() = default;

  // Appends the tokens of `text`, which is valid UTF-8, without prefix() and suffix(). Many
  // tokenizers put a space before a text; a continuation of earlier text gets none.
  virtual void Append(std::string_view text, Place place, std::vector<Token>& tokens) const = 0;

  // The bytes that a token stands for, which need not be whole characters. Empty if it is unknown.
  virtual std::string Bytes(Token token) const = 0;

  // The token that is spelled so in tokenizer.json.
  virtual std::optional<Token> Find(std::string_view spelling) const = 0;

  // Among `added_tokens`, as the marks of a chat are.
  virtual bool IsAdded(Token token) const = 0;

  // One more than the largest token.
  virtual int64_t size() const = 0;

  // What the tokenizer puts around every text.
  const std::vector<Token>& prefix() const { return prefix_; }
  const std::vector<Token>& suffix() const { return suffix_; }

  // With prefix() and suffix().
  std::vector<Token> Encode(std::string_view text) const;
  std::string Decode(const std::vector<Token>& tokens) const;

 protected:
  std::vector<Token> prefix_;
  std::vector<Token> suffix_;
};

}  // namespace muster
