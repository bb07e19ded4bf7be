#include "trainer/loop/recipe.h"

#include <fcntl.h>

#include <algorithm>
#include <format>
#include <nlohmann/json.hpp>

#include "common/training/defaults.h"
#include "trainer/checkpoint/checkpoint.h"
#include "trainer/checkpoint/files.h"
#include "trainer/loop/hash.h"

namespace muster {
namespace {

using Json = nlohmann::ordered_json;

// A folder has no commit and may move, so it is known by its config and samples of its weights.
uint64_t FolderHash(ModelSource& source) {
  constexpr int64_t kSamples = 256;
  uint64_t hash = Hash(source.ConfigText());
  for (const std::filesystem::path& path : source.Weights()) {
    const FileHandle file(path, O_RDONLY);
    const int64_t size = file.Size();
    std::string sample(std::min<int64_t>(size, 1024), '\0');
    for (int64_t i = 0; i <= kSamples; ++i) {
      file.ReadAt((size - std::ssize(sample)) * i / kSamples, sample.data(), std::ssize(sample));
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

Json ModelIdentity(const Recipe& recipe) {
  const TrainerOptions& options = recipe.options;
  if (recipe.source == nullptr) {
    return {{"model", options.model},
            {"layers", options.layers},
            {"width", options.width},
            {"heads", options.heads}};
  }
  if (recipe.source->repository().empty()) {
    return {{"model", std::format("a folder with hash {:016x}", FolderHash(*recipe.source))}};
  }
  return {{"model", recipe.source->repository()}, {"revision", recipe.source->commit()}};
}

// Causes come before what is derived from them, since the first difference is the one reported.
std::string Identity(const Recipe& recipe) {
  const TrainerOptions& options = recipe.options;
  Json identity = ModelIdentity(recipe);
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
      {"data", std::format("tokens with hash {:016x}", recipe.data->fingerprint())},
      {"learning_rate", options.learning_rate},
      {"weight_decay", options.weight_decay},
      {"clip_norm", options.clip_norm},
      {"steps", recipe.schedule.total_steps},
      {"warmup_steps", recipe.schedule.warmup_steps},
  });
  return identity.dump();
}

}  // namespace

Recipe PrepareRecipe(const TrainerOptions& given, const std::string& resume_from, int threads,
                     const Reporter& reporter) {
  const auto report = [&reporter](std::string_view line) { reporter.SayForNode(line); };
  Recipe recipe;
  if (given.is_tiny()) {
    recipe.config = TinyModelConfig(given);
  } else {
    recipe.source = OpenModel(given, resume_from, {.report = report});
    recipe.config = ParseModelConfig(recipe.source->ConfigText());
    recipe.source->CheckWeights();
  }
  recipe.options = ResolveOptions(given, recipe.config);
  const TextEncoder encoder =
      recipe.source ? TextEncoder(*recipe.source, recipe.config) : TextEncoder();
  recipe.data = Dataset::Open(recipe.options, encoder, {.threads = threads, .report = report});
  for (const std::string& note : recipe.data->notes()) reporter.Say(note);
  recipe.schedule = MakeSchedule(recipe.options, recipe.data->rows_per_epoch());
  if (recipe.source) recipe.companions = Companions(*recipe.source, recipe.options);
  recipe.identity = Identity(recipe);
  return recipe;
}

}  // namespace muster
