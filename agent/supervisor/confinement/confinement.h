// Keeps a job from the agent and from other jobs, where all have one account. Standard library
// only.
//
// The supervisor confines itself, and not each rank, so that the ranks and what `muster exec` runs
// beside them share one Landlock domain, and can signal and trace each other.
#pragma once

#include <string_view>

#include "agent/supervisor/protocol.h"

namespace muster::supervisor {

// Followed by the number of a Confinement::Way and a folder to hide.
inline constexpr std::string_view kTryFlag = "--try-confinement";

// Confines this process as the plan says, if it says so. If that fails, the plan gets a refusal.
void Confine(Plan& plan);

// Exit codes of a supervisor that is started with kTryFlag. Any other means that the way is closed.
inline constexpr int kConfinedWithAbi = 64;  // Plus the kernel's Landlock ABI, which may be 0.
int TryConfinement(const char* way, const char* folder);

}  // namespace muster::supervisor
