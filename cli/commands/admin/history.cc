#include <unistd.h>

#include "cli/parser/flags.h"
#include "common/rpc/time.h"
#include "common/text/words.h"

namespace muster::cli {
namespace {

struct HistoryArguments {
  std::string to;
  std::optional<absl::Time> since;
  bool force = false;
};

absl::Status WriteNewFile(const fs::path& path, std::string_view text, bool may_replace) {
  ASSIGN_OR_RETURN(const Fd file,
                   OpenFile(path, O_WRONLY | O_CREAT | (may_replace ? O_TRUNC : O_EXCL), 0666));
  absl::Status written = WriteAll(file, text, path);
  if (!written.ok()) ::unlink(path.c_str());  // Half a trace would pass for a whole one.
  return written;
}

Result History(const HistoryArguments& arguments, const ClusterConfig& cluster) {
  // A folder such as "-x" must not become a flag in the printed command.
  const fs::path folder = (arguments.to.starts_with('-') ? "./" : "") + arguments.to;
  const fs::path fleet = folder / "fleet.yaml";
  const fs::path trace = folder / "trace.csv";
  for (const fs::path& path : {fleet, trace}) {
    std::error_code ignored;
    if (arguments.force || !fs::exists(fs::symlink_status(path, ignored))) continue;
    return absl::InvalidArgumentError(Printable(path.native()) +
                                      " exists; name another folder, or replace it with --force");
  }
  v1::ExportHistoryRequest request;
  if (arguments.since) *request.mutable_since() = ToProto(*arguments.since);
  ASSIGN_OR_RETURN(const Client client, cluster.Connect());
  ASSIGN_OR_RETURN(const v1::ExportHistoryResponse history, client.ExportHistory(request));
  RETURN_IF_ERROR(MakeFolders(folder));
  RETURN_IF_ERROR(WriteNewFile(trace, history.trace(), arguments.force));
  RETURN_IF_ERROR(WriteNewFile(fleet, history.fleet(), arguments.force));
  if (history.jobs() == 0) {
    Say(absl::StrCat("wrote the fleet, but there is nothing to replay: no GPU job has finished",
                     arguments.since ? " that was submitted since then" : " yet"));
    return 0;
  }
  Say(absl::StrCat("wrote the fleet and ", Count(history.jobs(), "job"),
                   "; this replays them, and with a higher `count` in fleet.yaml it shows what "
                   "more nodes would do:"));
  return Print(absl::StrCat("muster simulate --cluster ", ShellWord(fleet.native()), " --trace ",
                            ShellWord(trace.native()), "\n"));
}

}  // namespace

Command HistoryCommand() {
  const auto to = std::make_shared<HistoryArguments>();
  return {.name = "history",
          .summary = "Write this cluster's nodes and finished jobs as files for `simulate`",
          .details =
              "It prints the command that replays them. To see what more nodes would have done, "
              "raise a `count` in fleet.yaml and run that command again.",
          .example = "muster history --since 30d --to last-month",
          .parameters = {Required(
                             PathValue("--to", "DIR", to->to, "Where fleet.yaml and trace.csv go")),
                         Moment("--since", to->since, "Only jobs submitted from then on"),
                         Switch("--force", to->force, "Replace those files if they exist")},
          .run = Bind(History, to)};
}

}  // namespace muster::cli
