// The command line.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "common/training/options.h"

namespace muster {

struct Command {
  enum class Action { kTrain, kProbe, kHelp, kVersion };
  Action action = Action::kTrain;
  TrainerOptions options = {};
};

// Reads `--name=value` and `--name value`, without the program's name. Throws InputError.
Command ParseFlags(std::span<const std::string_view> arguments);

std::string HelpText();

}  // namespace muster
