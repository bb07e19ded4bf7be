#include "agent/hook/preload/standby.h"

#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdint>

extern "C" {
// NOLINTBEGIN(readability-identifier-naming)

int muster_memory_file(const char* name) {
  constexpr int kCloseOnExec = 1;
  return static_cast<int>(::syscall(SYS_memfd_create, name, kCloseOnExec));
}

// Null ends the watch. Returns the variables that were read in it, or null if they were too many.
[[gnu::visibility("default")]] const char* muster_watch(
    muster::preload::ImportWatch::SeeFile see_file) {
  muster::preload::ImportWatch& watch = muster::preload::import_watch;
  watch.see_file = see_file;
  if (see_file != nullptr) watch.size = 0;
  if (watch.size >= sizeof watch.variables) return nullptr;
  watch.variables[watch.size] = '\0';
  return watch.variables;
}

// Takes a struct prctl_mm_map as 13 words, and fills in the heap's end, which any malloc may move.
[[gnu::visibility("default")]] int muster_set_memory_map(uint64_t* map) {
  constexpr int kSetWholeMap = 14;  // Missing from old headers.
  map[5] = ::syscall(SYS_brk, 0);
  return ::prctl(PR_SET_MM, kSetWholeMap, map, 13 * sizeof *map, 0);
}

// NOLINTEND(readability-identifier-naming)
}
