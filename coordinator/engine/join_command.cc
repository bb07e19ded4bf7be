#include "coordinator/engine/join_command.h"

#include <unistd.h>

#include <iostream>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "common/config/connection.h"
#include "common/config/daemon_flags.h"
#include "common/os/private_output.h"
#include "common/status/macros.h"
#include "common/text/units.h"

namespace muster {
namespace {

// `echo` is part of the shell, so the token is never in the list of processes.
absl::StatusOr<std::string> JoinCommand(const fs::path& state_folder) {
  const fs::path path = state_folder / "join.yaml";
  RETURN_IF_ERROR(LoadConnection(path).status());
  ASSIGN_OR_RETURN(const std::string text, ReadFile(path, kMiB));
  return absl::StrCat(
      "(umask 077 && rm -f muster-join.yaml && echo ", absl::Base64Escape(text),
      " | base64 -d >muster-join.yaml) && "
      "MUSTER_AGENT_STATE_DIR=muster-agent-state muster-agent --join muster-join.yaml");
}

}  // namespace

int JoinCommandMain(int argc, char** argv) {
  fs::path state_folder;
  const config::DaemonDescription description = {
      .name = "muster-coordinator join-command",
      .summary = "Prints the shell line that joins a new node. It holds the join token.",
      .example = "muster-coordinator join-command --state-dir /var/lib/muster",
      .variable_prefix = "MUSTER_JOIN_COMMAND_",
      .flags = {{.name = "state-dir",
                 .value_name = "DIR",
                 .help = "The state folder of a coordinator that has been started",
                 .read = [&](const config::Field& f) { state_folder = f.Text(); },
                 .required = true}}};
  if (const auto exit_code = ReadDaemonFlags(description, argc, argv)) return *exit_code;
  const absl::StatusOr<std::string> command = JoinCommand(state_folder);
  if (command.ok()) {
    MakeOutputPrivate();
    std::cout << *command << "\n";
  }
  return config::DaemonExitCode(command.status());
}

std::string JoinAdvice(const fs::path& state_folder) {
  if (::isatty(STDOUT_FILENO) == 1) {
    const absl::StatusOr<std::string> command = JoinCommand(state_folder);
    if (command.ok()) return absl::StrCat("\nto add a node, run this on it:\n\n", *command, "\n");
  }
  return absl::StrCat("; `muster-coordinator join-command --state-dir ", state_folder.native(),
                      "` prints the line that adds a node");
}

}  // namespace muster
