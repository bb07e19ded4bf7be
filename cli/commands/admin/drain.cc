#include "cli/parser/flags.h"
#include "common/text/words.h"

namespace muster::cli {
namespace {

Result Drain(const v1::DrainNodeRequest& request, const ClusterConfig& cluster) {
  ASSIGN_OR_RETURN(const Client client, cluster.Connect());
  ASSIGN_OR_RETURN(const v1::DrainNodeResponse response, client.Drain(request));
  const v1::Node& node = response.node();
  const std::string subject =
      (request.device().empty() ? "" : "GPU " + request.device() + " of ") + node.name();
  if (!request.undrain()) {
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

std::vector<Parameter> DrainFlags(v1::DrainNodeRequest& request) {
  return {Required(TextValue("NODE", "", *request.mutable_node(), "The node's name",
                             Completion::kNodes)),
          TextValue("--gpu", "N|ID", *request.mutable_device(),
                    "Only this GPU, by its number in `muster top` or its id")};
}

}  // namespace

Command DrainCommand() {
  const auto to = std::make_shared<v1::DrainNodeRequest>();
  return {.name = "drain",
          .summary = "Keep new jobs off a node, or one of its GPUs",
          .details = "The jobs that run there go on.",
          .example = "muster drain lab-2 --gpu 1",
          .parameters = DrainFlags(*to),
          .run = Bind(Drain, to)};
}

Command UndrainCommand() {
  const auto to = std::make_shared<v1::DrainNodeRequest>();
  to->set_undrain(true);
  return {.name = "undrain",
          .summary = "Put a node or a GPU back in service",
          .example = "muster undrain lab-2 --gpu 1",
          .parameters = DrainFlags(*to),
          .run = Bind(Drain, to)};
}

}  // namespace muster::cli
