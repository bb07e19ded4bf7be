#include "cli/local/local_cluster.h"
#include "cli/parser/flags.h"
#include "cli/terminal/interrupts.h"
#include "cli/views/node_views.h"
#include "common/os/network.h"
#include "common/os/signals.h"
#include "common/text/names.h"

namespace muster::cli {
namespace {

struct UpArguments {
  std::string folder;
  std::vector<std::string> inventories;
  std::optional<int> agents;
  std::string listen;
};

absl::StatusOr<fs::path> ClusterFolder(const UpArguments& arguments) {
  if (!arguments.folder.empty()) return fs::absolute(arguments.folder).lexically_normal();
  const char* home = std::getenv("HOME");
  if (home == nullptr) return absl::InvalidArgumentError("HOME is not set, so give --dir");
  return fs::path(home) / ".local/state/muster/cluster";
}

std::vector<LocalClusterOptions::Agent> AgentsOf(const UpArguments& arguments) {
  std::vector<LocalClusterOptions::Agent> agents;
  const auto add = [&](const std::string& wanted, const std::string& flag) {
    std::string name = wanted;
    for (int i = 2; std::ranges::count(agents, name, &LocalClusterOptions::Agent::name) > 0; ++i) {
      name = absl::StrCat(wanted, "-", i);
    }
    agents.push_back({name, {flag}});
  };
  const int real = arguments.agents.value_or(arguments.inventories.empty() ? 1 : 0);
  const std::string host = ToValidName(HostName(), "local");
  for (int i = 1; i <= real; ++i) {
    add(real == 1 ? host : absl::StrCat(host, "-", i), absl::StrCat("--share=", i, "/", real));
  }
  for (const std::string& file : arguments.inventories) {
    add(ToValidName(fs::path(file).stem().native().substr(0, 100), "node"), "--inventory=" + file);
  }
  return agents;
}

std::string ListenAddress(const UpArguments& arguments) {
  if (!arguments.listen.empty()) return arguments.listen;
  const HostPort usual = {"127.0.0.1", 7420};
  return CheckCanListen(usual).ok() ? usual.ToString() : "127.0.0.1:0";
}

Result Up(const UpArguments& arguments, const ClusterConfig& /*cluster*/) {
  ASSIGN_OR_RETURN(const fs::path folder, ClusterFolder(arguments));
  LocalClusterOptions options = {.folder = folder,
                                 .coordinator_flags = {"--listen=" + ListenAddress(arguments)},
                                 .agents = AgentsOf(arguments),
                                 .environment = CurrentEnvironment()};
  if (!arguments.inventories.empty()) options.coordinator_flags.emplace_back("--allow-simulated");
  ASSIGN_OR_RETURN(LocalCluster cluster, LocalCluster::Start(options));
  const Interrupts interrupts;
  const fs::path config = folder / "admin.yaml";
  ASSIGN_OR_RETURN(const Client client, Client::FromConfig(config));
  ASSIGN_OR_RETURN(const v1::ListNodesResponse nodes, client.ListNodes());
  Write(STDOUT_FILENO, FormatNodes(nodes));
  Say("the cluster is up, until Ctrl-C. To use it from another terminal:\n  export MUSTER_CONFIG=" +
      ShellWord(config.native()) + "\n  muster dashboard");

  std::vector<int> awaited = cluster.ExitFds();
  awaited.push_back(interrupts.fd());
  const bool was_asked = WaitForAny(awaited) == interrupts.fd();
  if (was_asked) interrupts.Take();
  Say("stopping; running jobs save now and resume at the next `muster up`. Ctrl-C kills them");
  cluster.Stop(interrupts.fd());
  if (was_asked) return 0;
  return absl::AbortedError("one of the cluster's daemons exited");
}

}  // namespace

Command UpCommand() {
  const auto to = std::make_shared<UpArguments>();
  const auto add_inventory = [to](Text file) {
    to->inventories.push_back(file);
    return absl::OkStatus();
  };
  return {
      .name = "up",
      .summary = "Run a cluster on this machine, in the foreground",
      .details =
          "It prints how to use the cluster from another terminal. After Ctrl-C, running jobs "
          "save, and they resume at the next start.",
      .example = "muster up --inventory a100.yaml --inventory t4.yaml",
      .parameters = {PathValue("--dir", "DIR", to->folder,
                               "Its state (default: ~/.local/state/muster/cluster)"),
                     {"--inventory", "FILE", "Add a simulated node; may be repeated", add_inventory,
                      Completion::kFiles},
                     Number(
                         "--agents", to->agents,
                         "Divide this machine among N agents (default: 1, or 0 with --inventory)",
                         /*max=*/64),
                     TextValue("--listen", "HOST:PORT", to->listen,
                               "Its address (default: 127.0.0.1:7420, or a free port)")},
      .run = Bind(Up, to),
      .uses_cluster = false};
}

}  // namespace muster::cli
