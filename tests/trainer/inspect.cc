// Shows the tests what the trainer keeps to itself. It takes the trainer's flags, and prints a line
// of JSON for each step's batch: its documents' inputs and targets. The pretrained model's fp32
// logits at the first batch's targets go to the file `logits`.
#include <iostream>
#include <nlohmann/json.hpp>
#include <span>
#include <string_view>
#include <vector>

#include "common/training/flags.h"
#include "trainer/data/files.h"
#include "trainer/loop/training_run.h"
#include "trainer/models/layers/pretrained.h"
#include "trainer/models/layers/transformer.h"

namespace muster {
namespace {

void Inspect(const std::vector<std::string_view>& flags) {
  Launch silent;
  silent.rank = silent.local_rank = 1;
  const Reporter reporter(silent);
  const TrainingRun run = PrepareRun(ParseTrainerFlags(flags), "", /*threads=*/1, reporter);
  const int64_t rows = run.options.batch_size;
  for (int64_t step = 0; step < run.schedule.total_steps; ++step) {
    const Batch batch = run.data->TrainingBatch({step * rows, rows});
    nlohmann::json documents;
    for (const auto& [start, length] : batch.documents) {
      documents.push_back({{"inputs", std::span(batch.inputs).subspan(start, length)},
                           {"targets", std::span(batch.targets).subspan(start, length)}});
    }
    std::cout << documents << "\n";
  }

  TrainerOptions unadapted = run.options;
  unadapted.method = Method::kLora;
  unadapted.lora_targets = {};
  const Pretrained base(run.source->Weights(), run.config);
  const Weights weights(run.config, unadapted, at::kFloat,
                        [&](const TensorSpec& spec) { return base.Read(spec); });
  const Transformer model(run.config, unadapted, weights);
  ReplaceFile("logits", BytesOf(model.Logits(run.data->TrainingBatch({0, rows}))));
}

}  // namespace
}  // namespace muster

int main(int argc, char** argv) { muster::Inspect({argv + 1, argv + argc}); }
