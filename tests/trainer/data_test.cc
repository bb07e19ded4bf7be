#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>
#include <string>
#include <vector>

#include "trainer/dataset.h"
#include "trainer/text.h"

namespace muster {
namespace {

// 200 bytes whose values are their positions. The last 40 are held out.
TextDataset CountingText(int64_t seed = 1) {
  std::string text(200, '\0');
  std::iota(text.begin(), text.end(), '\0');
  TrainerOptions options;
  options.sequence_length = 8;
  options.validation_split = 0.2;
  options.seed = seed;
  return {text, options};
}

std::vector<int64_t> Range(int64_t first, int64_t end) {
  std::vector<int64_t> values(end - first);
  std::iota(values.begin(), values.end(), first);
  return values;
}

TEST(TextDataset, AnEpochCoversTheTrainingTextOnceAndNothingHeldOut) {
  TextDataset data = CountingText();
  Batch epoch = data.TrainingBatch({.first = 0, .count = data.sequences_per_epoch()});
  for (size_t i = 0; i < epoch.inputs.size(); ++i) {
    EXPECT_EQ(epoch.targets[i], (epoch.inputs[i] + 1) % 160);
  }
  std::ranges::sort(epoch.inputs);
  EXPECT_EQ(epoch.inputs, Range(0, 160));
}

TEST(TextDataset, RowsDependOnTheSeedAndTheirNumberAlone) {
  TextDataset used = CountingText();
  used.TrainingBatch({.first = 100, .count = 30});
  const Rows across_epochs = {.first = 15, .count = 10};
  const std::vector<int64_t> rows = used.TrainingBatch(across_epochs).inputs;
  EXPECT_EQ(rows, CountingText().TrainingBatch(across_epochs).inputs);
  EXPECT_NE(rows, CountingText(2).TrainingBatch(across_epochs).inputs);
  EXPECT_NE(rows, used.TrainingBatch({.first = 35, .count = 10}).inputs);
}

TEST(TextDataset, ValidationScoresEachHeldOutByteOnce) {
  const TextDataset data = CountingText();
  Batch batch = data.ValidationBatch({.first = 0, .count = data.validation_sequences()});
  std::erase(batch.targets, Batch::kNoTarget);
  EXPECT_EQ(batch.targets, Range(161, 200));
}

TEST(Printable, KeepsTextAndEscapesTheRest) {
  const std::pair<std::string, std::string> cases[] = {
      {"a\tb\n", "a\tb\n"},
      {"é 漢 🙂", "é 漢 🙂"},
      {"\x1B[2J\r\x7F", R"(\x1b[2J\x0d\x7f)"},
      {"\xC2\x9B", R"(\xc2\x9b)"},                  // A C1 control.
      {"\xE6\xBC", R"(\xe6\xbc)"},                  // Cut short.
      {"\xC0\xAF", R"(\xc0\xaf)"},                  // Overlong.
      {"\xED\xA0\x80", R"(\xed\xa0\x80)"},          // A surrogate.
      {"\xF4\x90\x80\x80", R"(\xf4\x90\x80\x80)"},  // Beyond Unicode.
  };
  for (const auto& [bytes, want] : cases) EXPECT_EQ(Printable(bytes), want);
}

}  // namespace
}  // namespace muster
