#include "trainer/checkpoint/checkpoint.h"

#include <fcntl.h>
#include <openssl/evp.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <filesystem>
#include <format>
#include <map>
#include <memory>
#include <nlohmann/json.hpp>
#include <system_error>
#include <vector>

#include "trainer/checkpoint/files.h"
#include "trainer/loop/exit.h"

namespace muster {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::ordered_json;

constexpr int kFormatVersion = 2;
constexpr std::string_view kNamePrefix = "step-";
constexpr const char* kStateFile = "state.json";
constexpr const char* kTensorsFile = "tensors.safetensors";
constexpr const char* kSumsFile = "SHA256SUMS";

class Damage : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

class Checksum {
 public:
  Checksum() { Require(context_ ? EVP_DigestInit_ex(context_.get(), EVP_sha256(), nullptr) : 0); }

  void Add(std::string_view bytes) {
    Require(EVP_DigestUpdate(context_.get(), bytes.data(), bytes.size()));
  }

  // As sha256sum prints it.
  std::string Line(const std::string& name) {
    std::array<unsigned char, 32> digest{};
    Require(EVP_DigestFinal_ex(context_.get(), digest.data(), nullptr));
    std::string line;
    for (const unsigned char byte : digest) line += std::format("{:02x}", byte);
    return line + "  " + name + "\n";
  }

 private:
  static void Require(int result) {
    if (result != 1) throw std::runtime_error("OpenSSL cannot compute SHA-256");
  }

  std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> context_{EVP_MD_CTX_new(),
                                                                   EVP_MD_CTX_free};
};

std::string SumLine(const fs::path& path) {
  const FileHandle file(path, O_RDONLY);
  Checksum sum;
  std::vector<char> buffer(1 << 20);
  for (int64_t offset = 0, size = file.Size(); offset < size; offset += std::ssize(buffer)) {
    buffer.resize(std::min(std::ssize(buffer), size - offset));
    file.ReadAt(offset, buffer.data(), std::ssize(buffer));
    sum.Add({buffer.data(), buffer.size()});
  }
  return sum.Line(path.filename());
}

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
    const Json saved = Json::parse(ReadFile(checkpoint / kStateFile));
    if (saved.at("format_version") != kFormatVersion) {
      throw InputError(std::format(
          "it has format_version {}, and this trainer reads {}: use the trainer that wrote it",
          saved.at("format_version").dump(), kFormatVersion));
    }
    const std::string sums = ReadFile(checkpoint / kSumsFile);
    const auto verify = [&](const std::string& name) {
      if (sums.find(SumLine(checkpoint / name)) != std::string::npos) return;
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

}  // namespace

std::string SaveCheckpoint(const std::string& parent, const std::string& identity,
                           const TrainingState& state, int64_t keep,
                           const std::function<std::optional<std::string_view>()>& next_bytes) {
  const fs::path partial = fs::path(parent) / ".partial";
  fs::remove_all(partial);
  PrepareFolder(partial);
  const ReplacementFile tensors(partial / kTensorsFile);
  Checksum sum;
  while (const std::optional<std::string_view> bytes = next_bytes()) {
    tensors.Write(*bytes);
    sum.Add(*bytes);
  }
  tensors.Commit();
  WriteFile(partial / kStateFile, ToJson(state, identity).dump(2) + "\n");
  WriteFile(partial / kSumsFile, SumLine(partial / kStateFile) + sum.Line(kTensorsFile));

  std::string name = std::string(kNamePrefix) + std::to_string(state.step);
  const fs::path checkpoint = fs::path(parent) / name;
  if (fs::exists(checkpoint)) Discard(checkpoint);
  fs::rename(partial, checkpoint);
  SyncFolder(parent);
  const std::vector<fs::path> earlier = CheckpointsBefore(parent, state.step);
  for (int64_t i = keep - 1; i < std::ssize(earlier); ++i) Discard(earlier[i]);
  return name;
}

std::string SavedCommit(const std::string& path, const std::string& repository) {
  const fs::path named = (fs::absolute(path) / "").lexically_normal().parent_path();
  if (!fs::is_directory(named)) return "";
  std::vector<fs::path> candidates =
      CheckpointsBefore(named.parent_path(), StepInName(named.filename().string()).value_or(0));
  candidates.insert(candidates.begin(), named);
  for (const fs::path& candidate : candidates) {
    try {
      const std::string sums = ReadFile(candidate / kSumsFile);
      if (sums.find(SumLine(candidate / kStateFile)) == std::string::npos) continue;
      const Json run = Json::parse(ReadFile(candidate / kStateFile)).at("run");
      return run.at("model") == repository ? run.value("revision", "") : "";
    } catch (const std::exception&) {
      continue;  // FindCheckpoint tells of the damage.
    }
  }
  return "";
}

Checkpoint FindCheckpoint(const std::string& path, const std::string& identity, int64_t latest_step,
                          const std::function<void(const std::string&)>& warn) {
  fs::path named = fs::absolute(path).lexically_normal();
  if (!named.has_filename()) named = named.parent_path();
  const std::optional<int64_t> step = StepInName(named.filename().string());
  if (!fs::is_directory(named) || (!step && !fs::exists(named / kStateFile))) {
    throw InputError("cannot resume from " + path +
                     ": MUSTER_RESUME_FROM must name a step-N folder");
  }
  std::vector<fs::path> candidates = CheckpointsBefore(named.parent_path(), step.value_or(0));
  candidates.insert(candidates.begin(), named);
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
