// The process's variables, for code that runs before main() in programs with any C library.
//
// So nothing in this folder allocates, throws or needs the C++ library.
#pragma once

#include <unistd.h>

#include <cstring>

namespace muster::preload {

// The slot of the variable whose name is the two parts joined; null if it is unset.
inline char** FindVariable(const char* prefix, const char* name) {
  const size_t prefix_size = std::strlen(prefix);
  const size_t name_size = std::strlen(name);
  for (char** slot = environ; slot != nullptr && *slot != nullptr; ++slot) {
    if (std::strncmp(*slot, prefix, prefix_size) == 0 &&
        std::strncmp(*slot + prefix_size, name, name_size) == 0 &&
        (*slot)[prefix_size + name_size] == '=') {
      return slot;
    }
  }
  return nullptr;
}

inline char* ValueOf(const char* prefix, const char* name) {
  char** slot = FindVariable(prefix, name);
  return slot == nullptr ? nullptr : *slot + std::strlen(prefix) + std::strlen(name) + 1;
}

}  // namespace muster::preload
