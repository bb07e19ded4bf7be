// Finds the first real failure among one node's ranks. See docs/guides/debug-a-failure.md.
#pragma once

#include <optional>
#include <set>

#include "agent/diagnosis/known_errors.h"
#include "agent/diagnosis/output_tail.h"
#include "agent/supervisor/protocol.h"
#include "muster/v1/job.pb.h"

namespace muster {

struct Evidence {
  supervisor::Journal journal;
  std::map<int, OutputLines> output;  // By rank.
  int first_rank = 0;
  int ranks = 1;
  bool is_launcher = false;  // One process, under the first rank's number, stands for them all.
  bool has_peers = false;    // On any node.
  bool has_gpus = false;
  int64_t memory_limit_bytes = 0;  // For each rank, if it is enforced.
  std::set<int> short_of_memory;   // The kernel killed a process for memory as these ended.
};

struct Diagnosis {
  v1::RootCause cause;         // Without its node and device.
  bool is_oom_kill = false;    // By the kernel, as opposed to a failed allocation.
  bool has_lost_peer = false;  // Another rank closed its connection, as opposed to falling silent.
};

// Nothing if the ranks only ended as they were told to.
std::optional<Diagnosis> FindRootCause(const Evidence& evidence);

// "exited with code 3", or "was killed by signal 9 (SIGKILL)".
std::string DescribeExit(int code, int signal);

v1::RootCause CauseOfNoStart(std::string_view why);

}  // namespace muster
