// The trainer's data, read as each of its formats.
#include "trainer/data/dataset/dataset.h"
#include "common/training/input_error.h"
#include "tests/fuzz/fuzz.h"

namespace muster::fuzz {

void Fuzz(std::string_view input) {
  static const TextEncoder encoder = TextEncoder::StandIn();
  TrainerOptions options;
  options.data = AsFile(input);
  options.sequence_length = 16;
  options.packing = input.size() % 2 == 0;
  for (const DataFormat format : {DataFormat::kText, DataFormat::kJsonl, DataFormat::kCsv}) {
    options.data_format = format;
    try {
      const Batch batch = Dataset::Open(options, encoder)->TrainingBatch({0, 3});
      Expect(batch.length <= options.sequence_length && batch.target_count >= batch.rows);
    } catch (const InputError&) {
      continue;
    }
  }
}

}  // namespace muster::fuzz
