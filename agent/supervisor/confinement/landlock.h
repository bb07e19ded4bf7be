// Landlock, for the calling process and all that it starts. Standard library only.
//
// A process in a domain can trace, and read the /proc files of, only those in the same domain. From
// ABI 6 on, that goes for signals too.
#pragma once

#include "agent/supervisor/protocol.h"

namespace muster::supervisor {

// Before it, a process in any domain can move or link no file into another folder.
inline constexpr int kFirstAbiWithRenames = 2;
inline constexpr int kFirstAbiWithScopes = 6;

// 0 if the kernel has no Landlock, or refuses it.
int LandlockAbi();

// Both need no_new_privs, and set errno.

// Leaves all files as they are.
bool RestrictToDomain(const Confinement& confinement, int abi);

// Allows all that is there now, beside the hidden paths. Rights reach down a whole tree, so a
// folder above a hidden path can be listed, but takes no new entry.
bool RestrictToAllowList(const Confinement& confinement, int abi);

}  // namespace muster::supervisor
