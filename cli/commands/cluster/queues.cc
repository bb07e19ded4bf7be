#include "cli/parser/flags.h"
#include "cli/views/sharing_views.h"

namespace muster::cli {
namespace {

Result Queues(const Format& format, const ClusterConfig& cluster) {
  ASSIGN_OR_RETURN(const Client client, cluster.Connect());
  ASSIGN_OR_RETURN(const v1::ListQueuesResponse shares, client.ListQueues());
  Result printed = Print(format == Format::kJson  ? ToJson(shares)
                         : format == Format::kCsv ? QueuesAsCsv(shares)
                                                  : FormatQueues(shares));
  if (!shares.config_error().empty()) {
    Write(STDERR_FILENO,
          absl::StrCat(Paint("WARNING: the coordinator has rejected its config file, and these are "
                             "its earlier rules:",
                             v1::STYLE_BAD, STDERR_FILENO),
                       " ", PrintableLines(shares.config_error()), "\n"));
  }
  return printed;
}

}  // namespace

Command QueuesCommand() {
  const auto to = std::make_shared<Format>();
  return {.name = "queues",
          .summary = "Show each queue's quota, each user's share, and the pools",
          .details =
              "In CSV, the first column says whether a row is of a queue, a model, a user or a "
              "pool. It warns if the coordinator has rejected its config file.",
          .example = "muster queues -o csv",
          .parameters = {OutputFlag(*to, /*allows_csv=*/true), CsvFlag(*to)},
          .run = Bind(Queues, to)};
}

}  // namespace muster::cli
