#include "trainer/checkpoint/checkpoint.h"

#include <algorithm>
#include <format>
#include <map>
#include <system_error>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "common/text/units.h"
#include "common/training/input_error.h"
#include "common/training/json.h"
#include "trainer/data/checksum.h"
#include "trainer/data/files.h"

namespace muster {
namespace {

constexpr int kFormatVersion = 2;
constexpr std::string_view kNamePrefix = "step-";
constexpr std::string_view kLonePartialPrefix = ".partial-of-";
constexpr const char* kStateFile = "state.json";
constexpr const char* kTensorsFile = "tensors.safetensors";
constexpr const char* kSumsFile = "SHA256SUMS";

class Damage : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// As sha256sum prints it.
std::string SumLine(const std::string& sum, const std::string& name) {
  return sum + "  " + name + "\n";
}

std::string SumLine(const fs::path& path) {
  return SumLine(Checksum("SHA256").AddFile(path).Finish(), path.filename());
}

std::string ReadSmallFile(const fs::path& path) { return OrThrow(ReadFile(path, kMiB)); }

bool MatchesItsSum(const fs::path& path) {
  const std::string sums = ReadSmallFile(path.parent_path() / kSumsFile);
  return absl::StrContains(sums, SumLine(path));
}

std::optional<int64_t> StepInName(std::string_view name) {
  int64_t step = 0;
  if (!absl::ConsumePrefix(&name, kNamePrefix) || !absl::SimpleAtoi(name, &step))
    return std::nullopt;
  return step;
}

// Renames first, so that a crash leaves no half-deleted folder under a checkpoint's name.
void Discard(const fs::path& checkpoint) {
  const fs::path discarded = checkpoint.parent_path() / ".discarded";
  fs::remove_all(discarded);
  fs::rename(checkpoint, discarded);
  fs::remove_all(discarded);
}

// Newest first.
std::vector<fs::path> CheckpointsBefore(const fs::path& parent, int64_t end_step) {
  std::map<int64_t, fs::path, std::greater<>> by_step;
  for (const fs::directory_entry& entry : fs::directory_iterator(parent)) {
    const std::optional<int64_t> step = StepInName(entry.path().filename().string());
    if (step && *step < end_step) by_step[*step] = entry.path();
  }
  std::vector<fs::path> paths;
  paths.reserve(by_step.size());
  for (const auto& [step, path] : by_step) paths.push_back(path);
  return paths;
}

// The checkpoint at `path`, and then those to fall back on.
std::vector<fs::path> CheckpointsFrom(const std::string& path) {
  const fs::path named = (fs::absolute(path) / "").lexically_normal().parent_path();
  if (!fs::is_directory(named)) return {};
  const std::optional<int64_t> step = StepInName(named.filename().string());
  if (!step && !fs::exists(named / kStateFile)) return {};
  std::vector<fs::path> paths = CheckpointsBefore(named.parent_path(), step.value_or(0));
  paths.insert(paths.begin(), named);
  return paths;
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

// The cheap checks come first, so that the wrong run is refused before its tensors are read.
TrainingState ReadState(const fs::path& checkpoint, const std::string& identity) {
  try {
    const Json saved = Json::parse(ReadSmallFile(checkpoint / kStateFile));
    if (saved.at("format_version") != kFormatVersion) {
      throw InputError(std::format(
          "it has format_version {}, and this trainer reads {}: use the trainer that wrote it",
          saved.at("format_version").dump(), kFormatVersion));
    }

    const auto verify = [&](const std::string& name) {
      if (MatchesItsSum(checkpoint / name)) return;
      throw Damage(name + " is damaged (it does not match " + kSumsFile + ")");
    };
    verify(kStateFile);
    const TrainingState state = FromJson(saved, Json::parse(identity));
    verify(kTensorsFile);
    return state;
  } catch (const InputError& error) {
    throw InputError("cannot resume from " + checkpoint.string() + ": " + error.what());
  } catch (const std::system_error& error) {
    throw Damage(error.what());
  } catch (const Json::exception&) {
    throw Damage(std::string(kStateFile) + " is damaged (it is not a checkpoint's JSON)");
  }
}

void WriteFolder(const fs::path& partial, const std::string& identity, const TrainingState& state,
                 const TensorBytes& next_bytes) {
  fs::remove_all(partial);
  PrepareFolder(partial);
  const ReplacementFile tensors(partial / kTensorsFile);
  Checksum sum("SHA256");
  while (const std::optional<std::string_view> bytes = next_bytes()) {
    tensors.Write(*bytes);
    sum.Add(*bytes);
  }
  tensors.Commit();
  ReplaceFile(partial / kStateFile, ToJson(state, identity).dump(2) + "\n");
  ReplaceFile(partial / kSumsFile,
              SumLine(partial / kStateFile) + SumLine(sum.Finish(), kTensorsFile));
}

std::string NameOf(int64_t step) { return std::string(kNamePrefix) + std::to_string(step); }

}  // namespace

std::string SaveCheckpoint(const std::string& parent, const std::string& identity,
                           const TrainingState& state, int64_t keep,
                           const TensorBytes& next_bytes) {
  const fs::path partial = fs::path(parent) / ".partial";
  WriteFolder(partial, identity, state, next_bytes);
  std::string name = NameOf(state.step);
  const fs::path checkpoint = fs::path(parent) / name;
  if (fs::exists(checkpoint)) Discard(checkpoint);
  fs::rename(partial, checkpoint);
  OrThrow(SyncPath(parent));
  DiscardOlderCheckpoints(parent, state.step, keep);
  return name;
}

std::string SaveCheckpointAlone(const std::string& parent, const std::string& identity,
                                const TrainingState& state, int rank,
                                const TensorBytes& next_bytes) {
  const fs::path partial = fs::path(parent) / std::format("{}{}", kLonePartialPrefix, rank);
  WriteFolder(partial, identity, state, next_bytes);
  std::string name = NameOf(state.step);
  const fs::path checkpoint = fs::path(parent) / name;
  std::error_code is_taken;
  fs::rename(partial, checkpoint, is_taken);
  // Another rank's has the same bytes, and may have been announced.
  if (is_taken &&
      ReadFile(checkpoint / kSumsFile, kMiB).value_or("") != ReadSmallFile(partial / kSumsFile)) {
    Discard(checkpoint);
    fs::rename(partial, checkpoint);
  }
  fs::remove_all(partial);
  OrThrow(SyncPath(parent));
  return name;
}

void DiscardOlderCheckpoints(const std::string& parent, int64_t step, int64_t keep) {
  const std::vector<fs::path> earlier = CheckpointsBefore(parent, step);
  for (int64_t i = keep - 1; i < std::ssize(earlier); ++i) Discard(earlier[i]);
}

void DiscardAbandonedSaves(const std::string& parent) {
  for (const fs::directory_entry& entry : fs::directory_iterator(parent)) {
    if (entry.path().filename().string().starts_with(kLonePartialPrefix)) fs::remove_all(entry);
  }
}

std::string SavedCommit(const std::string& path, const std::string& repository) {
  for (const fs::path& candidate : CheckpointsFrom(path)) {
    try {
      if (!MatchesItsSum(candidate / kStateFile)) continue;
      const Json run = Json::parse(ReadSmallFile(candidate / kStateFile)).at("run");
      return run.at("model") == repository ? run.value("revision", "") : "";
    } catch (const std::exception&) {
      continue;  // FindCheckpoint tells of the damage.
    }
  }
  return "";
}

Checkpoint FindCheckpoint(const std::string& path, const std::string& identity, int64_t latest_step,
                          const std::function<void(const std::string&)>& warn) {
  const std::vector<fs::path> candidates = CheckpointsFrom(path);
  if (candidates.empty()) {
    throw InputError("cannot resume from " + path +
                     ": MUSTER_RESUME_FROM must name a step-N folder");
  }
  for (const fs::path& candidate : candidates) {
    if (StepInName(candidate.filename().string()) > latest_step) continue;
    try {
      const TrainingState state = ReadState(candidate, identity);
      if (state.step <= latest_step) return {candidate / kTensorsFile, state};
    } catch (const Damage& damage) {
      warn("skipping the checkpoint " + candidate.string() + ": " + damage.what());
    }
  }
  throw InputError("cannot resume from " + path +
                   ": neither it nor an earlier checkpoint is sound on every rank: start afresh");
}

}  // namespace muster
