// How much of this machine the process may use, container limits included.
#pragma once

#include <cstdint>

#include "common/os/files.h"

namespace muster {

int UsableCpus();
int64_t UsableMemoryBytes();
int64_t FreeDiskBytes(const fs::path& folder);

}  // namespace muster
