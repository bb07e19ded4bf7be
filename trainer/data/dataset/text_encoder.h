// A model's way of turning examples into tokens: its tokenizer, special tokens and chat template.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "trainer/data/chat/chat_template.h"
#include "trainer/data/tokenizer/tokenizer.h"

namespace muster {

class ModelSource;
struct ModelConfig;

struct Example {
  std::vector<Token> tokens = {};
  std::vector<bool> is_target = {};  // For each token: the model learns to predict it.
  bool has_empty_prompt = false;
};

// Thread-safe. All text must be valid UTF-8.
class TextEncoder {
 public:
  // For `tiny`: a token is a byte, and a newline ends an example.
  TextEncoder();

  // For checking data while its model is out of reach: bytes, and a template that takes any chat.
  static TextEncoder StandIn();

  // Fetches the tokenizer's files, and no weights. Throws InputError or HubUnreachable.
  TextEncoder(ModelSource& source, const ModelConfig& config);

  const Tokenizer& tokenizer() const { return *tokenizer_; }
  Token end_token() const { return end_token_; }
  uint64_t identity() const { return identity_; }  // Comparable only within one build.

  // Both end with end_token(). A prompt has the tokens that it will have when it is given alone.
  Example EncodeText(std::string_view text) const;
  Example EncodeCompletion(std::string_view prompt, std::string_view completion) const;

  // The targets are the assistant's messages from `first_learnt` on, each with the token that ends
  // it; they are exact only within the first `most_tokens`. Throws InputError.
  Example EncodeChat(nlohmann::ordered_json messages, nlohmann::ordered_json tools,
                     size_t first_learnt, size_t most_tokens) const;

 private:
  void ReadChatTemplate(ModelSource& source, const nlohmann::ordered_json& settings);
  size_t TokensBefore(std::string_view text, size_t end, const std::vector<Token>& tokens) const;
  size_t EndOfTurn(const std::vector<Token>& tokens, size_t end) const;
  Example Finish(std::vector<Token> tokens, size_t first_target) const;

  std::shared_ptr<const Tokenizer> tokenizer_;
  Token end_token_ = '\n';
  uint64_t identity_ = 0;
  std::map<std::string, std::string> special_tokens_;  // By their names in a chat template.
  std::optional<ChatTemplate> chat_template_;
  std::string why_no_chat_;  // A faulty template matters only to data with chats.
};

}  // namespace muster
