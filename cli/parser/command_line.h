#pragma once

#include <string>
#include <vector>

#include "cli/terminal/terminal.h"

namespace muster::cli {

// Parses the words after the program's name, and runs the command that they name.
Result Dispatch(std::vector<std::string> words);

// Has one of Muster's other programs, `words[0]`, take this process's place. Returns why it cannot.
absl::Status BecomeProgram(std::vector<std::string> words);

}  // namespace muster::cli
