// A supervisor as /proc shows it, for when its FIFO is not enough. No pid is ever stored.
#pragma once

#include <sys/types.h>

#include <optional>
#include <vector>

#include "common/os/files.h"

namespace muster {

class SupervisorProcess {
 public:
  // `own` is the attempt's folder as in the supervisor's command line.
  SupervisorProcess(pid_t id, fs::path own) : id_(id), own_(std::move(own)) {}
  static std::optional<SupervisorProcess> Find(const fs::path& own);

  pid_t id() const { return id_; }
  // By a signal or a tracer.
  bool IsStopped() const;
  // Without zombies.
  std::vector<pid_t> Descendants() const;
  std::vector<pid_t> Children() const;
  // Never to another process that has got its pid.
  void Signal(int signal) const;
  // Those that a signal has stopped.
  void ContinueDescendants() const;

 private:
  pid_t id_;
  fs::path own_;
};

// Lets those that have their folder under this one go on, so that they notice if it is gone.
void ContinueSupervisorsUnder(const fs::path& folder);

// Differs once the container in which the agent runs has been started anew.
const std::string& PidNamespace();

}  // namespace muster
