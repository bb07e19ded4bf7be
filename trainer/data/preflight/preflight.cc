#include "trainer/data/preflight/preflight.h"

#include <filesystem>
#include <optional>
#include <thread>

#include "common/text/units.h"
#include "common/training/defaults.h"
#include "trainer/data/dataset/dataset.h"
#include "trainer/data/hub/model_source.h"
#include "trainer/models/families.h"

namespace muster {
namespace {

constexpr int64_t kSampleBytes = 8 << 20;

// An absolute path may exist on the nodes alone. The clients name what is in a bucket by its URL.
bool IsElsewhere(const std::string& path) {
  std::error_code error;
  return path.starts_with("s3://") ||
         (path.starts_with('/') && !std::filesystem::exists(path, error));
}

// Resolves the options and gives the model's encoder, unless the model is out of reach.
std::optional<TextEncoder> CheckModel(TrainerOptions& options, Findings& findings) {
  if (options.is_tiny()) return TextEncoder();
  if (IsElsewhere(options.model)) {
    findings.notes.push_back(options.model +
                             " is not on this machine, so the node will check the model");
    return std::nullopt;
  }
  std::optional<TextEncoder> encoder;
  try {
    const auto source = ModelSource::Open(options, {.impatient = true});
    findings.repository = source->repository();
    if (!findings.repository.empty() && findings.repository != options.model) {
      findings.notes.push_back("the model " + options.model + " is " + findings.repository +
                               " on the hub");
    }
    findings.model_config = source->ConfigText();
    const ModelConfig config = ParseModelConfig(findings.model_config);
    options = ResolveOptions(options, config);
    encoder.emplace(*source, config);
    source->CheckWeights();
    if (!source->outage().empty()) throw HubUnreachable(source->outage());
  } catch (const HubUnreachable& error) {
    findings.notes.push_back(
        std::string("the hub cannot be reached from here, so the node will check the model (") +
        error.what() + ")");
  }
  return encoder;
}

}  // namespace

Findings Preflight(TrainerOptions options) {
  Findings findings;
  findings.steps = options.steps.value_or(0);
  const std::optional<TextEncoder> encoder = CheckModel(options, findings);
  if (IsElsewhere(options.data)) {
    findings.notes.push_back(options.data +
                             " is not on this machine, so the node will check the data");
    return findings;
  }
  const int threads = static_cast<int>(std::thread::hardware_concurrency());
  if (!encoder) {
    // The rows' form can still be checked. No example is too long for this length.
    options.sequence_length = int64_t{1} << 30;
    SurveyData(options, TextEncoder::StandIn(), kSampleBytes, threads);
    return findings;
  }

  const DataSurvey survey = SurveyData(options, *encoder, kSampleBytes, threads);
  findings.notes.insert(findings.notes.end(), survey.notes.begin(), survey.notes.end());
  if (survey.estimated) {
    findings.notes.push_back(options.data + ": only the first " + FormatBytes(kSampleBytes) +
                             " were checked here; the node will check the rest");
    options.warmup_steps.reset();  // An estimate is no ground for a refusal.
  }
  if (!survey.estimated && survey.rows_per_epoch < options.batch_size) {
    findings.notes.push_back("the data fills only " + std::to_string(survey.rows_per_epoch) +
                             " sequences, so each batch of " + std::to_string(options.batch_size) +
                             " repeats some; lower batch_size or sequence_length");
  }
  findings.steps = TotalSteps(options, survey.rows_per_epoch);
  findings.steps_estimated = survey.estimated && !options.steps;
  return findings;
}

}  // namespace muster
