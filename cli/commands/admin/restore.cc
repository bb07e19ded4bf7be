// Only the coordinator reads what is in a backup.
#include <unistd.h>

#include <map>

#include "cli/parser/command_line.h"
#include "cli/parser/flags.h"
#include "common/text/units.h"
#include "muster/v1/backup.grpc.pb.h"

namespace muster::cli {
namespace {

struct RestoreArguments {
  std::string file;
  bool overwrite = false;
  std::map<std::string, std::string> destination;  // By the coordinator's flag.
};

Result Restore(const RestoreArguments& arguments, const ClusterConfig& cluster) {
  std::vector<std::string> words = {"muster-coordinator", "restore", "--from=" + arguments.file};
  if (arguments.overwrite) words.emplace_back("--overwrite");
  for (const auto& [flag, value] : arguments.destination) {
    if (value.empty()) continue;
    if (arguments.destination.at("--state-dir").empty()) {
      return absl::InvalidArgumentError(flag + " needs --state-dir DIR, the coordinators' folder");
    }
    words.push_back(absl::StrCat(flag, "=", value));
  }
  if (!arguments.destination.at("--state-dir").empty()) return BecomeProgram(std::move(words));
  if (!arguments.overwrite) {
    return absl::InvalidArgumentError(
        "this would drop all that the cluster has done since the backup; add --overwrite to do "
        "so, or --state-dir DIR to restore into a new place");
  }
  const absl::StatusOr<Fd> file = OpenFile(arguments.file, O_RDONLY);
  if (!file.ok()) return absl::InvalidArgumentError(file.status().message());
  ASSIGN_OR_RETURN(const Connection connection, cluster.CheckedConnection());
  v1::BackupService::Stub service(OpenChannel(connection));
  grpc::ClientContext call;
  v1::RestoreBackupResponse response;
  const auto writer = service.RestoreBackup(&call, &response);
  absl::Status read;
  for (v1::RestoreBackupRequest request;;) {
    std::string& data = *request.mutable_data();
    data.resize(kMiB);
    const ssize_t size = TEMP_FAILURE_RETRY(::read(file->get(), data.data(), data.size()));
    if (size < 0) read = FileError("read", arguments.file);
    data.resize(std::max<ssize_t>(size, 0));
    if (data.empty() || !writer->Write(request)) break;
  }
  writer->WritesDone();  // It refuses a backup that ends early.
  read.Update(
      ExplainLoss(writer->Finish(), "it may not have restored the backup, so run this again"));
  RETURN_IF_ERROR(read);
  Say(response.summary());
  return 0;
}

}  // namespace

Command RestoreCommand() {
  const auto to = std::make_shared<RestoreArguments>();
  const auto place = [&](Text flag, Text value_name, Text help) {
    return PathValue(flag, value_name, to->destination[flag], help);
  };
  return {
      .name = "restore",
      .summary = "Set the cluster back to a backup, or move it to another folder or store",
      .details =
          "Without `--state-dir`, it goes through the running coordinator, and needs "
          "`--overwrite`, since all that the cluster has done since the backup is lost.",
      .example =
          "muster restore cluster.backup --state-dir /shared/muster --store postgres://db/muster",
      .parameters = {Required(PathValue("FILE", "", to->file, "From `muster backup`")),
                     Switch("--overwrite", to->overwrite, "Replace the cluster that is there"),
                     place("--state-dir", "DIR",
                           "Into this folder, and not through a running coordinator"),
                     place("--store", "URL", "With --state-dir: into PostgreSQL"),
                     place("--secret-key", "FILE", "With --state-dir: where that key goes"),
                     place("--blob-dir", "DIR", "With --state-dir: where jobs' files go"),
                     place("--blob-store", "URL", "With --state-dir: the bucket where they go")},
      .run = Bind(Restore, to)};
}

}  // namespace muster::cli
