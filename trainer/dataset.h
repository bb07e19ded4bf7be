// Cuts a text into sequences of tokens, one token for each byte.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "common/training/options.h"

namespace muster {

// A run of consecutive sequences.
struct Rows {
  int64_t first = 0;
  int64_t count = 0;
  bool operator==(const Rows&) const = default;
};

// Row-major, `length` tokens to a row. Each target is the token that follows its input.
struct Batch {
  static constexpr int64_t kNoTarget = -100;  // Adds nothing to the loss.

  int64_t length = 0;
  std::vector<int64_t> inputs = {};
  std::vector<int64_t> targets = {};
};

// The end of the text is held out for validation. Not thread-safe.
class TextDataset {
 public:
  TextDataset(std::string text, const TrainerOptions& options);

  // Rows of one endless stream of shuffled epochs, which depends only on the text and the options.
  // No rows give one without targets, so that an idle rank can still join the gradient exchange.
  Batch TrainingBatch(Rows rows);
  int64_t sequences_per_epoch() const { return (training_bytes_ + length_ - 1) / length_; }

  // A fixed, evenly spread selection when the held-out text is long.
  Batch ValidationBatch(Rows rows) const;
  int64_t validation_sequences() const;

  std::string_view training_text() const {
    return std::string_view(text_).substr(0, training_bytes_);
  }
  std::string_view text() const { return text_; }

 private:
  void Shuffle(int64_t epoch);
  int64_t HeldOutSequences() const;
  int64_t TokenAt(int64_t position) const { return static_cast<unsigned char>(text_[position]); }

  std::string text_;
  int64_t length_;
  uint64_t seed_;
  int64_t training_bytes_;
  int64_t shuffled_epoch_ = -1;
  std::vector<int64_t> starts_;  // Where each sequence of `shuffled_epoch_` begins.
};

// Tells texts apart (FNV-1a); no defence against a forger.
uint64_t Fingerprint(std::string_view bytes);

}  // namespace muster
