#pragma once

#include <string>
#include <vector>

#include "common/os/files.h"

namespace muster {

// The vendors whose devices this muster-trainer cannot train on, `cpu` too if it is missing. It is
// told by the libraries that the file names, since starting it takes seconds.
std::vector<std::string> VendorsTrainerLacks(const fs::path& trainer);

}  // namespace muster
