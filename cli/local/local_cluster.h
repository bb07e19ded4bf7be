#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/os/process.h"

namespace muster::cli {

struct LocalClusterOptions {
  struct Agent {
    std::string name;
    std::vector<std::string> flags;
  };

  fs::path folder;
  std::vector<std::string> coordinator_flags;
  std::vector<Agent> agents;
  Environment environment;
  int log_fd = STDERR_FILENO;
};

// A coordinator and its agents on this machine. Each holds a pipe from this process and ends, with
// its jobs, when that closes; so nothing is left running however this process ends.
class LocalCluster {
 public:
  // Returns once every agent has joined. A daemon that fails says why on `log_fd`.
  static absl::StatusOr<LocalCluster> Start(const LocalClusterOptions& options);
  // In a process that was started with Descriptors() from `first` on.
  static LocalCluster TakeOver(int first, int daemons);

  LocalCluster(LocalCluster&&) = default;
  ~LocalCluster() { Stop(); }

  // Whoever holds these keeps the cluster alive.
  std::vector<int> Descriptors() const;
  // Each becomes ready when its daemon exits.
  std::vector<int> ExitFds() const;

  // Ends the jobs with a save, then the daemons. Whenever `hurry_fd` has a byte, jobs are killed.
  void Stop(int hurry_fd = -1);

 private:
  struct Daemon {
    Fd lifeline;
    Fd output;
    pid_t process = 0;  // 0 if it is not this process's child.
  };

  LocalCluster() = default;
  absl::Status Launch(std::vector<std::string> command, const LocalClusterOptions& options);
  static absl::Status AwaitReady(Daemon& daemon, const std::string& what);

  std::vector<Daemon> daemons_;  // The coordinator first.
};

}  // namespace muster::cli
