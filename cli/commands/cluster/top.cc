#include "absl/time/clock.h"
#include "cli/parser/flags.h"
#include "cli/views/node_views.h"

namespace muster::cli {
namespace {

constexpr absl::Duration kTopInterval = absl::Seconds(2);

struct TopArguments {
  bool once = false;
  Format format = Format::kText;
};

Result Top(const TopArguments& arguments, const ClusterConfig& cluster) {
  ASSIGN_OR_RETURN(const Client client, cluster.Connect());
  for (;; absl::SleepFor(kTopInterval)) {
    ASSIGN_OR_RETURN(const v1::ListNodesResponse list, client.ListNodes());
    if (arguments.format == Format::kJson) return Print(ToJson(list));
    if (arguments.once || !IsTerminal(STDOUT_FILENO)) return Print(FormatTop(list));
    RETURN_IF_ERROR(Print(std::string(kClearScreen) + FormatTop(list)).status());
  }
}

}  // namespace

Command TopCommand() {
  const auto to = std::make_shared<TopArguments>();
  return {.name = "top",
          .summary = "Watch each GPU's load, memory, temperature and power",
          .details = "On a terminal, the table is refreshed every 2 seconds.",
          .example = "muster top --once",
          .parameters = {OutputFlag(to->format),
                         Switch("--once", to->once, "Print it once, as away from a terminal")},
          .run = Bind(Top, to)};
}

}  // namespace muster::cli
