#include "cli/job/trainer_input.h"

#include <nlohmann/json.hpp>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "cli/terminal/terminal.h"
#include "common/files/path_within.h"
#include "common/jobs/bucket_url.h"
#include "common/jobs/trainer_settings.h"
#include "common/os/run_program.h"
#include "common/status/macros.h"
#include "common/text/printable.h"
#include "common/text/variables.h"
#include "common/training/data_format.h"
#include "coordinator/core/spec/sweep.h"

namespace muster::cli {
namespace {

constexpr size_t kMostModelsChecked = 16;  // Of a sweep's.

// Where a path in a `trainer:` block may lead on this machine, likeliest first.
std::vector<fs::path> PlacesOf(const std::string& written, const JobFiles& files,
                               const std::vector<LocatedInput>& inputs, const fs::path& folder) {
  std::vector<fs::path> places = {ExpandedPath(written, files.workdir),
                                  ExpandedPath(written, folder)};
  if (!files.sends_workdir) std::swap(places[0], places[1]);  // None was named.
  const std::string path = NormalizedPath(written).value_or("");
  for (const LocatedInput& input : inputs) {
    if (!IsUnder(path, input.path)) continue;
    places.emplace_back(input.location.native() + path.substr(input.path.size()));
  }
  return places;
}

// Empty if there is none.
fs::path FirstOfType(fs::file_type type, const std::vector<fs::path>& places) {
  std::error_code ignored;
  for (const fs::path& place : places) {
    if (fs::status(place, ignored).type() == type) return fs::canonical(place, ignored);
  }
  return {};
}

bool IsOnNodes(const std::string& path, const v1::JobSpec& spec) {
  return UrlInInputs(spec, path) ||
         std::ranges::any_of(spec.mounts(), [&](const std::string& mount) {
           return PathWithin(path, mount).has_value();
         });
}

absl::Status NotFound(std::string_view option, const std::string& written, std::string_view kind,
                      const JobFiles& files, const fs::path& folder) {
  return absl::InvalidArgumentError(absl::StrCat(
      "`trainer.", option, "` names ", Quoted(written), ", but there is no such ", kind, " in ",
      Printable(files.workdir.native()), folder == files.workdir ? "" : " or beside the job file"));
}

// Returns the folder's path as the nodes will see it.
absl::StatusOr<std::string> AddModelFolder(const fs::path& model, JobFiles& files) {
  for (bool is_added = false;; is_added = true) {
    ASSIGN_OR_RETURN(const std::vector<LocatedInput> inputs, LocateInputs(files));
    for (const LocatedInput& input : inputs) {
      const std::optional<std::string> inner = PathWithin(model, input.location);
      if (!inner || !IsUtf8(*inner)) continue;
      return absl::StrCat("./", input.path, *inner == "." ? "" : "/" + *inner);
    }
    if (is_added) return absl::InvalidArgumentError("the model's path is not UTF-8; rename it");
    // A snapshot in the hub's cache is only links, to files two folders up.
    const bool is_snapshot = model.parent_path().filename() == "snapshots";
    files.inputs.push_back(is_snapshot ? model.parent_path().parent_path() : model);
  }
}

// The job's model, and those that its sweep lists.
std::vector<std::string*> ModelsOf(v1::JobSpec& spec) {
  std::vector<std::string*> models;
  if (spec.trainer().has_model()) models.push_back(spec.mutable_trainer()->mutable_model());
  for (int i = 0; i < spec.sweep().axes_size(); ++i) {
    v1::SweepAxis& axis = *spec.mutable_sweep()->mutable_axes(i);
    if (axis.name() != "trainer.model") continue;
    for (std::string& value : *axis.mutable_values()) models.push_back(&value);
  }
  return models;
}

absl::StatusOr<ProgramResult> RunPreflight(const v1::TrainerSpec& trainer,
                                           Environment environment) {
  std::vector<std::string> command = TrainerFlags(trainer);
  command.insert(command.begin(), SiblingProgram("muster-preflight"));
  return RunProgram({std::move(command), std::move(environment)});
}

// An `env` value, with this machine's variables in place of a node's.
std::string ExpandedHere(std::string_view value) {
  std::string expanded;
  for (const auto& [written, variable] : SplitAtVariables(value)) {
    const char* found = variable.empty() ? nullptr : std::getenv(std::string(variable).c_str());
    expanded += found != nullptr ? found : written == "$$" ? "$" : written;
  }
  return expanded;
}

// So that the check does not look on this machine for what is in a bucket.
v1::TrainerSpec WithUrls(const v1::JobSpec& spec) {
  v1::TrainerSpec trainer = spec.trainer();
  if (const auto url = UrlInInputs(spec, trainer.data())) trainer.set_data(*url);
  if (const auto url = UrlInInputs(spec, trainer.model())) trainer.set_model(*url);
  return trainer;
}

// With the token that the ranks will have, as nearly as this machine can tell.
absl::StatusOr<nlohmann::json> Check(const v1::JobSpec& spec, Runs runs) {
  Environment environment = CurrentEnvironment();
  for (const auto& [name, value] : spec.env()) {
    // The others are paths on the nodes.
    const bool holds_anywhere =
        name == "HF_ENDPOINT" || name == "HF_TOKEN" || name == "HF_HUB_OFFLINE";
    if (holds_anywhere || (runs == Runs::kHere && name.starts_with("HF_")))
      environment[name] = ExpandedHere(value);
  }
  const bool has_secret = std::ranges::count(spec.secrets(), "HF_TOKEN") > 0;
  if (runs == Runs::kOnCluster && !has_secret && !spec.env().contains("HF_TOKEN")) {
    environment["HF_HUB_DISABLE_IMPLICIT_TOKEN"] = "1";
  }
  ASSIGN_OR_RETURN(ProgramResult result, RunPreflight(WithUrls(spec), environment));
  if (has_secret && !environment.contains("HF_TOKEN") &&
      nlohmann::json::parse(result.output, nullptr, false).contains("needs_token")) {
    Say("the hub does not show the model to this machine, which lacks the job's HF_TOKEN");
    environment["HF_HUB_OFFLINE"] = "1";
    ASSIGN_OR_RETURN(result, RunPreflight(WithUrls(spec), environment));
  }
  if (result.exit_code == 0) return nlohmann::json::parse(result.output);
  const std::string_view why =
      absl::StripPrefix(absl::StripAsciiWhitespace(result.errors), "error: ");
  if (result.exit_code == 2) return absl::InvalidArgumentError(why);
  return absl::InternalError(
      absl::StrCat("muster-preflight failed with code ", result.exit_code, ": ", why));
}

}  // namespace

absl::Status FindTrainerFiles(const fs::path& folder, JobInput& input) {
  JobFiles& files = input.files;
  v1::TrainerSpec& trainer = *input.spec.mutable_trainer();
  ASSIGN_OR_RETURN(const std::vector<LocatedInput> inputs, LocateInputs(files));
  if (const std::string& data = trainer.data(); !IsOnNodes(data, input.spec)) {
    files.trainer_data = FirstOfType(fs::file_type::regular, PlacesOf(data, files, inputs, folder));
    std::error_code ignored;
    const bool may_be_on_nodes = data.starts_with('/') && !fs::exists(data, ignored);
    if (files.trainer_data.empty() && !may_be_on_nodes) {
      return NotFound("data", data, "file", files, folder);
    }
    // A link may lead to a file of another name.
    const bool is_by_name =
        !trainer.has_data_format() || absl::EqualsIgnoreCase(trainer.data_format(), "auto");
    if (is_by_name && !files.trainer_data.empty() &&
        FormatByName(data) != FormatByName(files.trainer_data)) {
      trainer.set_data_format(Name(FormatByName(data)));
    }
    RETURN_IF_ERROR(CheckIsUtf8(files.trainer_data));
  }
  for (std::string* model : ModelsOf(input.spec)) {
    if (*model == "tiny" || IsOnNodes(*model, input.spec)) continue;
    const fs::path found =
        FirstOfType(fs::file_type::directory, PlacesOf(*model, files, inputs, folder));
    RETURN_IF_ERROR(CheckIsUtf8(found));
    if (!found.empty()) {
      input.model_folders.insert(*model = found);
    } else if (model->starts_with('.') || model->starts_with('~')) {
      return NotFound("model", *model, "folder", files, folder);
    }
  }
  return absl::OkStatus();
}

absl::Status CheckTrainerJob(JobInput& input, Runs runs) {
  if (!input.spec.has_trainer()) return absl::OkStatus();
  v1::JobSpec local = input.spec;
  if (!input.files.trainer_data.empty()) {
    local.mutable_trainer()->set_data(input.files.trainer_data);
  }
  std::set<std::pair<std::string, std::string>> checked;
  for (const SweepPoint& point : ExpandSweep(local)) {
    const v1::TrainerSpec& trainer = point.spec.trainer();
    if (checked.size() == kMostModelsChecked) break;
    if (!checked.emplace(trainer.model(), trainer.revision()).second) continue;
    ASSIGN_OR_RETURN(const nlohmann::json found, Check(point.spec, runs));
    for (const nlohmann::json& note : found.at("notes")) Say(note.get<std::string>());
    if (trainer.model() != local.trainer().model() ||
        trainer.revision() != local.trainer().revision())
      continue;
    v1::TrainerFindings& findings = *input.spec.mutable_trainer_findings();
    findings.set_model_config(found.at("model_config").get<std::string>());
    findings.set_repository(found.at("repository").get<std::string>());
    findings.set_steps(found.at("steps").get<int64_t>());
    findings.set_steps_estimated(found.at("steps_estimated").get<bool>());
  }
  if (runs == Runs::kHere && !input.spec.has_sweep()) return absl::OkStatus();
  for (std::string* model : ModelsOf(input.spec)) {
    if (!input.model_folders.contains(*model)) continue;
    ASSIGN_OR_RETURN(*model, AddModelFolder(*model, input.files));
  }
  return absl::OkStatus();
}

}  // namespace muster::cli
