#include "trainer/loop/training_run.h"

#include <algorithm>
#include <format>

#include "common/training/defaults.h"
#include "common/training/json.h"
#include "trainer/checkpoint/checkpoint.h"
#include "trainer/data/files.h"
#include "trainer/loop/hash.h"
#include "trainer/models/families.h"

namespace muster {
namespace {

// A folder has no commit and may move, so it is known by its config and samples of its weights.
uint64_t FolderHash(ModelSource& source) {
  constexpr int64_t kSamples = 256;
  uint64_t hash = Hash(source.ConfigText());
  for (const std::filesystem::path& path : source.Weights()) {
    const Fd file = OrThrow(OpenFile(path, O_RDONLY));
    const int64_t size = OrThrow(StatFile(file, path)).st_size;
    std::string sample(std::min<int64_t>(size, 1024), '\0');
    for (int64_t i = 0; i <= kSamples; ++i) {
      ReadExactly(file, (size - std::ssize(sample)) * i / kSamples, sample, path);
      hash = MixHash(hash, Hash(sample));
    }
  }
  return hash;
}

// A resumed run stays with its commit, since a branch moves with any edit to the repository.
std::unique_ptr<ModelSource> OpenModel(TrainerOptions options, const std::string& resume_from,
                                       const FetchSettings& settings) {
  std::unique_ptr<ModelSource> source = ModelSource::Open(options, settings);
  const bool is_pinned = options.revision == source->commit();
  if (resume_from.empty() || source->repository().empty() || is_pinned) return source;
  options.revision = SavedCommit(resume_from, source->repository());
  if (options.revision.empty() || options.revision == source->commit()) return source;
  settings.report("the model's branch has moved; going on with the checkpoint's commit, " +
                  options.revision);
  return ModelSource::Open(options, settings);
}

// Fetched now, so that the end of a long run does not depend on the hub.
std::vector<std::filesystem::path> Companions(ModelSource& source, const TrainerOptions& options) {
  std::vector<std::filesystem::path> files = source.TokenizerFiles();
  if (options.method != Method::kFull && options.output == OutputKind::kAdapter) return files;
  for (const char* name : {"config.json", "generation_config.json"}) {
    if (const auto file = source.File(name)) files.push_back(*file);
  }
  return files;
}

Json ModelIdentity(const TrainingRun& run) {
  const TrainerOptions& options = run.options;
  if (run.source == nullptr) {
    return {{"model", options.model},
            {"layers", options.layers},
            {"width", options.width},
            {"heads", options.heads}};
  }
  if (run.source->repository().empty()) {
    return {{"model", std::format("a folder with hash {:016x}", FolderHash(*run.source))}};
  }
  return {{"model", run.source->repository()}, {"revision", run.source->commit()}};
}

// Causes come before what is derived from them, since the first difference is the one reported.
std::string Identity(const TrainingRun& run) {
  const TrainerOptions& options = run.options;
  Json identity = ModelIdentity(run);
  identity["method"] = Name(options.method);
  if (options.method != Method::kFull) {
    identity.update({{"lora_targets", options.lora_targets},
                     {"lora_rank", options.lora_rank},
                     {"lora_alpha", options.lora_alpha},
                     {"lora_dropout", options.lora_dropout}});
  }
  identity.update({
      {"sequence_length", options.sequence_length},
      {"packing", options.packing},
      {"batch_size", options.batch_size},
      {"validation_split", options.validation_split},
      {"seed", options.seed},
      {"data", std::format("tokens with hash {:016x}", run.data->fingerprint())},
      {"learning_rate", options.learning_rate},
      {"weight_decay", options.weight_decay},
      {"clip_norm", options.clip_norm},
      {"steps", run.schedule.total_steps},
      {"warmup_steps", run.schedule.warmup_steps},
  });
  return identity.dump();
}

}  // namespace

TrainingRun PrepareRun(const TrainerOptions& given, const std::string& resume_from, int threads,
                       const Reporter& reporter) {
  const auto report = [&reporter](std::string_view line) { reporter.SayForNode(line); };
  TrainingRun run;
  if (given.is_tiny()) {
    run.config = TinyModelConfig(given);
  } else {
    run.source = OpenModel(given, resume_from, {.report = report});
    run.config = ParseModelConfig(run.source->ConfigText());
    run.source->CheckWeights();
  }
  run.options = ResolveOptions(given, run.config);
  const TextEncoder encoder = run.source ? TextEncoder(*run.source, run.config) : TextEncoder();
  run.data = Dataset::Open(run.options, encoder, {.threads = threads, .report = report});
  for (const std::string& note : run.data->notes()) reporter.Say(note);
  run.schedule = MakeSchedule(run.options, run.data->rows_per_epoch());
  if (run.source) run.companions = Companions(*run.source, run.options);
  run.identity = Identity(run);
  return run;
}

}  // namespace muster
