#include "cli/commands/commands.h"
#include "cli/local/local_cluster.h"
#include "cli/terminal/interrupts.h"
#include "cli/views/node_views.h"
#include "common/os/network.h"
#include "common/os/signals.h"
#include "common/status/macros.h"
#include "common/text/names.h"

namespace muster::cli {
namespace {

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

}  // namespace

Result Up(const Arguments& arguments) {
  ASSIGN_OR_RETURN(const fs::path folder, ClusterFolder(arguments.up));
  LocalClusterOptions options = {.folder = folder,
                                 .coordinator_flags = {"--listen=" + ListenAddress(arguments.up)},
                                 .agents = AgentsOf(arguments.up),
                                 .environment = CurrentEnvironment()};
  if (!arguments.up.inventories.empty())
    options.coordinator_flags.emplace_back("--allow-simulated");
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

}  // namespace muster::cli
