// The command with which the agent puts off SIGKILL for ranks that are still saving. Each one gives
// only a little time, so that the ranks end soon if the agent goes away.
#pragma once

#include <chrono>

namespace muster::supervisor {

inline constexpr char kGiveMoreTime = 'm';  // On the control FIFO.
inline constexpr std::chrono::seconds kMoreTime(15);

}  // namespace muster::supervisor
