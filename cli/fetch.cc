#include "cli/fetch.h"

#include "cli/commands.h"
#include "cli/transfer_bar.h"
#include "cli/views.h"
#include "common/jobs/states.h"
#include "common/status/macros.h"
#include "common/text/printable.h"
#include "common/text/words.h"
#include "sdk/cpp/workdir.h"

namespace muster::cli {
namespace {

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

// A private run's cluster is gone, but its files were fetched as it ended.
Result FetchPrivateOutput(const fs::path& found, const fs::path& to) {
  std::error_code error;
  if (!to.empty() && !fs::equivalent(found, to, error)) {
    RETURN_IF_ERROR(MakeFolders(to));
    for (const auto& entry : fs::recursive_directory_iterator(found, error)) {
      const fs::path copy = to / entry.path().lexically_relative(found);
      if (fs::is_symlink(copy, error) && !fs::is_directory(entry.symlink_status(error)))
        fs::remove(copy, error);
    }
    using enum fs::copy_options;
    fs::copy(found, to, recursive | overwrite_existing | copy_symlinks, error);
    if (error) return FileError("copy to", to, error);
  }
  Say(Printable(absl::StrCat("the files of the private run ", found.filename().native(), " are in ",
                             (to.empty() ? found : to).native())));
  return 0;
}

absl::Status FetchJob(const Client& client, const v1::Job& job, const fs::path& folder,
                      int attempt) {
  if (job.collected()) {
    return absl::AbortedError(absl::StrCat(
        "the files of ", Title(job),
        " have been deleted for their age; the coordinator's --retention says how long they stay"));
  }
  ASSIGN_OR_RETURN(const bool had_files, FetchFiles(client, job, folder, attempt));
  if (!IsFinalState(job.state())) {
    Say(absl::StrCat(Title(job), " is still ", job.state(),
                     ": checkpoints can be fetched as they are announced, outputs once it ends"));
  } else if (!had_files) {
    Say(Title(job) + " left no files");
  }
  return absl::OkStatus();
}

}  // namespace

fs::path DefaultFetchFolder(const v1::Job& job) {
  return fs::path(kOutputFolderName) / absl::StrCat(job.name(), "-", job.id());
}

absl::StatusOr<bool> FetchFiles(const Client& client, const v1::Job& job, const fs::path& folder,
                                int attempt) {
  ASSIGN_OR_RETURN(const Tree files, client.ListFiles(job.id(), attempt));
  if (files.empty()) return false;
  {
    TransferBar bar;
    RETURN_IF_ERROR(client.WithTransfer(
        [&](const Transfer& transfer) { return transfer.Download(files, folder); },
        {.on_progress = bar.listener()}));
  }
  int64_t bytes = 0;
  for (const auto& [path, entry] : files) bytes += entry.size_bytes();
  Say(absl::StrCat("fetched ", Count(std::ssize(files), "file"), " (", FormatBytes(bytes),
                   ") into ", Printable(folder.native())));
  return true;
}

Result Fetch(const Arguments& arguments) {
  if (!HasConfig(arguments) && arguments.attempt == 0) {
    if (const std::optional<fs::path> found = FindPrivateOutput(arguments.job)) {
      return FetchPrivateOutput(*found, arguments.to);
    }
    return absl::UnavailableError(absl::StrCat("no cluster is configured, and no private run of ",
                                               Quoted(arguments.job),
                                               " has left files in ./muster-output; what a private "
                                               "run writes to its workdir is there already"));
  }
  ASSIGN_OR_RETURN(const Client client, Connect(arguments));
  ASSIGN_OR_RETURN(const std::vector<v1::Job> jobs, client.FindJobs(arguments.job));
  const v1::Job& first = jobs.front();
  const fs::path to = arguments.to;
  if (!IsSweepOf(arguments.job, first)) {
    const fs::path folder = to.empty() ? DefaultFetchFolder(first) : to;
    RETURN_IF_ERROR(FetchJob(client, first, folder, arguments.attempt));
    return 0;
  }
  int exit_code = 0;
  for (const v1::Job& job : jobs) {
    const fs::path folder = to.empty() ? DefaultFetchFolder(job) : to / job.name();
    absl::Status status = FetchJob(client, job, folder, arguments.attempt);
    if (IsTransient(status)) return status;
    if (!status.ok()) exit_code = ExitCodeOf(status);
  }
  return exit_code;
}

}  // namespace muster::cli
