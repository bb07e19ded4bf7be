// A model's way of turning examples into tokens: its tokenizer, special tokens and chat template.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/tokenizer/tokenizer.h"

namespace muster {

class ChatTemplate;
class ModelSource;
struct ModelConfig;

// Thread-safe.
class TextEncoder {
 public:
  // For `tiny`: a token is a byte, and a newline ends an example.
  TextEncoder();

  // Fetches the tokenizer's files, and no weights. Throws InputError or HubUnreachable.
  TextEncoder(ModelSource& source, const ModelConfig& config);

  const Tokenizer& tokenizer() const { return *tokenizer_; }
  Token end_token() const { return end_token_; }

 private:
  std::shared_ptr<const Tokenizer> tokenizer_;
  Token end_token_ = '\n';
};

}  // namespace muster
