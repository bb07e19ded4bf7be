#include "absl/strings/ascii.h"
#include "cli/parser/flags.h"
#include "cli/views/node_views.h"

namespace muster::cli {
namespace {

struct NodesArguments {
  v1::ListNodesRequest filter;
  Format format = Format::kText;
};

Result Nodes(const NodesArguments& arguments, const ClusterConfig& cluster) {
  ASSIGN_OR_RETURN(const Client client, cluster.Connect());
  ASSIGN_OR_RETURN(const v1::ListNodesResponse list, client.ListNodes(arguments.filter));
  return Print(arguments.format == Format::kJson ? ToJson(list) : FormatNodes(list));
}

}  // namespace

Command NodesCommand() {
  const auto to = std::make_shared<NodesArguments>();
  const auto set_state = [to](Text state) {
    to->filter.set_state(absl::AsciiStrToLower(state));
    return CheckUtf8(state);
  };
  return {.name = "nodes",
          .summary = "List nodes, and what their devices run natively",
          .details = "Whatever keeps jobs off a node or a GPU follows the table.",
          .example = "muster nodes --label site=east",
          .parameters = {OutputFlag(to->format),
                         {"--state",
                          "STATE",
                          "Only one of: ready, draining, unhealthy or lost",
                          set_state,
                          Completion::kNothing,
                          {kApiWords<NodeState>.begin(), kApiWords<NodeState>.end()}},
                         Selector("--label", *to->filter.mutable_labels(),
                                  "Only nodes with this label; may be repeated")},
          .run = Bind(Nodes, to)};
}

}  // namespace muster::cli
