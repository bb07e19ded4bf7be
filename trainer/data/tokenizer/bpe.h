// The `model` of tokenizer.json: a vocabulary, and the merges of byte-pair encoding.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "common/training/fields.h"
#include "trainer/data/tokenizer/tokenizer.h"

namespace muster {

inline constexpr int64_t kMostTokens = 1 << 21;

// Thread-safe.
class Bpe {
 public:
  Bpe(const JsonFields& model, bool is_byte_level);  // Throws InputError.

  void Append(std::string_view word, std::vector<Token>& tokens) const;
  std::string Bytes(Token token) const;
  std::optional<Token> Find(std::string_view spelling) const;
  int64_t size() const { return std::ssize(spellings_); }

 private:
  static constexpr Token kNone = -1;

  struct Merge {
    Token left = kNone;
    Token right = kNone;
    int32_t rank = 0;
    Token result = kNone;
  };

  void ReadVocabulary(const JsonFields& model);
  void ReadMerges(const JsonFields& model);
  size_t SlotOf(Token left, Token right) const;
  void AppendPiece(std::string_view piece, std::vector<Token>& tokens) const;
  void AppendCharacters(std::string_view piece, std::vector<Token>& tokens) const;
  void MergeFrom(size_t first, std::vector<Token>& tokens) const;

  bool is_byte_level_;
  bool ignores_merges_;  // A word that is in the vocabulary is taken whole.
  bool fuses_unknown_;
  bool has_byte_fallback_;
  bool merges_stop_at_spaces_ = true;
  std::optional<Token> unknown_;
  std::vector<std::string> spellings_;
  absl::flat_hash_map<std::string, Token> tokens_;
  std::array<Token, 256> byte_tokens_{};
  std::vector<Merge> merges_;  // A hash table with open addressing, of a power-of-two size.

  // Set once merging a token's own spelling has led to that token: most words then need no merging.
  mutable std::vector<std::atomic<bool>> merges_whole_;
};

}  // namespace muster
