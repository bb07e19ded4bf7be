#include <unistd.h>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_split.h"
#include "cli/parser/flags.h"
#include "common/files/digest.h"
#include "common/os/private_output.h"
#include "common/rpc/backup_trailer.h"
#include "common/text/units.h"
#include "muster/v1/backup.grpc.pb.h"

namespace muster::cli {
namespace {

struct BackupArguments {
  std::string file;
  bool overwrite = false;
  bool without_secret_key = false;
};

struct Downloaded {
  int64_t size = 0;
  std::vector<std::string> losses;  // The files that it lacks, in words.
};

absl::StatusOr<Downloaded> Download(const BackupArguments& arguments, const ClusterConfig& cluster,
                                    const Fd& file, const fs::path& path) {
  ASSIGN_OR_RETURN(const Connection connection, cluster.CheckedConnection());
  v1::BackupService::Stub service(OpenChannel(connection));
  v1::ReadBackupRequest request;
  request.set_without_secret_key(arguments.without_secret_key);
  grpc::ClientContext call;
  const auto reader = service.ReadBackup(&call, request);
  absl::Status written;
  Downloaded backup;
  for (v1::ReadBackupResponse response; reader->Read(&response);) {
    if (written.ok()) written = WriteAll(file, response.data(), path);
    if (!written.ok()) call.TryCancel();
    backup.size += std::ssize(response.data());
  }
  written.Update(ExplainLoss(reader->Finish(), "the backup is not whole, so run this again"));
  if (!written.ok()) return written;
  const auto& trailers = call.GetServerTrailingMetadata();
  if (const auto losses = trailers.find(kBackupLossesTrailer); losses != trailers.end()) {
    const std::string_view text(losses->second.data(), losses->second.size());
    backup.losses = absl::StrSplit(text, '\n', absl::SkipEmpty());
  }
  return backup;
}

// The file appears, or replaces another, only once it is whole and on the disk.
absl::StatusOr<Downloaded> DownloadToFile(const BackupArguments& arguments,
                                          const ClusterConfig& cluster, const fs::path& path) {
  std::error_code ignored;
  if (fs::exists(path, ignored) && !(arguments.overwrite && fs::is_regular_file(path, ignored))) {
    return absl::InvalidArgumentError(
        absl::StrCat(Printable(path.native()),
                     " exists; name a new file, or add --overwrite to replace a backup"));
  }
  const fs::path partial = absl::StrCat(path.native(), ".partial-", RandomHex(4));
  const fs::path folder = fs::absolute(path).parent_path();
  // Without a name where the file system allows it, so that Ctrl-C leaves nothing behind.
  Fd file(::open(folder.c_str(), O_WRONLY | O_TMPFILE | O_CLOEXEC, 0600));
  const std::string unnamed = file.valid() ? absl::StrCat("/proc/self/fd/", file.get()) : "";
  if (!file.valid())
    file = Fd(::open(partial.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
  if (!file.valid()) return FileError("write", path);
  const absl::Cleanup remove = [&] { ::unlink(partial.c_str()); };
  ASSIGN_OR_RETURN(Downloaded backup, Download(arguments, cluster, file, path));
  const bool is_named = unnamed.empty() || ::linkat(AT_FDCWD, unnamed.c_str(), AT_FDCWD,
                                                    partial.c_str(), AT_SYMLINK_FOLLOW) == 0;
  if (!is_named || ::fsync(file.get()) != 0 || ::rename(partial.c_str(), path.c_str()) != 0) {
    return FileError("write", path);
  }
  RETURN_IF_ERROR(SyncPath(folder));
  return backup;
}

Result Backup(const BackupArguments& arguments, const ClusterConfig& cluster) {
  const bool is_piped = arguments.file == "-";
  if (is_piped && IsTerminal(STDOUT_FILENO)) {
    return absl::InvalidArgumentError("a backup is not for a terminal; name a file, or use a pipe");
  }
  if (is_piped) MakeOutputPrivate();
  ASSIGN_OR_RETURN(const Downloaded backup,
                   is_piped
                       ? Download(arguments, cluster, Fd(::dup(STDOUT_FILENO)), "standard output")
                       : DownloadToFile(arguments, cluster, arguments.file));
  Say(absl::StrCat("backed up ", FormatBytes(backup.size),
                   "; keep it private: it holds the cluster's keys"));
  if (backup.losses.empty()) return 0;
  for (const std::string& loss : backup.losses) Say("damaged or lost: " + Printable(loss));
  return absl::DataLossError(
      "the backup can be restored, but lacks those files; keep an older one that has them, and "
      "check the coordinator's disk");
}

}  // namespace

Command BackupCommand() {
  const auto to = std::make_shared<BackupArguments>();
  return {.name = "backup",
          .summary = "Copy the cluster's jobs, files, logs and keys into one file, while it runs",
          .details = "Keep the file private, since it holds the cluster's keys.",
          .example = "muster backup cluster.backup",
          .parameters = {Required(PathValue("FILE", "", to->file,
                                            "Where to, or `-` for standard output")),
                         Switch("--overwrite", to->overwrite, "Replace the file if it exists"),
                         Switch("--without-secret-key", to->without_secret_key,
                                "Leave out the key to users' secrets")},
          .run = Bind(Backup, to)};
}

}  // namespace muster::cli
