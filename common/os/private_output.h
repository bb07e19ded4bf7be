#pragma once

#include <sys/stat.h>
#include <unistd.h>

namespace muster {

// Call it before printing a token or a key: the shell's `>` makes a file that all can read.
inline void MakeOutputPrivate() {
  struct stat output = {};
  if (::fstat(STDOUT_FILENO, &output) != 0 || !S_ISREG(output.st_mode)) return;
  ::fchmod(STDOUT_FILENO, output.st_mode & S_IRWXU);
}

}  // namespace muster
