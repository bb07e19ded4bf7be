#include "cli/job/fetch.h"
#include "cli/parser/flags.h"
#include "common/files/unpack.h"
#include "sdk/cpp/fetch_folder.h"
#include "sdk/cpp/workdir.h"

namespace muster::cli {
namespace {

struct FetchArguments {
  std::string job;
  std::string to;
  std::optional<int> attempt;
  bool all = false;
  bool force = false;
};

// The newest folder that a private run of this id or name has left here.
std::optional<fs::path> FindPrivateOutput(const std::string& job) {
  std::optional<fs::path> newest;
  std::error_code error;
  for (fs::directory_iterator it(kOutputFolderName, error), end; it != end; it.increment(error)) {
    const std::string folder = it->path().filename();
    const size_t id_start = folder.rfind("-j-");
    if (id_start == std::string::npos) continue;
    if (folder.substr(0, id_start) != job && folder.substr(id_start + 1) != job) continue;
    if (!newest || it->last_write_time(error) > fs::last_write_time(*newest, error)) newest = *it;
  }
  return newest;
}

absl::Status CopyFetched(const fs::path& from, const fs::path& to, const FetchOptions& options) {
  ASSIGN_OR_RETURN(FolderScan scan, ScanFolder(from));
  std::map<std::string, fs::path> sources;  // By digest.
  for (auto& [path, file] : scan.files) {
    if (!NeedsHashing(file)) continue;
    RETURN_IF_ERROR(HashFile(file));
    file.entry.set_modified_nanos(file.stamp.modified_nanos);
    sources[file.entry.digest()] = file.location;
  }
  for (const std::string& left_out : scan.left_out) Say("warning: not copied: " + left_out);
  const auto copy_file = [&](const v1::FileEntry& entry, const fs::path& path) {
    return Unpacker::CopyAs(entry, sources.at(entry.digest()), path);
  };
  const auto copy = [&](const Tree& lacked) -> absl::Status {
    Unpacker unpacker(lacked, to);
    RETURN_IF_ERROR(unpacker.Start());
    for (const auto& [digest, size] : unpacker.Missing()) {
      RETURN_IF_ERROR(unpacker.Make(digest, copy_file));
    }
    return absl::OkStatus();
  };
  ASSIGN_OR_RETURN(const Fetched fetched, FetchInto(to, TreeOf(scan.files), options, copy));
  return fetched.Check();
}

// A private run's cluster is gone, but its files were fetched as it ended.
Result FetchPrivateOutput(const fs::path& found, const fs::path& to, const FetchOptions& options) {
  if (std::error_code ignored; !to.empty() && !fs::equivalent(found, to, ignored)) {
    RETURN_IF_ERROR(CopyFetched(found, to, options));
  }
  Say(Printable(absl::StrCat("the files of the private run ", found.filename().native(), " are in ",
                             (to.empty() ? found : to).native())));
  return 0;
}

absl::Status FetchJob(const Client& client, const v1::Job& job, const fs::path& folder,
                      const FetchOptions& options) {
  ASSIGN_OR_RETURN(const bool had_files, FetchFiles(client, job, folder, options));
  if (!HasEnded(job)) {
    Say(absl::StrCat(Title(job), " is still ", job.state(),
                     ": fetch brings what has been stored so far"));
  } else if (!had_files) {
    Say(Title(job) + " left no files");
  }
  return absl::OkStatus();
}

Result Fetch(const FetchArguments& arguments, const ClusterConfig& cluster) {
  const FetchOptions options = {
      .attempt = arguments.attempt.value_or(0), .all = arguments.all, .force = arguments.force};
  if (!cluster.Exists() && options.attempt == 0) {
    if (const std::optional<fs::path> found = FindPrivateOutput(arguments.job)) {
      return FetchPrivateOutput(*found, arguments.to, options);
    }
    return absl::UnavailableError(absl::StrCat("no cluster is configured, and no private run of ",
                                               Quoted(arguments.job),
                                               " has left files in ./muster-output; what a private "
                                               "run writes to its workdir is there already"));
  }
  ASSIGN_OR_RETURN(const Client client, cluster.Connect());
  ASSIGN_OR_RETURN(const std::vector<v1::Job> jobs, client.FindJobs(arguments.job));
  const v1::Job& first = jobs.front();
  const fs::path to = arguments.to;
  if (!IsSweepOf(arguments.job, first)) {
    const fs::path folder = to.empty() ? DefaultFetchFolder(first) : to;
    RETURN_IF_ERROR(FetchJob(client, first, folder, options));
    return 0;
  }
  int exit_code = 0;
  for (const v1::Job& job : jobs) {
    const fs::path folder = to.empty() ? DefaultFetchFolder(job) : to / job.name();
    absl::Status status = FetchJob(client, job, folder, options);
    if (IsTransient(status)) return status;
    if (!status.ok()) exit_code = ExitCodeOf(status);
  }
  return exit_code;
}

}  // namespace

Command FetchCommand() {
  const auto to = std::make_shared<FetchArguments>();
  return {
      .name = "fetch",
      .summary = "Bring back a job's outputs and checkpoints",
      .details =
          "While the job runs, it brings what has been stored so far. Each of a sweep's jobs gets "
          "a folder of its own.",
      .example = "muster fetch train --to results",
      .parameters = {JobWord(to->job, Completion::kJobsAndSweeps),
                     PathValue("--to", "DIR", to->to, "Where to (default: muster-output/NAME-ID)"),
                     Number("--attempt", to->attempt, "The files as this attempt left them"),
                     Switch("--all", to->all, "Also what the job's `outputs` leave out"),
                     Switch("--force", to->force, "Also replace files that fetch did not write")},
      .run = Bind(Fetch, to)};
}

}  // namespace muster::cli
