#include "trainer/data/dataset/dataset.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <sstream>

#include "absl/strings/str_split.h"
#include "trainer/data/dataset/prepare.h"
#include "trainer/data/dataset/shuffle.h"

namespace muster {
namespace {

constexpr int64_t kMostBytesInMemory = 16 << 20;  // Of the data file.
constexpr int64_t kMostValidationTokens = 16384;
constexpr double kWholeFile = std::numeric_limits<double>::infinity();

using Row = std::vector<Word>;

Batch Assemble(const std::vector<Row>& rows) {
  Batch batch = {.rows = std::max<int64_t>(std::ssize(rows), 1), .length = 1};
  for (const Row& row : rows) {
    const int64_t documents =
        std::ranges::count_if(row, [](Word word) { return (word & kStartsDocument) != 0; });
    batch.length = std::max(batch.length, std::ssize(row) - documents);
  }
  batch.inputs.resize(batch.rows * batch.length);
  batch.positions.resize(batch.inputs.size());
  batch.targets.resize(batch.inputs.size(), Batch::kNoTarget);
  for (int64_t index = 0; index < std::ssize(rows); ++index) {
    const Row& row = rows[index];
    int64_t at = index * batch.length;
    for (size_t i = 0; i < row.size(); ++i) {
      if ((row[i] & kStartsDocument) != 0) {
        batch.documents.push_back({.start = at});
        continue;
      }
      batch.inputs[at] = row[i - 1] & kTokenBits;
      batch.positions[at] = batch.documents.back().length++;
      if ((row[i] & kIsTarget) != 0) {
        batch.targets[at] = row[i] & kTokenBits;
        ++batch.target_count;
      }
      ++batch.token_count;
      ++at;
    }
  }
  if (rows.empty()) batch.documents = {{.start = 0, .length = 1}};
  return batch;
}

// Covers all that the prepared data depends on, this program included.
uint64_t StoreKey(const TextFile& file, const TrainerOptions& options, const TextEncoder& encoder) {
  struct stat program{};
  stat("/proc/self/exe", &program);
  std::ostringstream text;
  for (const struct stat& status : {file.status(), program}) {
    text << status.st_dev << ' ' << status.st_ino << ' ' << status.st_size << ' '
         << status.st_mtim.tv_sec << ' ' << status.st_mtim.tv_nsec << ' ';
  }
  for (const std::string* name : {&options.data, &options.text_column, &options.prompt_column,
                                  &options.completion_column, &options.messages_column}) {
    text << *name << '\n';
  }
  text << Name(options.data_format) << options.packing << ' ' << options.sequence_length << ' '
       << options.seed << ' ' << std::hexfloat << options.validation_split;
  return Mix(encoder.identity(), std::hash<std::string>()(text.str()));
}

}  // namespace

std::unique_ptr<Dataset> Dataset::Open(const TrainerOptions& options, const TextEncoder& encoder,
                                       const DatasetSettings& settings) {
  TextFile file(options.data);
  const auto fill = [&](TokenStore& store) {
    PrepareData(file, options, encoder, settings, kWholeFile, store);
  };
  auto store = std::make_unique<TokenStore>();
  if (file.status().st_size <= kMostBytesInMemory) {
    fill(*store);
  } else {
    store = TokenStore::Shared(StoreKey(file, options, encoder), fill);
  }
  return std::make_unique<Dataset>(std::move(store), options);
}

Dataset::Dataset(std::shared_ptr<const TokenStore> store, const TrainerOptions& options)
    : store_(std::move(store)),
      layout_offset_(store_->size() - static_cast<int64_t>(sizeof(Layout))),
      layout_(store_->Read<Layout>(layout_offset_, 1)[0]),
      length_(options.sequence_length),
      seed_(options.seed) {}

Batch Dataset::TrainingBatch(Rows rows) const {
  std::vector<Row> words;
  for (int64_t row = rows.first; row < rows.first + rows.count; ++row) {
    const uint64_t key = Mix(seed_, row / rows_per_epoch());
    const int64_t index = Shuffled(row % rows_per_epoch(), rows_per_epoch(), key);
    // Each epoch cuts a text in new places.
    const auto shift = static_cast<int64_t>(key % layout_.training_tokens);
    words.push_back(is_text() ? TextRow(shift + index * length_, length_, layout_.training_tokens)
                              : TableRow(index));
  }
  return Assemble(words);
}

Batch Dataset::ValidationBatch(Rows rows) const {
  const int64_t end = layout_.training_tokens + layout_.validation_tokens;
  std::vector<Row> words;
  for (int64_t row = rows.first; row < rows.first + rows.count; ++row) {
    const int64_t index = row * layout_.validation_rows / validation_rows();
    const int64_t start = layout_.training_tokens + index * length_;
    words.push_back(is_text() ? TextRow(start, std::min(length_, end - start - 1), end)
                              : TableRow(layout_.training_rows + index));
  }
  return Assemble(words);
}

int64_t Dataset::validation_rows() const {
  if (layout_.validation_rows == 0) return 0;
  const int64_t usual = is_text() ? length_ : layout_.validation_tokens / layout_.validation_rows;
  return std::clamp<int64_t>(kMostValidationTokens / usual, 1, layout_.validation_rows);
}

std::vector<std::string> Dataset::notes() const {
  const auto text = store_->Read<char>(layout_.notes_offset, layout_offset_ - layout_.notes_offset);
  return absl::StrSplit(std::string_view(text.data(), text.size()), '\n', absl::SkipEmpty());
}

// The first `ring` tokens are a ring, so that every training row is full however short the text.
Row Dataset::TextRow(int64_t start, int64_t length, int64_t ring) const {
  Row row;
  while (std::ssize(row) <= length) {
    const int64_t at = (start + std::ssize(row)) % ring;
    const int64_t count = std::min(length + 1 - std::ssize(row), ring - at);
    for (const Word token : store_->Read<Word>(at * sizeof(Word), count))
      row.push_back(token | kIsTarget);
  }
  row[0] |= kStartsDocument;
  return row;
}

Row Dataset::TableRow(int64_t index) const {
  const int64_t offset =
      store_->Read<int64_t>(layout_.index_offset + index * sizeof(int64_t), 1)[0];
  return store_->Read<Word>(offset + sizeof(Word), store_->Read<Word>(offset, 1)[0]);
}

Dataset::Counts Dataset::TrainingCounts(Rows rows) const {
  constexpr int64_t kRowsAtOnce = 16;
  Counts counts;
  for (int64_t done = 0; done < rows.count; done += kRowsAtOnce) {
    const Batch batch =
        TrainingBatch({rows.first + done, std::min(kRowsAtOnce, rows.count - done)});
    counts.tokens += batch.token_count;
    counts.targets += batch.target_count;
  }
  return counts;
}

DataSurvey SurveyData(const TrainerOptions& options, const TextEncoder& encoder, int64_t most_bytes,
                      int threads) {
  TextFile file(options.data);
  const int64_t size = file.status().st_size;
  auto store = std::make_unique<TokenStore>();
  PrepareData(file, options, encoder, {.threads = threads},
              size <= most_bytes ? kWholeFile : static_cast<double>(most_bytes) / size, *store);
  const Dataset start(std::move(store), options);
  if (file.AtEnd()) return {.rows_per_epoch = start.rows_per_epoch(), .notes = start.notes()};
  const int64_t rows = std::llround(start.rows_per_epoch() / file.share_read());
  return {.rows_per_epoch = std::max<int64_t>(rows, 1), .estimated = true, .notes = start.notes()};
}

}  // namespace muster
