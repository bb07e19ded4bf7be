// One function for each of `muster`'s commands.
#pragma once

#include "cli/commands/arguments.h"
#include "cli/terminal/terminal.h"
#include "sdk/cpp/client.h"

namespace muster::cli {

// up.cc
Result Up(const Arguments& arguments);

// start_commands.cc
Result Run(const Arguments& arguments);
Result Submit(const Arguments& arguments);
Result Plan(const Arguments& arguments);
Result Resubmit(const Arguments& arguments);
absl::Status ResubmitKeepsFiles();
Result Schema(const Arguments& arguments);

// simulate.cc
inline constexpr char kSimulateCommand[] = "simulate";
// Becomes muster-simulate, which reads the words itself.
Result Simulate(std::vector<std::string> words);

// job_commands.cc
Result Jobs(const Arguments& arguments);
Result Status(const Arguments& arguments);
Result Why(const Arguments& arguments);
Result Logs(const Arguments& arguments);
Result Wait(const Arguments& arguments);
Result Stop(const Arguments& arguments);
Result Remove(const Arguments& arguments);

// exec.cc
Result Exec(const Arguments& arguments);

// metrics.cc
Result Metrics(const Arguments& arguments);

// secret_commands.cc
inline constexpr char kSecretCommand[] = "secret";
Result SetSecret(const Arguments& arguments);
Result ListSecrets(const Arguments& arguments);
Result RemoveSecret(const Arguments& arguments);

// completion.cc
Result Completion(const Arguments& arguments);
Result Complete(const Arguments& arguments);

// node_commands.cc
Result Nodes(const Arguments& arguments);
Result Top(const Arguments& arguments);
Result Drain(const Arguments& arguments);
Result Undrain(const Arguments& arguments);

// sharing_commands.cc
Result Queues(const Arguments& arguments);
Result Usage(const Arguments& arguments);
Result History(const Arguments& arguments);
Result Reload(const Arguments& arguments);

// doctor.cc
Result Doctor(const Arguments& arguments);

// fetch.cc
Result Fetch(const Arguments& arguments);

// private_run.cc: takes over a private run from a `muster run` that has detached.
inline constexpr char kFinishCommand[] = "finish-private-run";
Result FinishPrivateRun(const Arguments& arguments);

inline bool HasConfig(const Arguments& arguments) {
  return !arguments.config.empty() || DefaultConfigFile();
}
// ~/.cache/muster, or `fallback` without a home folder.
fs::path UserCacheFolder(const fs::path& fallback);
inline absl::Status CheckOneFormat(const Arguments& arguments) {
  if (!arguments.json || !arguments.csv) return absl::OkStatus();
  return absl::InvalidArgumentError("give either `--csv` or `-o json`, not both");
}
// How long a command that follows a job waits for a coordinator that has gone away.
inline constexpr absl::Duration kFollowerPatience = absl::Hours(1);
absl::StatusOr<Client> Connect(const Arguments& arguments,
                               absl::Duration patience = ClientOptions().reconnect_patience);
// For the commands that cannot take a sweep, and explain so.
absl::StatusOr<v1::Job> FindOneJob(const Client& client, const std::string& job);
absl::Status CheckNotCollected(const v1::Job& job);
// That of the first job that did not succeed, or else 0.
int ExitCodeOfJobs(const std::vector<v1::Job>& jobs);

}  // namespace muster::cli
