#include "cli/job_input.h"

#include "absl/strings/str_cat.h"
#include "cli/local_gpus.h"
#include "cli/terminal.h"
#include "common/config/yaml.h"
#include "common/status/macros.h"
#include "common/text/printable.h"
#include "sdk/cpp/workdir.h"

namespace muster::cli {
namespace {

constexpr std::string_view kUsage =
    "give a job file, or a command after `--`, as in: muster run --gpus 1 -- python train.py";

absl::StatusOr<std::optional<fs::path>> FindTrainerData(const fs::path& data,
                                                        const fs::path& workdir,
                                                        const fs::path& job_file) {
  std::error_code error;
  for (const fs::path& candidate : {workdir / data, job_file.parent_path() / data}) {
    if (fs::is_regular_file(candidate, error)) return fs::canonical(candidate, error);
  }
  if (data.is_absolute() && !fs::exists(data, error))
    return std::nullopt;  // The nodes may have it.
  return absl::InvalidArgumentError(absl::StrCat(
      "`trainer.data` names ", Quoted(data.native()), ", but there is no such file in ",
      Printable(workdir.native()), job_file.empty() ? "" : " or beside the job file"));
}

}  // namespace

absl::StatusOr<v1::ParseJobRequest> ReadJobRequest(const JobArguments& arguments) {
  const std::string& file = arguments.file;
  if ((file.empty() && arguments.command.empty() && arguments.overrides.empty()) ||
      file.ends_with(".py") || file.ends_with(".sh")) {
    return absl::InvalidArgumentError(kUsage);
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
  return request;
}

absl::StatusOr<JobInput> ParseJob(const Client& client, const v1::ParseJobRequest& request,
                                  const JobArguments& arguments) {
  ASSIGN_OR_RETURN(const v1::ParseJobResponse parsed, client.Parse(request));
  fs::path named = arguments.workdir;
  if (named.empty() && !parsed.workdir().empty()) {
    named = fs::path(arguments.file).parent_path() / parsed.workdir();
  }
  std::error_code error;
  JobInput input = {.spec = parsed.spec(),
                    .workdir = fs::canonical(named.empty() ? "." : named, error),
                    .workdir_was_named = !named.empty()};
  if (!fs::is_directory(input.workdir, error)) {
    return absl::InvalidArgumentError(
        absl::StrCat("the workdir ", Quoted(named.native()),
                     " is not a folder; in a job file, its path starts at that file's folder"));
  }
  if (input.spec.has_trainer()) {
    ASSIGN_OR_RETURN(input.trainer_data,
                     FindTrainerData(input.spec.trainer().data(), input.workdir, arguments.file));
  }
  return input;
}

absl::StatusOr<LocalFiles> GatherFiles(JobInput& input) {
  FolderScan scan;
  // The trainer reads nothing but its data.
  if (!input.spec.has_trainer() || input.workdir_was_named) {
    ASSIGN_OR_RETURN(scan, ScanWorkdir(input.workdir));
  }
  if (const size_t count = scan.left_out.size(); count > 0) {
    Say(absl::StrCat("warning: the workdir is sent without ", scan.left_out.front(),
                     count > 1 ? absl::StrCat(" and ", count - 1, " more") : ""));
  }
  if (!input.trainer_data) return std::move(scan.files);
  const fs::path& data = *input.trainer_data;
  std::string path = data.lexically_relative(input.workdir);
  if (!scan.files.contains(path) || !IsUtf8(path)) {
    const Tree taken = TreeOf(scan.files);
    path = Printable(fs::path(input.spec.trainer().data()).filename().native());
    while (Collides(taken, path)) path.insert(0, "_");
    ASSIGN_OR_RETURN(scan.files[path], ScanFile(data, path));
  }
  input.spec.mutable_trainer()->set_data(path);
  return std::move(scan.files);
}

absl::StatusOr<v1::JobSpec> SpecForThisMachine(JobInput input, const v1::Node& node) {
  v1::JobSpec& spec = input.spec;
  for (const fs::path& path : {input.workdir, input.trainer_data.value_or("")}) {
    if (IsUtf8(path.native())) continue;
    return absl::InvalidArgumentError(Quoted(path.native()) + " is not UTF-8; rename it");
  }
  spec.mutable_workdir()->set_path(input.workdir);
  if (input.trainer_data) spec.mutable_trainer()->set_data(*input.trainer_data);
  ChooseDefaultGpus(node, spec);
  return std::move(spec);
}

}  // namespace muster::cli
