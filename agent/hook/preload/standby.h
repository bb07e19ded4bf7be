// What a standby interpreter cannot see or do from Python. See ../_muster_standby/.
#pragma once

#include <cstring>

namespace muster::preload {

// What an import reads. An audit hook in Python could never be removed, and would slow the forks.
struct ImportWatch {
  using SeeFile = void (*)(const char* event, void* arguments);

  void NoteVariable(const char* name) {
    const size_t length = std::strlen(name);
    const size_t start = __atomic_fetch_add(&size, length + 1, __ATOMIC_RELAXED);
    if (start + length + 1 >= sizeof variables) return;
    for (size_t i = 0; i < length; ++i) variables[start + i] = name[i];
    variables[start + length] = '\n';
  }

  SeeFile see_file;  // Null unless it is watching.
  size_t size;
  char variables[1 << 20];  // The names that getenv was asked for, each with a newline.
};

inline ImportWatch import_watch;

}  // namespace muster::preload

// memfd_create, which neither an old C library nor a Python that was built for one has.
// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" [[gnu::visibility("default")]] int muster_memory_file(const char* name);
