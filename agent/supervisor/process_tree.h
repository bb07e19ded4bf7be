// Finds and signals a job's processes through /proc. Standard library only.
#pragma once

#include <sys/types.h>

#include <map>
#include <set>
#include <string>
#include <vector>

namespace muster::supervisor {

// Every living process under `root`.
std::vector<pid_t> Descendants(pid_t root);

// Asks a job's processes to end, and tells when they have.
class Termination {
 public:
  // Sends SIGTERM to `process` and, if it is a shell, on through its children. The children of
  // other programs, such as data-loader workers, are left to their parent, and the later stages of
  // a pipeline are left to pass on the last output.
  void Start(pid_t process);
  // Whether a process under `root` should yet end by itself. A wrapper that has died of the signal
  // could not pass it on, so its children get it now.
  bool IsPending(pid_t root);

 private:
  std::set<pid_t> awaited_;
  std::map<pid_t, std::vector<pid_t>> left_to_parent_;
};

// Sends SIGKILL to every process that started with this NAME=VALUE. Returns how many there were.
int KillMarked(const std::string& variable);

}  // namespace muster::supervisor
