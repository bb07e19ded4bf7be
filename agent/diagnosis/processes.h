// What /proc shows of an attempt's ranks and their descendants.
#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

#include "agent/attempt/folder.h"

namespace muster {

struct Process {
  pid_t id = 0;
  pid_t parent = 0;
  std::string name;
  char state = '?';         // Of its first thread, as `ps` shows it.
  bool is_blocked = false;  // Some thread is in an uninterruptible wait.
  int64_t start_ticks = 0;
  double cpu_seconds = 0;
  int64_t moved_bytes = 0;   // Read or written, wherever.
  int64_t stored_bytes = 0;  // Written to disks.

  bool IsStopped() const { return state == 'T' || state == 't'; }
};

// Oldest first, without zombies and without what `muster exec` runs.
std::vector<Process> ListProcesses(const AttemptFolder& folder);

// Changes when they write to a disk or to a file that they hold open, or when something changes in
// the checkpoint or output folder.
uint64_t FingerprintOfWrites(const std::vector<Process>& processes, const AttemptFolder& folder);

}  // namespace muster
