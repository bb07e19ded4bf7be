// What /proc shows of an attempt's ranks and their descendants.
#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

#include "agent/attempt/folder.h"
#include "agent/supervisor/process_tree.h"

namespace muster {

struct Process : supervisor::ProcessStat {
  pid_t id = 0;
  bool is_blocked = false;   // Some thread is in an uninterruptible wait.
  int64_t moved_bytes = 0;   // Read or written, wherever.
  int64_t stored_bytes = 0;  // Written to disks.

  double cpu_seconds() const {
    return static_cast<double>(cpu_ticks) / static_cast<double>(::sysconf(_SC_CLK_TCK));
  }
  bool IsStopped() const { return state == 'T' || state == 't'; }
};

// Oldest first, without zombies and without what `muster exec` runs.
std::vector<Process> ListProcesses(const AttemptFolder& folder);

// Changes when they write to a disk or to a file that they hold open, or when something changes in
// the checkpoint or output folder.
uint64_t FingerprintOfWrites(const std::vector<Process>& processes, const AttemptFolder& folder);

}  // namespace muster
