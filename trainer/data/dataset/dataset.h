// A data file as numbered rows of tokens.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "common/training/options.h"
#include "trainer/data/dataset/layout.h"
#include "trainer/data/dataset/text_encoder.h"

namespace muster {

// A run of consecutive rows.
struct Rows {
  int64_t first = 0;
  int64_t count = 0;
  bool operator==(const Rows&) const = default;
};

// Tokens that attend to each other and to nothing else: an example, or a stretch of a long text.
struct Document {
  int64_t start = 0;  // An index into Batch::inputs. A document never leaves its row.
  int64_t length = 0;
  bool operator==(const Document&) const = default;
};

// `rows` by `length`, row-major. A row is its documents, end to end, and then padding, which has
// input 0, position 0 and no target, and is in no document.
struct Batch {
  static constexpr int64_t kNoTarget = -100;  // Adds nothing to the loss.

  int64_t rows = 0;
  int64_t length = 0;  // That of the longest row: at most `sequence_length`.
  std::vector<int64_t> inputs = {};
  std::vector<int64_t> targets = {};    // The token that follows each input, or kNoTarget.
  std::vector<int64_t> positions = {};  // From 0 in each document.
  std::vector<Document> documents = {};
  int64_t token_count = 0;   // Inputs that are not padding.
  int64_t target_count = 0;  // Every row has at least one.
};

struct DatasetSettings {
  int threads = 1;  // For tokenizing; the result does not depend on it.
  // Gets a line for the user every few seconds while a large file is read.
  std::function<void(std::string_view)> report = {};
};

class TokenStore;

// The rows depend only on the file's text, the encoder and the options. Thread-safe.
class Dataset {
 public:
  // Reads and checks all of `options.data`; `options` are resolved. The tokens of a large file lie
  // on disk, in one copy for all ranks of a node. Throws InputError, with the line of a bad row.
  static std::unique_ptr<Dataset> Open(const TrainerOptions& options, const TextEncoder& encoder,
                                       const DatasetSettings& settings = {});
  // Over a store that PrepareData has filled.
  Dataset(std::shared_ptr<const TokenStore> store, const TrainerOptions& options);

  // Rows of one endless stream of shuffled epochs. No rows give one row of one input without a
  // target, so that an idle rank can still join the all-reduce.
  Batch TrainingBatch(Rows rows) const;
  int64_t rows_per_epoch() const { return layout_.training_rows; }

  // A fixed, evenly spread selection when much is held out. There may be none.
  Batch ValidationBatch(Rows rows) const;
  int64_t validation_rows() const;

  // Those of TrainingBatch(rows). With a step's rows, each rank learns the totals by itself.
  struct Counts {
    int64_t tokens = 0;
    int64_t targets = 0;
  };
  Counts TrainingCounts(Rows rows) const;

  // Of the tokens and which of them count, so it also tells tokenizers and columns apart.
  uint64_t fingerprint() const { return layout_.fingerprint; }

  // What the user should know, such as how many examples were cut short.
  std::vector<std::string> notes() const;

 private:
  bool is_text() const { return layout_.index_offset == 0; }
  std::vector<Word> TextRow(int64_t start, int64_t length, int64_t ring) const;
  std::vector<Word> TableRow(int64_t index) const;

  std::shared_ptr<const TokenStore> store_;
  int64_t layout_offset_;
  Layout layout_;
  int64_t length_;
  uint64_t seed_;
};

struct DataSurvey {
  int64_t rows_per_epoch = 0;
  bool estimated = false;  // Only the start of the file was read.
  std::vector<std::string> notes = {};
};

// Checks and counts as Dataset::Open does, but only about the first `most_bytes` of the file.
DataSurvey SurveyData(const TrainerOptions& options, const TextEncoder& encoder, int64_t most_bytes,
                      int threads);

}  // namespace muster
