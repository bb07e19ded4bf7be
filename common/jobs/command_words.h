// What can be guessed of a command from its words alone.
#pragma once

#include <string_view>
#include <vector>

#include "muster/v1/job.pb.h"

namespace muster {

std::vector<std::string_view> WordsOf(const v1::Command& command);

// Whether it seems to start its script with torchrun, accelerate or DeepSpeed.
bool NamesLauncher(const v1::Command& command);
bool NamesLauncher(std::string_view shell_text);

}  // namespace muster
