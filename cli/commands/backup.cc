// `muster backup` and `muster restore`. Only the coordinator reads what is in a backup.
#include "cli/commands/backup.h"

#include <unistd.h>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_split.h"
#include "cli/commands/parameters.h"
#include "cli/local/direct_connection.h"
#include "common/files/digest.h"
#include "common/os/exec_words.h"
#include "common/os/private_output.h"
#include "common/os/process.h"
#include "common/rpc/backup_trailer.h"
#include "common/rpc/channel.h"
#include "common/status/macros.h"
#include "common/text/printable.h"
#include "common/text/units.h"
#include "muster/v1/backup.grpc.pb.h"

namespace muster::cli {
namespace {

absl::StatusOr<std::unique_ptr<v1::BackupService::Stub>> ConnectForBackup(
    const Arguments& arguments) {
  ASSIGN_OR_RETURN(const Connection connection, CheckedConnection(arguments));
  return v1::BackupService::NewStub(OpenChannel(connection));
}

absl::Status Explained(const grpc::Status& ending, std::string_view consequence) {
  absl::Status status = FromGrpc(ending);
  if (!IsTransient(status)) return status;
  return absl::UnavailableError(
      absl::StrCat("lost the coordinator (", status.message(), "); ", consequence));
}

struct Downloaded {
  int64_t size = 0;
  std::vector<std::string> losses;  // The files that it lacks, in words.
};

absl::StatusOr<Downloaded> Download(const Arguments& arguments, const Fd& file,
                                    const fs::path& path) {
  ASSIGN_OR_RETURN(const auto service, ConnectForBackup(arguments));
  v1::ReadBackupRequest request;
  request.set_without_secret_key(arguments.without_secret_key);
  grpc::ClientContext call;
  const auto reader = service->ReadBackup(&call, request);
  absl::Status written;
  Downloaded backup;
  for (v1::ReadBackupResponse response; reader->Read(&response);) {
    if (written.ok()) written = WriteAll(file, response.data(), path);
    if (!written.ok()) call.TryCancel();
    backup.size += std::ssize(response.data());
  }
  written.Update(Explained(reader->Finish(), "the backup is not whole, so run this again"));
  if (!written.ok()) return written;
  const auto& trailers = call.GetServerTrailingMetadata();
  if (const auto losses = trailers.find(kBackupLossesTrailer); losses != trailers.end()) {
    const std::string_view text(losses->second.data(), losses->second.size());
    backup.losses = absl::StrSplit(text, '\n', absl::SkipEmpty());
  }
  return backup;
}

// The file appears, or replaces another, only once it is whole and on the disk.
absl::StatusOr<Downloaded> DownloadToFile(const Arguments& arguments, const fs::path& path) {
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
  ASSIGN_OR_RETURN(Downloaded backup, Download(arguments, file, path));
  const bool is_named = unnamed.empty() || ::linkat(AT_FDCWD, unnamed.c_str(), AT_FDCWD,
                                                    partial.c_str(), AT_SYMLINK_FOLLOW) == 0;
  if (!is_named || ::fsync(file.get()) != 0 || ::rename(partial.c_str(), path.c_str()) != 0) {
    return FileError("write", path);
  }
  RETURN_IF_ERROR(SyncPath(folder));
  return backup;
}

Result BecomeCoordinator(const Arguments& arguments) {
  std::vector<std::string> words = {SiblingProgram("muster-coordinator"), "restore",
                                    "--from=" + arguments.backup};
  if (arguments.overwrite) words.emplace_back("--overwrite");
  for (const auto& [flag, value] : arguments.restore_into) words.push_back(flag + "=" + value);
  ::execv(words.front().c_str(), Pointers(words).data());
  return FileError("start", words.front());
}

Result Backup(const Arguments& arguments) {
  const bool is_piped = arguments.backup == "-";
  if (is_piped && IsTerminal(STDOUT_FILENO)) {
    return absl::InvalidArgumentError("a backup is not for a terminal; name a file, or use a pipe");
  }
  if (is_piped) MakeOutputPrivate();
  ASSIGN_OR_RETURN(const Downloaded backup,
                   is_piped ? Download(arguments, Fd(::dup(STDOUT_FILENO)), "standard output")
                            : DownloadToFile(arguments, arguments.backup));
  Say(absl::StrCat("backed up ", FormatBytes(backup.size),
                   "; keep it private: it holds the cluster's keys"));
  if (backup.losses.empty()) return 0;
  for (const std::string& loss : backup.losses) Say("damaged or lost: " + Printable(loss));
  return absl::DataLossError(
      "the backup can be restored, but lacks those files; keep an older one that has them, and "
      "check the coordinator's disk");
}

Result Restore(const Arguments& arguments) {
  if (arguments.restore_into.contains("--state-dir")) return BecomeCoordinator(arguments);
  if (!arguments.restore_into.empty()) {
    return absl::InvalidArgumentError(absl::StrCat(
        arguments.restore_into.begin()->first, " needs --state-dir DIR, the coordinators' folder"));
  }
  if (!arguments.overwrite) {
    return absl::InvalidArgumentError(
        "this would drop all that the cluster has done since the backup; add --overwrite to do "
        "so, or --state-dir DIR to restore into a new place");
  }
  const absl::StatusOr<Fd> file = OpenFile(arguments.backup, O_RDONLY);
  if (!file.ok()) return absl::InvalidArgumentError(file.status().message());
  ASSIGN_OR_RETURN(const auto service, ConnectForBackup(arguments));
  grpc::ClientContext call;
  v1::RestoreBackupResponse response;
  const auto writer = service->RestoreBackup(&call, &response);
  absl::Status read;
  for (v1::RestoreBackupRequest request;;) {
    std::string& data = *request.mutable_data();
    data.resize(kMiB);
    const ssize_t size = TEMP_FAILURE_RETRY(::read(file->get(), data.data(), data.size()));
    if (size < 0) read = FileError("read", arguments.backup);
    data.resize(std::max<ssize_t>(size, 0));
    if (data.empty() || !writer->Write(request)) break;
  }
  writer->WritesDone();  // It refuses a backup that ends early.
  read.Update(
      Explained(writer->Finish(), "it may not have restored the backup, so run this again"));
  RETURN_IF_ERROR(read);
  Say(response.summary());
  return 0;
}

Parameter FileWord(std::string help) {
  return {.names = "FILE",
          .help = std::move(help),
          .take = IntoPath(&Arguments::backup),
          .offer = Offer::kFiles,
          .count = Parameter::Count::kRequired};
}

// One that the coordinator's program reads.
Parameter Destination(const std::string& flag, std::string value_name, std::string help) {
  return {flag, std::move(value_name), std::move(help),
          IntoPath([flag](Arguments& to) -> auto& { return to.restore_into[flag]; }),
          Offer::kFiles};
}

}  // namespace

std::vector<Command> BackupCommands() {
  return {
      {"backup",
       Backup,
       "Copy the cluster's jobs, files, logs and keys into one file, while it runs",
       "muster backup cluster.backup",
       {FileWord("Where to, or - for standard output"),
        Switch("--overwrite", &Arguments::overwrite, "Replace the file if it exists"),
        Switch("--without-secret-key", &Arguments::without_secret_key,
               "Leave out the key to users' secrets")}},
      {"restore",
       Restore,
       "Set the cluster back to a backup, or move it to another folder or store",
       "muster restore cluster.backup --state-dir /shared/muster --store postgres://db/muster",
       {FileWord("From `muster backup`"),
        Switch("--overwrite", &Arguments::overwrite, "Replace the cluster that is there"),
        Destination("--state-dir", "DIR",
                    "Into this folder, and not through a running coordinator"),
        Destination("--store", "URL", "With --state-dir: into PostgreSQL"),
        Destination("--secret-key", "FILE", "With --state-dir: where that key goes"),
        Destination("--blob-dir", "DIR", "With --state-dir: where jobs' files go")}},
  };
}

}  // namespace muster::cli
