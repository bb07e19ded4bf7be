#include "coordinator/core/spec/trainer.h"

#include "common/jobs/trainer_settings.h"
#include "common/training/defaults.h"
#include "common/training/input_error.h"
#include "common/training/trust.h"
#include "trainer/models/families.h"

namespace muster {
namespace {

// With these, a trusted name could lead to other files.
constexpr const char* kHubVariables[] = {"HF_ENDPOINT",           "HF_HOME", "HF_HUB_CACHE",
                                         "HUGGINGFACE_HUB_CACHE", "HOME",    "XDG_CACHE_HOME"};

std::optional<TrainerOptionError> ReadOptions(const v1::TrainerSpec& trainer,
                                              TrainerOptions& options) {
  for (const auto& [name, text] : TrainerSettings(trainer)) {
    if (auto error = SetTrainerOption(options, name, text)) return error;
  }
  return CheckTrainerOptions(options);
}

// Throws InputError.
std::optional<Workload> Resolve(const TrainerOptions& options, const v1::TrainerFindings& found) {
  if (!options.is_tiny() && found.model_config().empty()) return std::nullopt;
  const ModelConfig config =
      options.is_tiny() ? TinyModelConfig(options) : ParseModelConfig(found.model_config());
  return Workload{.config = config, .options = ResolveOptions(options, config)};
}

}  // namespace

std::optional<SpecProblem> FindTrainerProblem(const v1::JobSpec& spec) {
  TrainerOptions options;
  if (const auto error = ReadOptions(spec.trainer(), options)) {
    return {{"trainer." + error->option, error->problem}};
  }
  try {
    Resolve(options, spec.trainer_findings());
  } catch (const InputError& error) {
    return {{"trainer", std::string("cannot run: ") + error.what()}};
  }
  return std::nullopt;
}

std::optional<Workload> WorkloadOf(const v1::JobSpec& spec) {
  TrainerOptions options;
  if (!spec.has_trainer() || ReadOptions(spec.trainer(), options)) return std::nullopt;
  try {
    return Resolve(options, spec.trainer_findings());
  } catch (const InputError&) {
    return std::nullopt;  // Stored by another release. The node has the last word.
  }
}

void ForgetStaleFindings(const v1::TrainerSpec& earlier, v1::JobSpec& spec) {
  const v1::TrainerSpec& trainer = spec.trainer();
  if (!spec.has_trainer_findings() || TrainerSettings(trainer) == TrainerSettings(earlier)) return;
  if (!spec.has_trainer() || trainer.model() != earlier.model() ||
      trainer.revision() != earlier.revision()) {
    return spec.clear_trainer_findings();
  }
  spec.mutable_trainer_findings()->clear_steps();
  spec.mutable_trainer_findings()->clear_steps_estimated();
}

std::optional<SpecProblem> ApplyTrustedModels(std::span<const std::string> patterns,
                                              v1::JobSpec& spec) {
  if (spec.has_trainer_findings()) spec.mutable_trainer_findings()->clear_trusted_models();
  const std::string& model = spec.trainer().model();
  if (patterns.empty() || model.empty() || model == "tiny") return std::nullopt;
  v1::TrainerFindings& found = *spec.mutable_trainer_findings();
  found.mutable_trusted_models()->Assign(patterns.begin(), patterns.end());
  for (const char* name : kHubVariables) {
    if (!spec.env().contains(name) && std::ranges::count(spec.secrets(), name) == 0) continue;
    return {
        {absl::StrCat("env.", name),
         "cannot be set for the trainer on a cluster with a list of trusted models; remove it"}};
  }
  // Only the hub knows where a name without an owner, such as gpt2, leads.
  if (found.repository().empty() && model.find('/') == std::string::npos) return std::nullopt;
  try {
    RequireTrustedModel(patterns, found.repository().empty() ? model : found.repository());
  } catch (const InputError& error) {
    return {{"trainer.model", std::string("is refused: ") + error.what()}};
  }
  return std::nullopt;
}

}  // namespace muster
