// The trainer's options as command-line flags.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "common/training/options.h"

namespace muster {

// Reads `--name=value` and `--name value`, and checks the result. Throws InputError.
TrainerOptions ParseTrainerFlags(std::span<const std::string_view> arguments);

// One entry for --help, and such an entry for each option.
std::string FlagHelpLine(std::string_view flag, std::string_view description);
std::string TrainerFlagsHelp();

}  // namespace muster
