// The processes that a supervisor starts: ranks, and commands that `muster exec` runs beside them.
#pragma once

#include <sys/types.h>

#include <array>

#include "agent/supervisor/protocol.h"
#include "common/os/fd.h"

namespace muster::supervisor {

// Leaves a root supervisor only the account's rights. Its real uid stays, so that the job cannot
// signal or trace it, and so that its children can join their cgroups.
bool Impersonate(const UnixIds& account);

// Says so on the standard error if it cannot. 0 is the calling process.
void JoinCgroups(const Plan::Rank& rank, pid_t process);

// In a child of `parent`: takes on that rank's account, limits, folder and variables, and these
// standard streams. Exits if it cannot.
void Become(const Plan& plan, const Plan::Rank& rank, std::array<int, 3> streams, pid_t parent);

[[noreturn]] void Execute(std::vector<std::string> command);

// Invalid if it fails, which only rules out exec.
Fd ListenForExec(const std::string& socket_path);

// In a child of `parent`: serves one connection to that socket.
[[noreturn]] void ServeExec(const Plan& plan, int connection, pid_t parent);

}  // namespace muster::supervisor
