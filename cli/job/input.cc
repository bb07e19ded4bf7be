#include "cli/job/input.h"

#include "absl/strings/str_cat.h"
#include "cli/job/trainer_input.h"
#include "cli/local/local_gpus.h"
#include "cli/terminal/terminal.h"
#include "cli/terminal/transfer_bar.h"
#include "common/config/yaml.h"
#include "common/jobs/urls.h"
#include "common/status/macros.h"
#include "common/text/printable.h"

namespace muster::cli {
namespace {

constexpr std::string_view kUsage =
    "give a job file, or a command after `--`, as in: muster run --gpus 1 -- python train.py";

// Where the job's relative paths start.
fs::path FolderOf(const JobArguments& arguments) {
  std::error_code ignored;
  return fs::canonical(fs::path(arguments.file).parent_path() / ".", ignored);
}

std::string Home() {
  const char* home = std::getenv("HOME");
  return home != nullptr && *home == '/' ? home : "";
}

}  // namespace

absl::Status CheckIsUtf8(const fs::path& path) {
  if (IsUtf8(path.native())) return absl::OkStatus();
  return absl::InvalidArgumentError(Quoted(path.native()) + " is not UTF-8; rename it");
}

fs::path ExpandedPath(const std::string& path, const fs::path& folder) {
  const bool is_at_home = (path == "~" || path.starts_with("~/")) && !Home().empty();
  return is_at_home ? fs::path(Home() + path.substr(1)) : folder / path;
}

absl::StatusOr<v1::ParseJobRequest> ReadJobRequest(const JobArguments& arguments) {
  const std::string& file = arguments.file;
  if ((file.empty() && arguments.command.empty() && arguments.overrides.empty()) ||
      file.ends_with(".py") || file.ends_with(".sh")) {
    return absl::InvalidArgumentError(kUsage);
  }
  if (const auto problem = ProblemWithUrl("workdir", arguments.workdir)) {
    return absl::InvalidArgumentError("`--workdir` " + *problem);
  }
  v1::ParseJobRequest request;
  if (!file.empty()) {
    const absl::StatusOr<std::string> text =
        ReadFile(file == "-" ? "/dev/stdin" : file, config::kMaxFileBytes);
    if (!text.ok())
      return absl::InvalidArgumentError(absl::StrCat(text.status().message(), "; ", kUsage));
    request.set_text(*text);
  }
  request.set_file_name(file.empty() ? "the command line" : Printable(file));
  request.mutable_overrides()->Add(arguments.overrides.begin(), arguments.overrides.end());
  request.mutable_command()->Add(arguments.command.begin(), arguments.command.end());
  if (const std::string folder = FolderOf(arguments); IsUtf8(folder)) request.set_folder(folder);
  if (IsUtf8(Home())) request.set_home(Home());
  return request;
}

absl::StatusOr<JobInput> ParseJob(const Client& client, const v1::ParseJobRequest& request,
                                  const JobArguments& arguments, Runs runs) {
  ASSIGN_OR_RETURN(const v1::ParseJobResponse parsed, client.Parse(request));
  const fs::path folder = FolderOf(arguments);
  fs::path named = arguments.workdir;
  if (named.empty() && !parsed.workdir().empty()) named = ExpandedPath(parsed.workdir(), folder);
  std::error_code error;
  JobInput input = {.spec = parsed.spec(),
                    .files = {.workdir = fs::canonical(named.empty() ? "." : named, error),
                              // The trainer reads nothing but its data.
                              .sends_workdir = !named.empty() || !parsed.spec().has_trainer()}};
  JobFiles& files = input.files;
  if (!fs::is_directory(files.workdir, error)) {
    return absl::InvalidArgumentError(
        absl::StrCat("the workdir ", Quoted(named.native()),
                     " is not a folder; in a job file, its path starts at that file's folder"));
  }
  for (const std::string& path : parsed.inputs())
    files.inputs.push_back(ExpandedPath(path, folder));
  if (input.spec.has_trainer()) RETURN_IF_ERROR(FindTrainerFiles(folder, input));
  RETURN_IF_ERROR(CheckTrainerJob(input, runs));
  return input;
}

absl::StatusOr<v1::JobSpec> UploadFiles(const Client& client, JobInput input) {
  TransferBar bar;
  RETURN_IF_ERROR(AttachFiles(client, input.files, input.spec,
                              {.on_note = Say, .on_progress = bar.listener()}));
  return std::move(input.spec);
}

absl::Status CheckFiles(const Client& client, JobInput& input) {
  return AttachFiles(client, input.files, input.spec, {.on_note = Say, .is_dry_run = true});
}

absl::StatusOr<v1::JobSpec> SpecForThisMachine(JobInput input, const v1::Node& node) {
  v1::JobSpec& spec = input.spec;
  const JobFiles& files = input.files;
  RETURN_IF_ERROR(CheckIsUtf8(files.workdir));
  spec.mutable_workdir()->set_path(files.workdir);
  if (!files.trainer_data.empty()) spec.mutable_trainer()->set_data(files.trainer_data);
  ASSIGN_OR_RETURN(const std::vector<LocatedInput> inputs, LocateInputs(files));
  for (const LocatedInput& located : inputs) {
    const fs::path place = files.workdir / located.path;
    std::error_code ignored;
    if (fs::equivalent(place, located.location, ignored)) continue;
    if (fs::exists(fs::symlink_status(place, ignored))) {
      return absl::InvalidArgumentError(
          absl::StrCat("the input ", Printable(located.location.native()), " would appear as ",
                       Quoted(located.path),
                       " in the workdir, and collide with its own; rename one of the two"));
    }
    RETURN_IF_ERROR(CheckIsUtf8(located.location));
    v1::Input& linked = *spec.add_inputs();
    linked.set_path(located.path);
    linked.set_source(located.location);
  }
  ChooseDefaultGpus(node, spec);
  return std::move(spec);
}

}  // namespace muster::cli
