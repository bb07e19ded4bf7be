#include "absl/strings/str_join.h"
#include "cli/parser/flags.h"

namespace muster::cli {
namespace {

Result Reload(const Format& format, const ClusterConfig& cluster) {
  ASSIGN_OR_RETURN(const Client client, cluster.Connect());
  ASSIGN_OR_RETURN(const v1::ReloadConfigResponse reloaded, client.ReloadConfig());
  if (format == Format::kJson) return Print(ToJson(reloaded));
  Say("the coordinator has applied its config file");
  if (!reloaded.needs_restart().empty()) {
    Say("warning: these take effect only at its next start: " +
        absl::StrJoin(reloaded.needs_restart(), ", "));
  }
  return 0;
}

}  // namespace

Command ReloadCommand() {
  const auto to = std::make_shared<Format>();
  return {.name = "reload",
          .summary = "Make the coordinator apply its config file now",
          .details =
              "If the file is wrong, it says what is wrong and exits with 2, and the earlier rules "
              "stay.",
          .example = "muster reload --config admin.yaml",
          .parameters = {OutputFlag(*to)},
          .run = Bind(Reload, to)};
}

}  // namespace muster::cli
