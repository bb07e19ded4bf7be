// The commands about how the cluster is shared and used.
#include <unistd.h>

#include "absl/strings/str_join.h"
#include "cli/commands/commands.h"
#include "cli/views/sharing_views.h"
#include "common/rpc/time.h"
#include "common/status/macros.h"
#include "common/text/printable.h"
#include "common/text/words.h"

namespace muster::cli {
namespace {

absl::Status WriteNewFile(const fs::path& path, std::string_view text, bool may_replace) {
  ASSIGN_OR_RETURN(const Fd file,
                   OpenFile(path, O_WRONLY | O_CREAT | (may_replace ? O_TRUNC : O_EXCL), 0666));
  absl::Status written = WriteAll(file, text, path);
  if (!written.ok()) ::unlink(path.c_str());  // Half a trace would pass for a whole one.
  return written;
}

}  // namespace

Result Queues(const Arguments& arguments) {
  RETURN_IF_ERROR(CheckOneFormat(arguments));
  ASSIGN_OR_RETURN(const Client client, Connect(arguments));
  ASSIGN_OR_RETURN(const v1::ListQueuesResponse shares, client.ListQueues());
  Result printed = Print(arguments.json  ? ToJson(shares)
                         : arguments.csv ? QueuesAsCsv(shares)
                                         : FormatQueues(shares));
  if (!shares.config_error().empty()) {
    Write(STDERR_FILENO,
          absl::StrCat(Paint("WARNING: the coordinator has rejected its config file, and these are "
                             "its earlier rules:",
                             Colour::kRed, STDERR_FILENO),
                       " ", PrintableLines(shares.config_error()), "\n"));
  }
  return printed;
}

Result Usage(const Arguments& arguments) {
  RETURN_IF_ERROR(CheckOneFormat(arguments));
  if (arguments.since && arguments.until && *arguments.since >= *arguments.until) {
    return absl::InvalidArgumentError(
        "--since must be before --until; a duration counts back from now, as in --since 14d "
        "--until 7d");
  }
  const std::vector<std::string>& keys = arguments.by.empty() ? kUsageKeys : arguments.by;
  v1::GetUsageRequest request;
  request.mutable_by()->Add(keys.begin(), keys.end());
  if (arguments.since) *request.mutable_since() = ToProto(*arguments.since);
  if (arguments.until) *request.mutable_until() = ToProto(*arguments.until);
  ASSIGN_OR_RETURN(const Client client, Connect(arguments));
  ASSIGN_OR_RETURN(const v1::GetUsageResponse usage, client.GetUsage(request));
  if (arguments.json) return Print(ToJson(usage));
  return Print(arguments.csv ? UsageAsCsv(usage, keys) : FormatUsage(usage, keys));
}

Result History(const Arguments& arguments) {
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
  ASSIGN_OR_RETURN(const Client client, Connect(arguments));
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

Result Reload(const Arguments& arguments) {
  ASSIGN_OR_RETURN(const Client client, Connect(arguments));
  ASSIGN_OR_RETURN(const v1::ReloadConfigResponse reloaded, client.ReloadConfig());
  if (arguments.json) return Print(ToJson(reloaded));
  Say("the coordinator has applied its config file");
  if (!reloaded.needs_restart().empty()) {
    Say("warning: these take effect only at its next start: " +
        absl::StrJoin(reloaded.needs_restart(), ", "));
  }
  return 0;
}

}  // namespace muster::cli
