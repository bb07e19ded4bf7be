#include "trainer/checkpoint.h"

#include <charconv>
#include <filesystem>
#include <map>
#include <nlohmann/json.hpp>
#include <system_error>

#include "trainer/dataset.h"
#include "trainer/exit.h"
#include "trainer/files.h"

namespace muster {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::ordered_json;

constexpr int kFormatVersion = 1;
constexpr size_t kEarlierCheckpointsKept = 2;
constexpr std::string_view kNamePrefix = "step-";

std::string StatePath(const std::string& checkpoint) { return checkpoint + "/state.json"; }

std::optional<int64_t> StepInName(std::string_view name) {
  if (!name.starts_with(kNamePrefix)) return std::nullopt;
  name.remove_prefix(kNamePrefix.size());
  int64_t step = 0;
  const auto [end, error] = std::from_chars(name.data(), name.data() + name.size(), step);
  if (error != std::errc() || end != name.data() + name.size()) return std::nullopt;
  return step;
}

// Renames first, so that a crash leaves no half-deleted folder under a checkpoint's name.
void Discard(const fs::path& checkpoint) {
  const fs::path discarded = checkpoint.parent_path() / ".discarded";
  fs::remove_all(discarded);
  fs::rename(checkpoint, discarded);
  fs::remove_all(discarded);
}

void DiscardOldCheckpoints(const std::string& parent, int64_t newest_step) {
  std::map<int64_t, fs::path> earlier;
  for (const fs::directory_entry& entry : fs::directory_iterator(parent)) {
    const std::optional<int64_t> step = StepInName(entry.path().filename().string());
    if (step && *step < newest_step) earlier[*step] = entry.path();
  }
  for (; earlier.size() > kEarlierCheckpointsKept; earlier.erase(earlier.begin())) {
    Discard(earlier.begin()->second);
  }
}

Json ToJson(const TrainingState& state, const std::string& identity) {
  const std::optional<double>& loss = state.initial_validation_loss;
  return {
      {"format_version", kFormatVersion},
      {"run", Json::parse(identity)},
      {"step", state.step},
      {"initial_validation_loss", loss ? Json(*loss) : Json()},
      {"fp16_scale", state.scaler.fp16_scale},
      {"steps_at_scale", state.scaler.steps_at_scale},
      {"skipped_steps", state.scaler.skipped_steps},
      {"skipped_in_a_row", state.scaler.skipped_in_a_row},
  };
}

TrainingState FromJson(const Json& saved, const Json& run) {
  if (saved.at("format_version") != kFormatVersion) {
    throw InputError("it has format_version " + saved.at("format_version").dump() +
                     ", and this trainer reads " + std::to_string(kFormatVersion) +
                     ": use the trainer that wrote it");
  }
  for (const auto& [field, value] : run.items()) {
    const Json& saved_value = saved.at("run").at(field);
    if (saved_value == value) continue;
    throw InputError("its " + field + " is " + saved_value.dump() + ", but this run's is " +
                     value.dump() + ": restore that, or start afresh");
  }
  TrainingState state;
  saved.at("step").get_to(state.step);
  if (const Json& loss = saved.at("initial_validation_loss"); !loss.is_null()) {
    state.initial_validation_loss = loss.get<double>();
  }
  saved.at("fp16_scale").get_to(state.scaler.fp16_scale);
  saved.at("steps_at_scale").get_to(state.scaler.steps_at_scale);
  saved.at("skipped_steps").get_to(state.scaler.skipped_steps);
  saved.at("skipped_in_a_row").get_to(state.scaler.skipped_in_a_row);
  if (state.step < 0 || state.step > run.at("steps").get<int64_t>()) {
    throw InputError("its step, " + std::to_string(state.step) + ", lies outside the run");
  }
  return state;
}

}  // namespace

std::string RunIdentity(const TrainerOptions& options, const Schedule& schedule,
                        std::string_view text) {
  // Causes come before what is derived from them, since the first difference is the one reported.
  const Json identity = {
      {"model", options.model},
      {"method", options.method},
      {"data",
       std::to_string(text.size()) + " bytes with hash " + std::to_string(Fingerprint(text))},
      {"layers", options.layers},
      {"width", options.width},
      {"heads", options.heads},
      {"sequence_length", options.sequence_length},
      {"batch_size", options.batch_size},
      {"validation_split", options.validation_split},
      {"seed", options.seed},
      {"learning_rate", options.learning_rate},
      {"weight_decay", options.weight_decay},
      {"clip_norm", options.clip_norm},
      {"steps", schedule.total_steps},
      {"warmup_steps", schedule.warmup_steps},
  };
  return identity.dump();
}

std::string SaveCheckpoint(const std::string& parent, const std::string& identity,
                           const TrainingState& state,
                           const std::function<void(const std::string&)>& write_tensors) {
  const std::string partial = parent + "/.partial";
  fs::remove_all(partial);
  PrepareFolder(partial);
  write_tensors(CheckpointTensorsPath(partial));
  WriteFile(StatePath(partial), ToJson(state, identity).dump(2) + "\n");

  std::string name = std::string(kNamePrefix) + std::to_string(state.step);
  const fs::path checkpoint = fs::path(parent) / name;
  if (fs::exists(checkpoint)) Discard(checkpoint);
  fs::rename(partial, checkpoint);
  SyncFolder(parent);
  DiscardOldCheckpoints(parent, state.step);
  return name;
}

TrainingState ReadCheckpointState(const std::string& checkpoint, const std::string& identity) {
  const std::string refusal = "cannot resume from " + checkpoint + ": ";
  try {
    return FromJson(Json::parse(ReadFile(StatePath(checkpoint))), Json::parse(identity));
  } catch (const InputError& error) {
    throw InputError(refusal + error.what());
  } catch (const std::system_error& error) {
    throw InputError(refusal + error.what() + ": MUSTER_RESUME_FROM must name a step-N folder");
  } catch (const Json::exception& error) {
    throw InputError(refusal + "state.json is damaged (" + error.what() +
                     "): resume from an earlier checkpoint");
  }
}

std::string CheckpointTensorsPath(const std::string& checkpoint) {
  return checkpoint + "/tensors.safetensors";
}

}  // namespace muster
