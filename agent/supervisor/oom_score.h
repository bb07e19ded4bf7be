// The kernel's OOM killer takes the process whose part of the memory, in thousandths, and
// `oom_score_adj` add up to the most. Standard library only.
#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <string>

#include "agent/supervisor/process_tree.h"
#include "common/os/fd.h"

namespace muster::supervisor {

inline constexpr int kHighestOomScore = 1000;

inline int OomScoreOf(pid_t process) {
  return static_cast<int>(std::strtol(ReadProcFile(process, "oom_score_adj").c_str(), nullptr, 10));
}

// Above the caller's, so that the agent and the supervisors go after any job.
inline int RanksOomScore() {
  return std::min(std::max(OomScoreOf(::getpid()), 0) + 100, kHighestOomScore);
}

// Best effort. An account may raise its own processes' score, and lower it again.
inline void SetOomScore(pid_t process, int score) {
  if (OomScoreOf(process) == score) return;
  const std::string path = "/proc/" + std::to_string(process) + "/oom_score_adj";
  const std::string text = std::to_string(score);
  const Fd file(::open(path.c_str(), O_WRONLY | O_CLOEXEC));
  [[maybe_unused]] const ssize_t written = ::write(file.get(), text.data(), text.size());
}

}  // namespace muster::supervisor
