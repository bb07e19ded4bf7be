// How a prepared dataset lies in its TokenStore: the body, the notes, and a Layout at the very end.
//
// The body of a plain text is its tokens. That of a table is its rows, each a count and that many
// words, and then the offsets of the training rows and of the validation rows. A word is a token
// with the flags below. A document of n words takes n - 1 positions, since its last is no input.
#pragma once

#include <cstdint>

namespace muster {

using Word = uint32_t;
inline constexpr Word kStartsDocument = Word{1} << 31;
inline constexpr Word kIsTarget = Word{1} << 30;
inline constexpr Word kTokenBits = kIsTarget - 1;

struct Layout {
  int64_t training_rows = 0;
  int64_t validation_rows = 0;
  int64_t training_tokens = 0;
  int64_t validation_tokens = 0;
  int64_t index_offset = 0;  // 0 for a plain text.
  int64_t notes_offset = 0;  // Each note ends with a newline.
  uint64_t fingerprint = 0;
};

}  // namespace muster
