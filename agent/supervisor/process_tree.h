// Finds and signals a job's processes through /proc. Standard library only.
#pragma once

#include <sys/types.h>

#include <set>
#include <string>
#include <vector>

namespace muster::supervisor {

// Every living process under `root`.
std::vector<pid_t> Descendants(pid_t root);

// Sends SIGTERM to `process` and, if it is a shell, on through its children. The children of other
// programs, such as data-loader workers, are left to their parent, and the `tee` of a pipeline is
// left to pass on the last output. Adds to `awaited` every process that should now end by itself.
void TerminateThroughShells(pid_t process, std::set<pid_t>& awaited);

// Sends SIGKILL to every process that started with this NAME=VALUE. Returns how many there were.
int KillMarked(const std::string& variable);

}  // namespace muster::supervisor
