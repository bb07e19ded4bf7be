// The commands that look at nodes, and take them in and out of service.
#include "absl/time/clock.h"
#include "cli/commands/commands.h"
#include "cli/views/node_views.h"
#include "common/status/macros.h"
#include "common/text/words.h"

namespace muster::cli {
namespace {

constexpr absl::Duration kTopInterval = absl::Seconds(2);

Result SetDrained(const Arguments& arguments, bool undrain) {
  ASSIGN_OR_RETURN(const Client client, Connect(arguments));
  v1::DrainNodeRequest request;
  request.set_node(arguments.node);
  request.set_device(arguments.gpu);
  request.set_undrain(undrain);
  ASSIGN_OR_RETURN(const v1::DrainNodeResponse response, client.Drain(request));
  const v1::Node& node = response.node();
  const std::string subject =
      (arguments.gpu.empty() ? "" : "GPU " + arguments.gpu + " of ") + node.name();
  if (!undrain) {
    Say(absl::StrCat(subject, " takes no new jobs; the node still runs ",
                     Count(node.job_ids_size(), "job")));
    return 0;
  }
  const int64_t drained = std::ranges::count_if(node.devices(), &v1::Device::drained);
  Say(absl::StrCat(
      subject, " is undrained",
      drained > 0 ? absl::StrCat("; `--gpu` undrains its ", Count(drained, "drained GPU")) : ""));
  return 0;
}

}  // namespace

Result Nodes(const Arguments& arguments) {
  ASSIGN_OR_RETURN(const Client client, Connect(arguments));
  v1::ListNodesRequest filter;
  if (!arguments.states.empty()) filter.set_state(arguments.states.front());
  for (const auto& [key, value] : arguments.selectors) (*filter.mutable_labels())[key] = value;
  ASSIGN_OR_RETURN(const v1::ListNodesResponse list, client.ListNodes(filter));
  return Print(arguments.json ? ToJson(list) : FormatNodes(list));
}

Result Top(const Arguments& arguments) {
  ASSIGN_OR_RETURN(const Client client, Connect(arguments));
  for (;; absl::SleepFor(kTopInterval)) {
    ASSIGN_OR_RETURN(const v1::ListNodesResponse list, client.ListNodes());
    if (arguments.json) return Print(ToJson(list));
    if (arguments.once || !IsTerminal(STDOUT_FILENO)) return Print(FormatTop(list));
    RETURN_IF_ERROR(Print(std::string(kClearScreen) + FormatTop(list)).status());
  }
}

Result Drain(const Arguments& arguments) { return SetDrained(arguments, /*undrain=*/false); }
Result Undrain(const Arguments& arguments) { return SetDrained(arguments, /*undrain=*/true); }

}  // namespace muster::cli
