#include "cli/local/local_cluster.h"

#include <csignal>
#include <ranges>

#include "cli/terminal/terminal.h"
#include "common/os/signals.h"
#include "common/status/macros.h"

namespace muster::cli {
namespace {

// Nothing at the end of the stream.
std::optional<std::string> ReadLine(const Fd& input) {
  std::string line;
  for (char byte = 0; TEMP_FAILURE_RETRY(::read(input.get(), &byte, 1)) == 1; line += byte) {
    if (byte == '\n') return line;
  }
  return std::nullopt;
}

}  // namespace

absl::StatusOr<LocalCluster> LocalCluster::Start(const LocalClusterOptions& options) {
  LocalCluster cluster;
  std::vector<std::string> command = {SiblingProgram("muster-coordinator"),
                                      "--state-dir=" + options.folder.native()};
  command.insert(command.end(), options.coordinator_flags.begin(), options.coordinator_flags.end());
  RETURN_IF_ERROR(cluster.Launch(command, options));
  RETURN_IF_ERROR(AwaitReady(cluster.daemons_.front(), "the coordinator"));
  for (const auto& [name, flags] : options.agents) {
    command = {SiblingProgram("muster-agent"), "--join=" + (options.folder / "join.yaml").native(),
               "--state-dir=" + (options.folder / "agents" / name).native(), "--name=" + name,
               "--run-as=self"};
    command.insert(command.end(), flags.begin(), flags.end());
    RETURN_IF_ERROR(cluster.Launch(command, options));
  }
  for (size_t i = 0; i < options.agents.size(); ++i) {
    RETURN_IF_ERROR(AwaitReady(cluster.daemons_[i + 1], "the agent " + options.agents[i].name));
  }
  return cluster;
}

LocalCluster LocalCluster::TakeOver(int first, int daemons) {
  LocalCluster cluster;
  for (int i = 0; i < daemons; ++i) {
    cluster.daemons_.push_back({Fd(first + 2 * i), Fd(first + 2 * i + 1)});
  }
  return cluster;
}

std::vector<int> LocalCluster::Descriptors() const {
  std::vector<int> fds;
  for (const Daemon& daemon : daemons_) {
    fds.insert(fds.end(), {daemon.lifeline.get(), daemon.output.get()});
  }
  return fds;
}

std::vector<int> LocalCluster::ExitFds() const {
  std::vector<int> fds;
  fds.reserve(daemons_.size());
  for (const Daemon& daemon : daemons_) fds.push_back(daemon.output.get());
  return fds;
}

void LocalCluster::Stop(int hurry_fd) {
  // All agents at once, and the coordinator only when they have uploaded their jobs' files.
  for (Daemon& agent : daemons_ | std::views::drop(1)) agent.lifeline.Close();
  for (; !daemons_.empty(); daemons_.pop_back()) {
    Daemon& daemon = daemons_.back();
    daemon.lifeline.Close();
    for (char byte = 0;;) {
      const int ready = WaitForAny({daemon.output.get(), hurry_fd}).value_or(-1);
      if (TEMP_FAILURE_RETRY(::read(ready, &byte, 1)) <= 0) break;
      if (ready != hurry_fd) continue;
      for (const Daemon& agent : daemons_ | std::views::drop(1)) {
        if (agent.process != 0) ::kill(agent.process, SIGTERM);
      }
    }
    if (daemon.process != 0) Reap(daemon.process);
  }
}

absl::Status LocalCluster::Launch(std::vector<std::string> command,
                                  const LocalClusterOptions& options) {
  ASSIGN_OR_RETURN(Pipe lifeline, MakePipe());
  ASSIGN_OR_RETURN(Pipe output, MakePipe());
  command.emplace_back("--lifeline");
  ASSIGN_OR_RETURN(const pid_t process,
                   Spawn({std::move(command),
                          options.environment,
                          {lifeline.read_end.get(), output.write_end.get(), options.log_fd}}));
  daemons_.push_back({std::move(lifeline.write_end), std::move(output.read_end), process});
  return absl::OkStatus();
}

// A daemon prints its warnings, and then one line when it is ready.
absl::Status LocalCluster::AwaitReady(Daemon& daemon, const std::string& what) {
  while (const std::optional<std::string> line = ReadLine(daemon.output)) {
    if (!line->starts_with("warning: ")) return absl::OkStatus();
    Say(*line);
  }
  const bool had_bad_input = Reap(std::exchange(daemon.process, 0)) == 2;
  return {had_bad_input ? absl::StatusCode::kInvalidArgument : absl::StatusCode::kAborted,
          what + " did not start"};
}

}  // namespace muster::cli
