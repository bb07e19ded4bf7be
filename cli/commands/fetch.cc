#include "cli/commands/fetch.h"

#include "cli/commands/commands.h"
#include "cli/terminal/transfer_bar.h"
#include "cli/views/views.h"
#include "common/files/unpack.h"
#include "common/jobs/states.h"
#include "common/status/macros.h"
#include "common/text/printable.h"
#include "common/text/words.h"
#include "sdk/cpp/fetch_folder.h"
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

}  // namespace

fs::path DefaultFetchFolder(const v1::Job& job) {
  return fs::path(kOutputFolderName) / absl::StrCat(job.name(), "-", job.id());
}

absl::StatusOr<bool> FetchFiles(const Client& client, const v1::Job& job, const fs::path& folder,
                                FetchOptions options) {
  const auto fetch = [&] {
    TransferBar bar;
    options.on_progress = bar.listener();
    return client.Fetch(job.id(), folder, options);
  };
  ASSIGN_OR_RETURN(const Fetched fetched, fetch());
  if (fetched.files > 0) {
    const std::string what = fetched.damage.ok() ? absl::StrCat(Count(fetched.files, "file"), " (",
                                                                FormatBytes(fetched.bytes), ")")
                                                 : "the intact files";
    Say(absl::StrCat("fetched ", what, " into ", Printable(folder.native())));
  }
  if (const absl::Status lack = fetched.Check(); !lack.ok()) {
    return absl::Status(lack.code(), absl::StrCat(Printable(folder.native()), " lacks files of ",
                                                  Title(job), ": ", lack.message()));
  }
  return fetched.files > 0;
}

Result Fetch(const Arguments& arguments) {
  const FetchOptions options = {
      .attempt = arguments.attempt, .all = arguments.all_files, .force = arguments.force};
  if (!HasConfig(arguments) && arguments.attempt == 0) {
    if (const std::optional<fs::path> found = FindPrivateOutput(arguments.job)) {
      return FetchPrivateOutput(*found, arguments.to, options);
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

}  // namespace muster::cli
