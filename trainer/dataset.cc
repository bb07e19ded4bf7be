#include "trainer/dataset.h"

#include <algorithm>
#include <random>
#include <utility>

namespace muster {
namespace {

constexpr int64_t kLeastHeldOutBytes = 16;
constexpr int64_t kMostValidationTokens = 16384;

int64_t HeldOutBytes(int64_t text_bytes, double split) {
  if (split == 0) return 0;
  return std::max(kLeastHeldOutBytes, static_cast<int64_t>(text_bytes * split));
}

}  // namespace

TextDataset::TextDataset(std::string text, const TrainerOptions& options)
    : text_(std::move(text)),
      length_(options.sequence_length),
      seed_(options.seed),
      training_bytes_(std::ssize(text_) -
                      HeldOutBytes(std::ssize(text_), options.validation_split)) {}

Batch TextDataset::TrainingBatch(Rows rows) {
  Batch batch = {.length = length_};
  if (rows.count == 0) {
    batch.inputs.assign(length_, 0);
    batch.targets.assign(length_, Batch::kNoTarget);
  }
  for (int64_t row = rows.first; row < rows.first + rows.count; ++row) {
    const int64_t epoch = row / sequences_per_epoch();
    if (epoch != shuffled_epoch_) Shuffle(epoch);
    const int64_t start = starts_[row % sequences_per_epoch()];
    // The text is a ring, so that every sequence is full however short the text.
    for (int64_t position = start; position < start + length_; ++position) {
      batch.inputs.push_back(TokenAt(position % training_bytes_));
      batch.targets.push_back(TokenAt((position + 1) % training_bytes_));
    }
  }
  return batch;
}

void TextDataset::Shuffle(int64_t epoch) {
  // The standard fixes this engine's output, but not std::shuffle's or any distribution's.
  std::seed_seq seeds = {seed_, seed_ >> 32, static_cast<uint64_t>(epoch)};
  std::mt19937_64 random(seeds);
  const int64_t offset = random() % training_bytes_;  // Each epoch cuts the text in new places.
  starts_.resize(sequences_per_epoch());
  for (int64_t i = 0; i < std::ssize(starts_); ++i) {
    starts_[i] = offset + i * length_;
    std::swap(starts_[i], starts_[random() % (i + 1)]);
  }
  shuffled_epoch_ = epoch;
}

int64_t TextDataset::HeldOutSequences() const {
  const int64_t targets = std::max<int64_t>(std::ssize(text_) - training_bytes_ - 1, 0);
  return (targets + length_ - 1) / length_;
}

int64_t TextDataset::validation_sequences() const {
  return std::min(HeldOutSequences(), kMostValidationTokens / length_);
}

Batch TextDataset::ValidationBatch(Rows rows) const {
  Batch batch = {.length = length_};
  for (int64_t row = rows.first; row < rows.first + rows.count; ++row) {
    const int64_t sequence = row * HeldOutSequences() / validation_sequences();
    const int64_t start = training_bytes_ + sequence * length_;
    for (int64_t position = start; position < start + length_; ++position) {
      const bool is_padding = position + 1 >= std::ssize(text_);
      batch.inputs.push_back(is_padding ? 0 : TokenAt(position));
      batch.targets.push_back(is_padding ? Batch::kNoTarget : TokenAt(position + 1));
    }
  }
  return batch;
}

uint64_t Fingerprint(std::string_view bytes) {
  uint64_t hash = 0xCBF29CE484222325;
  for (const unsigned char byte : bytes) hash = (hash ^ byte) * 0x100000001B3;
  return hash;
}

}  // namespace muster
